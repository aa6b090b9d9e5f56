"""Every space that can work, images and stacked frames, for every agent that they reach."""

import re
import shlex
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import gymnasium as gym
import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import tfrl
from tests.python_envs import AnyTeam, Anything, Catch, Recall
from tests.support import ALL_FORMATS, SMALL, WITH_C
from tfrl.agents.building import build_agent
from tfrl.config import yamlfile
from tfrl.config.resolution import Choices, resolve
from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.envs.source import EnvSource
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.vision import image_shape
from tfrl.policy.encoding import Encoder
from tfrl.specs import teams
from tfrl.specs.elements import observed_leaves
from tfrl.specs.env import zeros
from tfrl.specs.failures import missing_safe_action
from tfrl.specs.frames import stacked_spec
from tfrl.testing.contract import final_arrays
from tfrl.training.logs import read_metric

slow = pytest.mark.slow
REPLAY = {"hidden": [8], "batch_size": 8, "buffer_size": 200, "warmup_steps": 32, "eval_episodes": 2}
SMALL_AGENTS = {
    "ppo": SMALL | {"learning_rate": 0.03},
    "dqn": REPLAY,
    "td3": REPLAY,
    "options": REPLAY | {"option_min_steps": 64, "f_steps": 5, "pretrain_updates": 5, "pictures": False},
    "qmix": {"width": 8, "batch_size": 4, "buffer_episodes": 200, "episode_steps": 4, "eval_episodes": 2},
}


def safe_action(run):
    """The one that the export's refusal would suggest."""
    refusal = missing_safe_action(run.spec, run.model.pipeline.safeguards)
    return refusal and yamlfile.parse(shlex.split(re.search("--fallback (.*) with the value", refusal)[1])[0], "")


def structured():
    return spaces.Dict(
        Img=spaces.Box(0, 255, (8, 8, 3), np.uint8),
        mode=spaces.Discrete(3, start=-1),
        pair=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
        vec=spaces.Box(-np.inf, np.inf, (3,), np.float64),
    )


ODD_BOUNDS = spaces.Box(np.array([[0.1, -np.inf], [0, 2]]), np.array([[0.7, np.inf], [np.inf, 2]]), dtype=np.float64)
MIXED = spaces.Dict(
    dials=spaces.MultiDiscrete([2, 3], start=[1, -1]), level=spaces.Box(-3, 4, (2,), np.int32), push=ODD_BOUNDS
)
CHOICE, PINNED = spaces.Discrete(3, start=-1), spaces.Box(np.float32([0, 2]), np.float32([1, 2]))


@pytest.mark.parametrize(
    ("algo", "kind", "action", "frames"),
    [
        ("ppo", Anything, MIXED, 2),
        pytest.param("dqn", Anything, CHOICE, 3, marks=slow),
        pytest.param("dqn", AnyTeam, CHOICE, 1, marks=slow),
        pytest.param("td3", Anything, PINNED, 1, marks=slow),
        pytest.param("td3", AnyTeam, PINNED, 2, marks=slow),
        pytest.param("options", Anything, CHOICE, 1, marks=slow),
        pytest.param("options", Anything, PINNED, 1, marks=slow),
        pytest.param("qmix", AnyTeam, CHOICE, 2, marks=slow),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_nested_spaces_with_an_image_train_and_export_under_their_names(algo, kind, action, frames):
    run = tfrl.fit(algo, lambda: kind(structured(), action), steps=256, frame_stack=frames, **SMALL_AGENTS[algo])
    member = "agent_10" if kind is AnyTeam else None
    policy = tfrl.load_policy(run.export("model", formats=WITH_C, agent=member, fallback=safe_action(run)))
    tensors = policy.manifest["tensors"]["inputs"]
    assert {name: info["dtype"] for name, info in tensors.items() if name != "state"} == {
        "observation_Img": "uint8",
        **dict.fromkeys(["observation_mode", "observation_pair_0", "observation_pair_1"], "int64"),
        "observation_vec": "float32",
    }
    assert tensors["observation_Img"]["shape"] == [None, 8, 8, 3]
    assert "Conv2D" in policy.manifest["verification"]["savedmodel"]["ops"]
    observation = structured().sample()
    chosen = policy.act(observation)
    policy.reset()
    np.testing.assert_equal(policy.act(dict(reversed(observation.items()))), chosen)
    assert action.contains(chosen) and policy.valid
    pictures = [array for array in final_arrays(run.path).values() if array.shape[-3:] == (8, 8, 3)]
    assert {array.dtype.name for array in pictures} == {"uint8"}


SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
STARTS = st.sampled_from([0, -1, 5, 2**40])
CHOICES = st.builds(lambda count, start: spaces.Discrete(count, start=start), st.integers(1, 5), STARTS)
DISCRETE = st.one_of(
    CHOICES,
    st.builds(
        lambda shape, start: spaces.MultiDiscrete(np.full(shape or 1, 3), start=np.full(shape or 1, start)),
        SHAPES,
        STARTS,
    ),
    SHAPES.map(lambda shape: spaces.MultiBinary(shape or 2)),
)
TYPES = st.sampled_from([np.float32, np.float64, np.float16, np.int16, np.int64, np.uint8, np.bool_])
BOUNDED = st.builds(lambda shape, kind: spaces.Box(0, 1 if kind is np.bool_ else 7, shape, kind), SHAPES, TYPES)
ODD = st.builds(
    lambda bounds, shape: spaces.Box(*bounds[:2], shape, bounds[2]),
    st.sampled_from(
        [
            (0.1, 0.1, np.float64),
            (0.1, 0.7, np.float64),
            (-1e-12, 1e-12, np.float32),
            (1e6, 1e6 + 1, np.float32),
            (-9, -3, np.int8),
            (-(2**31), 2**31 - 1, np.int32),
            (-1e12, 1e15, np.float64),
        ]
    ),
    SHAPES,
)
LARGEST = np.finfo(np.float32).max
LOWS, HIGHS = st.sampled_from([-np.inf, -LARGEST, -1e3, 0.5]), st.sampled_from([0.5, LARGEST, np.inf])
BOXES = BOUNDED | ODD | st.builds(spaces.Box, LOWS, HIGHS, SHAPES)
IMAGES = st.sampled_from([(6, 7), (2, 6, 6), (17, 16, 1), (2, 5, 6, 3)]).flatmap(
    lambda shape: st.sampled_from([spaces.Box(0, 255, shape, np.uint8), spaces.Box(-1, 1, shape)])
)


def nested(leaves):
    def wrap(children):
        keyed = st.dictionaries(st.sampled_from(["z", "a", "é x", "B"]), children, min_size=1, max_size=3)
        return keyed.map(spaces.Dict) | st.lists(children, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(leaves, wrap, max_leaves=4)


ACTIONS = {
    "ppo": nested(DISCRETE | BOXES),
    "td3": nested(BOUNDED | ODD),
    "dqn": CHOICES,
    "qmix": CHOICES,
    "options": CHOICES,
}
TASKS = st.sampled_from(list(ACTIONS)).flatmap(
    lambda algo: st.tuples(st.just(algo), nested(IMAGES | BOXES | DISCRETE), ACTIONS[algo], st.integers(1, 2))
)


def check_random_task(algo, observation, action, frames):
    """The environment asserts that each action is in its space."""
    make = partial(AnyTeam if algo == "qmix" else Anything, observation, action)
    asked = SMALL_AGENTS[algo] | {"frame_stack": 1 if algo == "options" else frames}
    run = tfrl.fit(algo, make, steps=128, out=mkdtemp(dir="."), **asked)
    leaves = [*observed_leaves(run.spec).values(), *run.spec.action_leaves.values()]
    force = ["untrained", "exploration"]  # its rewards are noise, and a lone choice leaves nothing to learn
    fits_c = all(np.abs([leaf.low, leaf.high]).max() < 2**31 - 1 for leaf in leaves if leaf.dtype.kind != "f")
    version = run.export(
        mkdtemp(dir="."), formats=WITH_C if fits_c else ALL_FORMATS, episodes=4, fallback=safe_action(run), force=force
    )
    env, shown = make(), run.env_source.make().reset(99)
    expected = run.policy(zeros(run.policy.contract.inputs, (1,)) | {name: one[None] for name, one in shown.items()})
    first = {name: values[0] for name, values in expected.items()}
    first = teams.member_action(run.spec, first, "agent_2") if run.spec.members else run.spec.to_action(first)
    for name in ("onnx", "litert"):
        chosen = tfrl.load_policy(version, format=name).act(env.reset(seed=99)[0])
        env.step(chosen)
        own = chosen["agent_2"] if run.spec.members else chosen
        for ours, theirs, leaf in zip(*map(keras.tree.flatten, (own, first, run.spec.action)), strict=True):
            size = np.where(leaf.high - leaf.low < 1e17, leaf.high - leaf.low, 1).max() * (not leaf.discrete)
            np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=1e-4, atol=1e-4 * size)


@pytest.mark.parametrize("examples", [5, pytest.param(40, marks=slow)])
def test_random_spaces_train_and_export_to_actions_that_are_in_the_space_and_the_policys(examples):
    @settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(TASKS)
    def check(task):
        check_random_task(*task)

    check()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(5), "Text"),
        (spaces.Sequence(spaces.Discrete(2)), "Sequence"),
        (spaces.Dict(links=spaces.Graph(spaces.Box(0, 1), None)), "Graph"),
        (spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1)]), "OneOf"),
        (spaces.Dict(a_b=spaces.Discrete(2), a=spaces.Dict(b=spaces.Discrete(2))), "observation_a_b"),
        (spaces.Dict(action_mask=spaces.MultiBinary(2)), "only an action_mask"),
        (spaces.Discrete(2**31), "limit is 1,000,000"),
        (None, "observation_space is None"),
    ],
)
def test_a_space_that_cannot_work_is_refused_by_name(space, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.fit("ppo", lambda: Anything(space, spaces.Discrete(2)), out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("shape", "dtype", "read_as"),
    [
        ((84, 84), np.uint8, (1, 84, 84, 1)),
        ((4, 84, 84), np.uint8, (4, 84, 84, 1)),
        ((210, 160, 3), np.uint8, (1, 210, 160, 3)),
        ((4, 3, 64, 64), np.float32, (12, 64, 64, 1)),
        ((10, 10), np.float32, None),
        ((4, 128), np.uint8, None),
    ],
)
def test_an_images_plane_is_found_in_any_layout(shape, dtype, read_as):
    assert image_shape(shape, np.dtype(dtype), bounded=True) == read_as


class Signpost(gym.Env):
    """A grid of codes from 1 to 3 that declares 0 to 255. The code in its middle says what to do."""

    observation_space, action_space = spaces.Box(0, 255, (5, 5, 3), np.uint8), spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grid = np.ones((5, 5, 3), np.uint8)
        self.grid[2, 2, 0] = self.np_random.integers(1, 4)
        return self.grid, {}

    def step(self, action):
        return self.grid, float(action == self.grid[2, 2, 0]), True, False, {}


@pytest.mark.parametrize(("image_range", "learns"), [("seen", True), ("declared", False)])
def test_a_grid_of_small_codes_is_scaled_by_what_it_holds(image_range, learns):
    asked = SMALL | {"image_range": image_range, "convolutions": [8], "learning_rate": 3e-3, "eval_episodes": 40}
    run = tfrl.fit("ppo", Signpost, steps=8000, **asked)
    assert (run.mean_return > 0.9) == learns


def test_each_member_keeps_the_range_of_its_own_images():
    spec = EnvSource(partial(AnyTeam, spaces.Box(0, 255, (5, 5), np.uint8), spaces.Discrete(2)), {}).spec
    encoder, seen = Encoder(spec, True, (4,), track_images=True), np.zeros((1, 2, 5, 5), np.uint8)
    seen[0, :, 0, 0] = 4, 100
    encoder.update({"observation": tf.constant(seen)})
    alone = encoder.member(teams.team_of_one(spec, "agent_10"), 1)
    np.testing.assert_allclose(encoder({"observation": tf.constant(seen // 2)})[0, :, 0], [0.5, 0.5])
    np.testing.assert_allclose(alone({"observation": tf.constant(seen[:, :1])})[0, :, 0], [0.04])


CATCH = {
    "ppo": {"steps": 60_000, "rollout_steps": 32, "epochs": 4, "minibatches": 4, "learning_rate": 1e-3},
    "dqn": {"steps": 20_000, "num_envs": 16, "batch_size": 32, "updates_per_step": 0.25, "buffer_size": 10_000},
}


@slow
@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("algo", CATCH)
def test_learns_to_catch_from_pixels(algo, seed):
    run = tfrl.fit(algo, Catch, seed=seed, **CATCH[algo])
    print(f"{algo}, seed {seed}: {run.mean_return}")
    assert run.mean_return > 0.9


@slow
@pytest.mark.parametrize("algo", CATCH)
def test_catches_little_without_the_pixels(algo):
    def blind():
        return gym.wrappers.TransformObservation(Catch(), np.zeros_like, None)

    assert tfrl.fit(algo, blind, seed=1, **CATCH[algo]).mean_return < -0.5


@slow
@pytest.mark.parametrize("algo", CATCH)
def test_a_short_atari_run_trains_and_exports(algo):
    asked = {"ppo": {"num_envs": 2, "rollout_steps": 32, "epochs": 1}, "dqn": REPLAY}[algo]
    arguments = {"max_episode_steps": 30}
    run = tfrl.fit(algo, "ALE/Breakout-v5", env_args=arguments, steps=128, **asked | {"eval_episodes": 1})
    policy = tfrl.load_policy(run.export("model", formats=ALL_FORMATS))
    assert policy.manifest["tensors"]["inputs"] == {"observation": {"shape": [None, 210, 160, 3], "dtype": "uint8"}}


@slow
@pytest.mark.parametrize("kind", ["int8", "float16"])
def test_convolutions_can_be_quantised(kind):
    run = tfrl.fit("ppo", Catch, steps=128, **SMALL)
    version = run.export("model", formats=["onnx", "litert"], quantize=kind, tolerance=1)
    for finding in tfrl.load_policy(version).manifest["verification"].values():
        assert finding["quantized"]["bytes"] < 0.75 * finding["bytes"]


@slow
@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_stacked_frames_recall_a_cue_and_one_frame_does_not(algo):
    asked = SMALL_AGENTS[algo] | {"steps": 3000, "learning_rate": 0.01, "eval_episodes": 100}
    assert tfrl.fit(algo, Recall, frame_stack=2, **asked).mean_return == 1
    assert tfrl.fit(algo, Recall, **asked).mean_return < 0.7


def test_stacked_frames_start_as_copies_shift_and_skip_an_invalid_row():
    spec = EnvSource(lambda: Anything(spaces.Box(0, 9, (1,)), CHOICE), {}).spec
    policy = build_agent("ppo", spec, resolve(Choices(settings={"frame_stack": 3})).settings, NetworkBuilder(0)).policy
    state, seen = np.zeros((1, 3), np.float32), []
    for value in (4, 5, np.nan, 6):
        state = policy({"observation": np.float32([[value]]), "state": state})["next_state"]
        seen.append(state.numpy()[0].tolist())
    assert seen == [[4, 4, 1], [4, 5, 1], [4, 5, 1], [5, 6, 1]]


@pytest.mark.parametrize(
    ("shape", "dtype", "image"),
    [((128,), np.uint8, None), ((6, 6), np.float32, None), ((5, 5), np.uint8, (8, 5, 5, 1))],
)
def test_one_frame_decides_what_is_an_image(shape, dtype, image):
    spec = stacked_spec(agent_spec(spaces.Box(0, 9, shape, dtype), spaces.Discrete(2), False), 8)
    assert [found.shape for found in Encoder(spec, True, (4,)).layout.images] == [image] * bool(image)


SIZES = [2] * 200 + [3, 40, 5, 1, 4]


def test_many_decisions_of_mixed_sizes_each_get_their_own_masked_choice_in_a_small_graph():
    class Switches(Anything):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], self.draw_mask()

        def step(self, action):
            assert all(mask[choice] for mask, choice in zip(self.masks, action, strict=True))
            return *super().step(action)[:4], self.draw_mask()

        def draw_mask(self):
            self.masks = tuple(np.int8(self.np_random.permutation(size) < 2) for size in SIZES)
            return {"action_mask": self.masks}

    run = tfrl.fit("ppo", lambda: Switches(spaces.Box(0, 1), spaces.MultiDiscrete(SIZES)), steps=256, **SMALL)
    version = run.export("model", formats=ALL_FORMATS, episodes=2)
    policy = tfrl.load_policy(version)
    chosen = policy.act([0.5], np.ones(sum(SIZES)))
    assert chosen.tolist() == [part.argmax() for part in np.split(policy.scores, np.cumsum(SIZES)[:-1])]
    assert len(onnx.load(version / "model.onnx").graph.node) < 150
    entropy = read_metric(run.path, "entropy")[1][0]
    assert entropy == pytest.approx((len(SIZES) - 1) * np.log(2), rel=0.02)
