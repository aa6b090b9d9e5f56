"""`track`, `preprocess` and `max_action_change`: in training, in the run's policy and in every format."""

from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tfrl
from tests.export.faults import RANDOM_WEIGHTS
from tests.plants import ErrorSum, Lag, NamedLag, Proportional, ScaledError, TwoValves
from tests.support import ALL_FORMATS, SMALL, WITH_C, interrupted
from tfrl.config.resolution import Choices, resolve
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments.assembly import assemble
from tfrl.export.checks.promises import check_promises
from tfrl.export.formats.table import open_format
from tfrl.policy.pipeline import Pipeline
from tfrl.policy.stages.tracking import Tracking
from tfrl.runtime.manifest import Manifest
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec
from tfrl.specs.safeguards import Safeguards
from tfrl.training.checkpoints import snapshot
from tfrl.training.cluster import Cluster

LIMIT, FALLBACK = 7.3, 12.5
ANY_FLOAT = st.floats(width=32) | st.floats(0, 500, width=32)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    """With large random weights, so that it swings from bound to bound unless something stops it."""
    out = tmp_path_factory.mktemp("limited")
    run = tfrl.fit("ppo", Lag, preset="control", track=[0, 1], max_action_change=LIMIT, steps=1, out=out, **SMALL)
    rng = np.random.default_rng(0)
    run.agent.actor.set_weights([rng.normal(0, 0.5, weight.shape) for weight in run.agent.actor.get_weights()])
    return run


@pytest.fixture(scope="module")
def guarded(limited, tmp_path_factory):
    return limited.export(
        tmp_path_factory.mktemp("guarded"), formats=WITH_C, fallback=FALLBACK, hold_steps=0, force=RANDOM_WEIGHTS
    )


@pytest.fixture(scope="module")
def holding(limited, tmp_path_factory):
    version = limited.export(
        tmp_path_factory.mktemp("holding"),
        formats=["onnx", "litert"],
        offline=True,
        fallback="hold",
        check_bounds=False,
        force=RANDOM_WEIGHTS,
    )
    return [open_format(version, name) for name in ("onnx", "litert")]


def play(file, readings, width):
    state, steps = np.zeros((1, width), np.float32), []
    for reading in readings:
        steps.append(file({"observation": np.float32([reading]), "state": state}))
        state = steps[-1]["next_state"]
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


def test_tracking_on_worked_values():
    spec = EnvSpec(spaces.box(0, 500, (2,)), spaces.box(-1, 1, (1,)))
    pipeline = Pipeline(spec, [Tracking(spec, spec, [[0, 1]])])
    pipeline.calibrate(lambda: {"observation": np.float32([[300, 310], [300, 290]])})
    memory = {name: tf.zeros([1, width]) for name, width in pipeline.state_layout.items()}
    for reading, action in ((300.0, 1.0), (302.0, -1.0)):
        seen, observed = pipeline.observe({"observation": tf.constant([[reading, 305.0]])}, memory)
        memory = pipeline.remember({"action": tf.constant([[action]])}, observed, memory)
    integrals = [0.02 * (np.tanh(zoom * 0.5) + np.tanh(zoom * 0.3)) for zoom in (1, 5)]
    expected = [0.3, *np.tanh([0.3, 1.5, 7.5]), *integrals, -0.2 * 0.5, -0.2 * 0.15, 1, 1, 1, 1]
    assert seen["observation"][0].numpy() == pytest.approx([302, 305, *expected], rel=1e-4)
    assert memory["recent_actions"][0].numpy() == pytest.approx([-1, 0.2, 0.7, 0.9, 1])


def test_the_scale_comes_from_the_data_and_the_integral_cannot_wind_up(limited):
    assert 50 < 1 / float(limited.model.pipeline.find(Tracking).inverse_scale[0]) < 120
    contract = limited.model.contract
    stuck = play(limited.policy, [[100, 400]] * 300, contract.state_size)
    assert stuck["next_state"][-1, contract.state_slices["integral"]].tolist() == [1, 1]


@pytest.mark.parametrize("frames", [1, 3])
def test_training_sees_and_does_what_the_policy_does(frames):
    settings = SMALL | {"track": [0, 1], "max_action_change": 2, "frame_stack": frames, "initial_log_std": -30}
    source = under_conditions(EnvSource(Lag, {}), {})
    staged, driver = assemble(
        resolve(Choices(backend="host", settings=settings | {"workers": 0})), source, Cluster(None)
    )
    staged.policy.pipeline.find(Tracking).inverse_scale.assign([0.01])
    rng = np.random.default_rng(0)
    staged.agent.actor.set_weights([rng.normal(0, 0.2, weight.shape) for weight in staged.agent.actor.get_weights()])
    rollout = driver.collect(0)[0]
    taken = driver._envs._envs[0]._env.actions  # of the second episode, which began at step 20
    played = play(staged.policy, rollout.inputs["observation"][20:, 0], staged.policy.contract.state_size)
    assert played["action"][:, 0] == pytest.approx(taken, abs=0.01)
    assert np.abs(np.diff(taken)).max() == pytest.approx(2, abs=0.01)
    seen = staged.pipeline.seen_by_agent(tf.nest.map_structure(tf.constant, rollout))
    now, later = seen.inputs["observation"].numpy(), seen.next_inputs["observation"].numpy()
    assert later[:19] == pytest.approx(now[1:20], abs=1e-5)
    assert not np.allclose(later[19], now[20])  # the true successor, and not the next episode's start


@pytest.mark.parametrize("name", WITH_C)
def test_a_bad_reading_gives_the_fallback_under_which_the_integral_fades(guarded, name):
    contract = Manifest.of_version(guarded).contract
    readings = [[200, 250], [210, 250], [np.nan, 250], [-100, 250], [200, 600], [np.inf, 250], [0, 500]]
    played = play(open_format(guarded, name, contract), readings, contract.state_size)
    assert played["valid"].tolist() == [1, 1, 0, 0, 0, 0, 1]
    assert played["action"][2:6, 0].tolist() == [FALLBACK] * 4
    assert abs(played["action"][6, 0] - FALLBACK) <= LIMIT  # it goes on from where the actuator stands
    integral = played["next_state"][:, contract.state_slices["integral"]]
    assert integral[1:6] == pytest.approx(np.outer(0.75 ** np.arange(5), integral[1])) and (integral[1] > 0).all()
    (low,), (high,) = Lag.action_space.low, Lag.action_space.high
    latest = played["next_state"][2:6, contract.state_slices["recent_actions"].start]
    assert latest == pytest.approx(2 * (FALLBACK - low) / (high - low) - 1)


def test_the_memory_stands_still_for_as_long_as_the_action_is_held(limited):
    contract = limited.model.contract
    states = play(limited.policy, [[200, 250]] * 2 + [[np.nan, 250]] * 4, contract.state_size)["next_state"]
    for name in ("integral", "recent_actions"):
        part = states[1:, contract.state_slices[name]]
        assert (part == part[0]).all(1).tolist() == [True, True, True, True, False]


@pytest.mark.parametrize(("name", "value"), [("integral", 0.5), ("recent_actions", np.nan), ("slope", 0.5)])
def test_verification_finds_a_trace_of_a_bad_reading_in_the_memory(limited, name, value):
    contract, promised = limited.model.contract, limited.model.pipeline.safeguards
    inputs = {"observation": np.float32([[np.nan, 250]]), "state": np.zeros((1, contract.state_size), np.float32)}
    outputs = spaces.copied(limited.policy(inputs))
    check_promises(contract, promised, inputs, outputs)
    outputs["next_state"][:, contract.state_slices[name]] = value
    with pytest.raises(tfrl.VerificationError, match=f"moves the state's {name}"):
        check_promises(contract, promised, inputs, outputs)


def test_the_manifest_records_the_safeguards_and_a_later_version_cannot_drop_them(limited, guarded, cli):
    manifest = cli("inspect", guarded, "--json").json
    assert Safeguards.from_json(manifest)._replace(valid_range=None) == ([FALLBACK], 0, True, None, [LIMIT])
    assert manifest["track"] == [["observation_0", "observation_1"]]
    with pytest.raises(tfrl.VerificationError, match="--force safeguards"):
        limited.export(guarded.parent, formats=WITH_C, fallback=FALLBACK, check_bounds=False, force=RANDOM_WEIGHTS)


@given(st.lists(st.tuples(ANY_FLOAT, ANY_FLOAT), min_size=2, max_size=12))
def test_the_limit_and_the_bounds_hold_for_any_readings(limited, holding, readings):
    readings = [(200, 300), *readings]
    # LiteRT's converter writes infinity as float32's largest number, so that one is invalid there too.
    for file, too_large in zip(holding, (np.inf, np.finfo(np.float32).max), strict=True):
        played = play(file, readings, limited.model.contract.state_size)
        actions = played["action"][:, 0].astype(np.float64)
        assert ((actions >= 0) & (actions <= 400)).all() and np.abs(np.diff(actions)).max() <= LIMIT
        assert played["valid"].tolist() == (np.abs(readings) < too_large).all(1).tolist()
        assert not np.diff(actions)[played["valid"][1:] == 0].any()


@given(st.data())
def test_the_bounds_hold_for_any_state(limited, holding, data):
    shapes = {name: (3, *info.shape) for name, info in limited.model.contract.inputs.items()}
    inputs = {name: data.draw(arrays(np.float32, shape, elements=ANY_FLOAT)) for name, shape in shapes.items()}
    for file in holding:
        actions = file(inputs)["action"]
        assert ((actions >= 0) & (actions <= 400)).all()


@pytest.mark.parametrize(
    ("promise", "complaint"),
    [
        (Safeguards([3.0]), "does not give the fallback"),
        (
            Safeguards(hold_steps=3, valid_range={"observation": {"low": 0, "high": 200}}),
            "outside its bounds for valid",
        ),
        (Safeguards(hold_steps=3, max_action_change=[LIMIT / 2]), "more than max_action_change"),
    ],
)
def test_verification_finds_a_broken_promise(limited, promise, complaint):
    contract = limited.model.contract
    inputs = {"observation": np.float32([[np.nan, 1], [-5, 300], [100, 300]])}
    inputs["state"] = np.zeros((3, contract.state_size), np.float32)
    inputs["state"][:, contract.state_slices["last_action"]] = 200, 1
    check_promises(contract, limited.model.pipeline.safeguards, inputs, limited.policy(inputs))
    with pytest.raises(tfrl.VerificationError, match=complaint):
        check_promises(contract, promise, inputs, limited.policy(inputs))


def test_bounds_are_checked_by_default_and_hold_adds_a_state(pendulum, cli):
    readings = np.float32([[1, 0, 3], [np.nan, 0, 0], [1, 0, 50]])
    plain = tfrl.load_policy(pendulum.export("plain", formats=["onnx"], offline=True), on_invalid="ignore")
    assert (
        plain.act(readings)[1] == 0 and plain.valid.tolist() == [True, False, False] and not plain.contract.state_size
    )
    flags = "--format", "onnx", "--fallback", "hold", "--check-bounds", "--episodes", 2
    held = tfrl.load_policy(cli("export", pendulum.path, *flags, "--json").json["version"], on_invalid="ignore")
    assert [float(held.act(row)[0]) for row in readings[[1, 0, 1, 2]]] == [0, *[float(plain.act(readings[0])[0])] * 3]


def test_a_discrete_fallback_yields_to_the_mask(masked):
    version = masked.export(formats=["onnx", "litert"], fallback=2, offline=True)
    for name in ("onnx", "litert"):
        policy = tfrl.load_policy(version, format=name, on_invalid="ignore")
        assert policy.act(np.full((2, 3), np.nan), [[0, 1, 1, 1], [0, 1, 0, 1]]).tolist() == [2, 1]


@pytest.mark.parametrize("member", [False, True])
def test_a_team_and_its_members_take_safeguards_offline(team, member):
    agent = list(team.spec.members)[-1] if member else None
    policy = tfrl.load_policy(team.export(formats=["onnx"], fallback="hold", agent=agent, offline=True))
    assert policy.manifest["fallback"] == "hold" and list(policy.contract.state_layout)[-1] == "last_action"


def test_a_users_cell_runs_in_every_format_and_in_a_keras_file():
    run = tfrl.fit("sac", Lag, preprocess=ErrorSum(), steps=64, warmup_steps=8, hidden=[8], eval_episodes=2)
    version = run.export(formats=WITH_C, episodes=2)
    run.model.save("policy.keras")
    again = keras.saving.load_model("policy.keras", {"ErrorSum": ErrorSum})
    for file in (again, *(open_format(version, name) for name in ALL_FORMATS)):
        played = play(file, [[100, 110], [np.nan, 110], [104, 110]], width=1)
        assert played["next_state"][:, 0].tolist() == [10, 10, 16]


def test_dict_entries_are_tracked_by_name_beside_a_critics_own_and_the_run_resumes():
    settings = SMALL | {"track": [["level", "target"]], "critic_only": "load", "recurrent": True}
    run = tfrl.fit("ppo", NamedLag, steps=128, **settings)
    resumed = run.resume(256)
    assert np.array_equal(*(one.model.pipeline.find(Tracking).inverse_scale for one in (run, resumed)))
    policy = tfrl.load_policy(resumed.export(formats=["onnx"], episodes=2))
    policy.act({"level": [100], "target": [200], "mode": 1})
    assert policy.state["last_reading"].tolist() == [100, 1] and "observation_load" not in policy.contract.inputs


def test_a_dicts_entries_go_by_their_own_keys_and_an_unnamed_weight_is_found_again(cli):
    settings = SMALL | {"preprocess": ScaledError, "max_action_change": {"Valve": 5, "Drain": 9}}
    run = tfrl.fit("ppo", TwoValves, steps=1, network_formats=["onnx"], **settings)
    assert "Name each entry" in cli("export", run.path, "--fallback", "[100,0]").err
    version = cli("export", run.path, "--fallback", "{Valve: 100, Drain: 0}", "--offline", "--json").json["version"]
    policy = tfrl.load_policy(version, on_invalid="ignore")
    assert policy.act({"Level": np.nan, "Set point": 1}) == {"Valve": 100, "Drain": 0}
    assert policy.manifest["max_action_change"] == [9, 5]


def test_a_compiled_plant_resumes_exactly():
    def train(out):
        settings = SMALL | {"track": [0, 1], "max_action_change": 2000, "log_every": 128, "eval_episodes": 1}
        return tfrl.fit("ppo", "examples.compiled_heater:Heater", preset="control", steps=512, out=out, **settings)

    interrupted(lambda: train("parts"), 256)
    whole, parts = (
        snapshot(run.agent.model_state() | {"stages": run.model.pipeline})
        for run in (train("whole"), tfrl.load_run("parts").resume())
    )
    assert all(np.array_equal(whole[name], parts[name]) for name in whole)


@pytest.mark.optimized
def test_the_preset_learns_a_small_plant_better_than_its_proportional_rule():
    run = tfrl.fit("ppo", Lag, preset="control", track=[[0, 1]], vary=None, steps=100_000, seed=5)
    assert run.evaluate(50, seed=9, baselines=[Proportional])["baselines"]["Proportional"]["interval"][0] > 0


class Forgetful(ErrorSum):
    state_size = None


class Counting(keras.Layer):
    def build(self, shape):
        self.count = self.add_weight((), "zeros", trainable=False)

    def call(self, observation):
        self.count.assign_add(1)
        return observation + self.count


@pytest.mark.parametrize(
    ("env", "settings", "complaint"),
    [
        (Lag, {"track": [[0, 2]]}, "elements are 0 to 1"),
        (Lag, {"track": [[1, 1]]}, "two different"),
        (NamedLag, {"track": [["levl", "target"]]}, "Did you mean 'level'"),
        (Lag, {"max_action_change": [1, 2]}, "Give one number in the action's own units"),
        (Lag, {"preprocess": keras.layers.GRUCell(3)}, "which nothing would train"),
        (Lag, {"preprocess": Forgetful}, "Give it a state_size"),
        (Lag, {"preprocess": Counting()}, "keeps its memory in variables"),
    ],
)
def test_what_cannot_work_is_refused_before_training(env, settings, complaint):
    with pytest.raises(tfrl.InputError, match=complaint):
        tfrl.fit("ppo", env, steps=1, **settings)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--fallback", "401"], "Give a value from 0 to 400"),
        (["--fallback", "0,5"], "with a point for decimals"),
        (["--fallback", "[1, 2]"], "Give one number"),
        (["--offline", "--episodes", 3], "plays no episodes"),
    ],
)
def test_a_wrong_export_flag_is_refused(limited, cli, flags, complaint):
    finished = cli("export", limited.path, *flags)
    assert finished.status == 2 and complaint in finished.err


def test_gymnasiums_wrappers_are_answered_with_their_settings(cli):
    Path("w.py").write_text(
        "from gymnasium import make, wrappers as w\n"
        "def f(): return w.FrameStackObservation("
        "w.NormalizeObservation(w.RescaleAction(make('Pendulum-v1'), -1, 1)), 3)"
    )
    said = " ".join(cli("check", "w.py:f", "--steps", 50).out.split())
    assert "--set frame_stack=3" in said and "--set normalize_observations=true" in said
    assert "remove RescaleAction: no setting is needed" in said


def test_readings_that_leave_their_box_in_normal_running_stay_valid():
    class Narrow(Lag):
        observation_space = gym.spaces.Box(np.float32([0, 0]), np.float32([500, 250]))

    version = tfrl.fit("ppo", Narrow, steps=1, **SMALL).export(formats=["onnx"], offline=True)
    policy = tfrl.load_policy(version, on_invalid="ignore")
    policy.act([[200, 299], [200, 499]])
    assert policy.valid.tolist() == [True, False]
