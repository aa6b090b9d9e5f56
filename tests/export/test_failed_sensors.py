"""What a policy with every default does when a sensor fails, and what says so."""

import json
import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from examples.heater import Heater
from tests.support import SMALL, WITH_C
from tfrl.envs.source import EnvSource
from tfrl.export.formats.table import open_format
from tfrl.runtime.manifest import Manifest
from tfrl.runtime.policy import UntrainedInputWarning
from tfrl.specs import ranges
from tfrl.specs.spaces import rows_of
from tfrl.testing.failures import check_failures

BRIEF = SMALL | {"steps": 1024, "epochs": 1, "eval_episodes": 2}
GOOD = [315.0, 320.0, 4e-5, 5000.0]


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    out = tmp_path_factory.mktemp("heater")
    return tfrl.fit("ppo", Heater, track=["outlet", "set_point"], max_action_change=500, out=out, **BRIEF)


@pytest.fixture(scope="module")
def version(heater, tmp_path_factory):
    return heater.export(tmp_path_factory.mktemp("model"), formats=WITH_C, episodes=2)


@pytest.mark.parametrize("name", [*WITH_C, "run"])
def test_any_failure_gives_the_held_action_for_three_steps_and_then_the_safe_one(name, heater, version):
    manifest = Manifest.of_version(version)
    assert (manifest.content["hold_steps"], manifest.content["fallback"]) == (3, [0])
    file = heater.policy if name == "run" else open_format(version, name, manifest.contract)
    real = rows_of(heater.loaded.sample.inputs, slice(100, 116))
    for seed in range(3):
        check_failures(file, manifest.content, real, seed)


def test_that_test_fails_for_a_policy_that_holds_without_end(heater, version):
    from tfrl.policy.tracing import TracedPolicy

    holding = TracedPolicy(heater.model.guarded(heater.model.pipeline.safeguards._replace(hold_steps=None)))
    with pytest.raises(AssertionError):
        check_failures(holding, Manifest.of_version(version).content, rows_of(heater.loaded.sample.inputs, slice(16)))


def test_the_rate_limit_counts_from_the_safe_action_that_was_given(version):
    policy = tfrl.load_policy(version, on_invalid="ignore")
    watts = [policy.act(reading)[0] for reading in ([np.nan, *GOOD[1:]], GOOD, GOOD)]
    assert watts == pytest.approx([0, 500, 1000], abs=0.01)


@pytest.mark.parametrize("garbage", [1e30, -3e38, 1e6])
def test_memory_that_was_never_cleared_starts_afresh(garbage, heater):
    inputs = {"observation": np.float32([GOOD])}
    first = heater.policy(inputs | {"state": np.full((1, heater.model.contract.state_size), garbage, np.float32)})
    second = heater.policy(inputs | {"state": first["next_state"]})
    assert (first["valid"], first["action"], second["valid"]) == (0, 0, 1) and 0 < second["action"] <= 500


def test_the_manifest_the_header_and_inspect_say_what_happens_and_what_was_trained(version, cli):
    manifest = json.loads((version / "manifest.json").read_text())
    low, high = (manifest["trained_range"]["observation"][end][1] for end in ("low", "high"))
    assert 310 <= low < high <= 328 and manifest["step_seconds"] == 2 and manifest["units"]["action_0"] == "W"
    texts = [cli("inspect", version).out, *(path.read_text().replace("*", "") for path in version.glob("c/*.h"))]
    for text in (" ".join(text.split()) for text in texts):
        assert "last action for up to 3 steps, and then the fallback, which is 0 for command (W)" in text
        assert "set_point" in text and f"{low:.5g}"[:5] in text and "2 s" in text


def test_a_reading_that_training_never_saw_is_named_once_and_can_be_made_unusable(heater, version, recwarn):
    policy, unseen = tfrl.load_policy(version), np.float32([315, 360, 4e-5, 5000])
    for reading in (np.float32(GOOD), unseen, unseen):
        policy.act(reading)
    (said,) = [one for one in recwarn if one.category is UntrainedInputWarning]
    assert policy.valid and "set_point (K) is 360" in str(said.message)
    strict = heater.export("strict", formats=["onnx"], check_bounds="trained", offline=True)
    policy = tfrl.load_policy(strict, on_invalid="ignore")
    assert policy.act(unseen) == 0 and not policy.valid


class Cooler(gym.Env):
    """Zero is no possible action. Its pressure never changes, and its level does not keep to its Box."""

    observation_space = spaces.Box(np.float32([-1, 8e4, 0]), np.float32([1, 12e4, 1]))
    action_space = spaces.Box(290, 310, (1,))

    def __init__(self, licence=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        draw = self.np_random
        return [draw.uniform(-1, 1), 101_325, draw.uniform(0, 5)], 1.0, False, draw.random() < 0.2, {}


def test_without_a_safe_action_training_says_so_and_the_export_names_the_flag(cli):
    flags = [f"--set={name}={value}" for name, value in BRIEF.items() if name != "steps"]
    secret = "--env-arg", "licence=KEY-1234"
    refused = cli(
        "train", "--env", f"{__name__}:Cooler", *secret, "--steps", 256, "--out", "run", "--export", "m", *flags
    )
    assert refused.status == 1 and refused.err.index("--fallback 290") < refused.err.index("Training")
    assert not list(Path("m").glob("*"))
    flag = shlex.split(refused.err.rpartition("Add ")[2])[:2]
    assert cli("export", "run", "--out", "m", *flag, "--format", *WITH_C).status == 0

    policy = tfrl.load_policy("m", on_invalid="ignore")
    assert policy.act([0, 0, 1]) == 290 and not policy.valid
    usual = policy.act([0.5, 101_325, 4.9])
    assert policy.valid, "what training saw is valid, although it lies outside the Box"
    with pytest.warns(UntrainedInputWarning):
        assert policy.act([0.5, 90_000, 4.9]) == usual != policy.act([0.6, 90_000, 4.9]), "a constant has no effect"

    # An environment's arguments stay in manifest.json.
    holders = [path.name for path in Path("m").rglob("*") if path.is_file() and b"KEY-1234" in path.read_bytes()]
    assert holders == ["manifest.json"]
    assert cli("evaluate", "m", "--env", f"{__name__}:Cooler", "--episodes", 1).status == 0
    Path("m/1/model.onnx").rename("lone.onnx")
    assert "--env-arg" in cli("evaluate", "lone.onnx", "--env", f"{__name__}:Cooler").err


def test_a_bound_has_a_small_margin_and_moves_out_only_where_training_passed_it():
    spec = EnvSource(Cooler, {}).spec
    valid = ranges.within_bounds(spec, {"observation": np.float32([[-1, 1e5, 0], [0.5, 1e5, 2]])})["observation"]
    np.testing.assert_allclose(valid, [[-1.04, 79_200, -0.02], [1.04, 120_800, 4.02]], rtol=1e-6)


def test_zero_is_not_taken_for_off_behind_a_wrapper_that_rescales_the_action():
    def safe_action_under(wrapper, *arguments):
        return EnvSource(lambda: wrapper(Heater(), *arguments), {}).spec.about.safe_action

    assert safe_action_under(gym.wrappers.RescaleAction, -1.0, 1.0) == [None]
    assert safe_action_under(gym.wrappers.TimeLimit, 5) == [0]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"safe_action": 0}, "from 290 to 310"),
        ({"observation_names": ["a", "b"]}, "2 names for 3"),
        ({"observation_names": ["a", "b", "a"]}, "twice"),
        ({"step_seconds": "2 s"}, "number of seconds"),
    ],
)
def test_a_wrong_declaration_is_refused(declared, message):
    with pytest.raises(tfrl.InputError, match=message):
        EnvSource(type("Wrong", (Cooler,), declared), {})


def test_a_policy_takes_over_without_a_bump_and_then_acts_as_its_own(heater, version):
    free = heater.model.pipeline.stages
    free = heater.model.behind(type(heater.model.pipeline)(heater.spec, [free[0], *free[2:]]))  # without the rate limit
    for function in (
        tfrl.load_policy(version).function,
        lambda inputs: {n: v.numpy() for n, v in free(inputs).items()},
    ):
        policy = tfrl.load_policy(version)
        policy.function, policy._thread.row = function, None
        policy.reset(action=[1000])
        watts = np.array([policy.act(GOOD)[0] for _ in range(30)])
        assert watts[0] == pytest.approx(1000, abs=0.01) and abs(watts[1] - 1000) < 0.12 * abs(watts[-1] - 1000)
        assert watts[-1] > 4000 and policy.valid
    with pytest.raises(tfrl.InputError, match="within its bounds"):
        policy.reset(action=[-5000])


def test_a_policy_without_a_memory_of_its_action_refuses_to_take_over(masked_version):
    with pytest.raises(tfrl.InputError, match="track or max_action_change"):
        tfrl.load_policy(masked_version).reset(action=0)
