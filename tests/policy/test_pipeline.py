"""The pipeline of stages: a new stage, and the features that it lets combine."""

import inspect
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.export.faults import RANDOM_WEIGHTS
from tests.plants import ErrorSum, Lag, NamedLag, Proportional
from tests.support import ROOT, SMALL
from tests.team_plants import heaters, lags
from tfrl.config.resolution import Choices, resolve
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments.assembly import assemble
from tfrl.export.formats.table import open_format
from tfrl.policy import pipeline
from tfrl.policy.stages.base import Stage
from tfrl.runtime.manifest import Manifest
from tfrl.training.cluster import Cluster

ONNX_AND_C = ["onnx", "c"] if shutil.which("cc") else ["onnx"]
QUICK = {"imitation_steps": 2000, "imitation_updates": 800, "eval_episodes": 4}


class Smoothing(Stage):
    """The network sees a moving average of the observation."""

    def __init__(self, spec):
        super().__init__(spec, "smoothing")
        self.state_layout = {"average": spec.observation.shape[-1]}

    @classmethod
    def of(cls, earlier, settings, builder):
        return cls(earlier.output_spec)

    def observe(self, inputs, memory):
        average = 0.5 * memory["average"] + 0.5 * inputs["observation"]
        return inputs | {"observation": average}, memory | {"average": average}


def play(file, readings, state):
    steps = []
    for reading in readings:
        steps.append(file({"observation": np.float32([reading]), "state": state}))
        state = steps[-1]["next_state"]
    return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}


def randomize(network, size):
    rng = np.random.default_rng(0)
    network.set_weights([rng.normal(0, size, weight.shape) for weight in network.get_weights()])


def assembled(env, **settings):
    """On the host driver, with next to no exploration."""
    source, settings = EnvSource(env, {}), SMALL | {"workers": 0, "initial_log_std": -30} | settings
    return assemble(
        resolve(Choices(backend="host", settings=settings), task=source), under_conditions(source, {}), Cluster()
    )


def test_the_manual_shows_that_stage():
    assert inspect.getsource(Smoothing) in (ROOT / "docs" / "architecture.md").read_text()


def test_a_new_stage_is_one_class_and_one_line(monkeypatch):
    monkeypatch.setattr(pipeline, "STAGES", [*pipeline.STAGES[:-1], Smoothing, pipeline.STAGES[-1]])

    staged, driver = assembled(Lag)
    rollout = tf.nest.map_structure(tf.constant, driver.collect(0)[0])
    raw, seen = rollout.inputs["observation"].numpy(), staged.pipeline.seen_by_agent(rollout)
    assert seen.inputs["observation"][1].numpy() == pytest.approx(0.25 * raw[0] + 0.5 * raw[1])
    assert seen.next_inputs["observation"][:19].numpy() == pytest.approx(seen.inputs["observation"][1:20].numpy())

    run = tfrl.fit("ppo", Lag, imitate=Proportional, frame_stack=2, steps=128, **SMALL | QUICK).resume(256)
    version = run.export(formats=ONNX_AND_C, episodes=2)
    run.model.save("policy.keras")
    contract = Manifest.of_version(version).contract
    files = [open_format(version, name, contract) for name in ONNX_AND_C]
    for file in (*files, keras.saving.load_model("policy.keras")):
        played = play(file, [[100, 200], [np.nan, 200], [150, 200]], np.zeros((1, contract.state_size), np.float32))
        assert played["valid"].tolist() == [1, 0, 1]
        assert played["next_state"][:, contract.state_slices["average"]].tolist() == [[50, 100], [50, 100], [100, 150]]


def test_a_team_of_heaters_has_track_and_a_rate_limit_and_one_members_file_is_that_member():
    run = tfrl.fit("ppo", heaters, preset="control", track=[0, 1], max_action_change=500, steps=256, **SMALL)
    randomize(run.agent.actor, 0.5)
    version = run.export(agent="kitchen", formats=ONNX_AND_C, episodes=2, force=RANDOM_WEIGHTS)
    manifest = Manifest.of_version(version)
    assert (manifest.content["max_action_change"], manifest.content["hold_steps"]) == ([500], 3)
    assert manifest.content["track"] == [["observation_0", "observation_1"]]

    readings = np.random.default_rng(0).uniform([300, 310, 3e-5, 0], [330, 328, 5e-5, 9000], (40, 2, 4))
    readings[20, 1, 0] = np.nan
    state = np.zeros((1, 2, manifest.contract.state_size), np.float32)
    team = play(run.policy, readings, state)
    assert team["valid"][20].tolist() == [1, 0] and team["action"][20, 1] == team["action"][19, 1]
    assert np.abs(np.diff(team["action"], axis=0)).max(0).ravel() == pytest.approx([500, 500], abs=0.01)
    for name in ONNX_AND_C:
        member = play(open_format(version, name, manifest.contract), readings[:, 1], state[:, 1])
        assert member["action"] == pytest.approx(team["action"][:, 1], abs=0.1)


def test_a_team_trains_on_what_its_policy_does_and_an_absent_members_memory_waits():
    staged, driver = assembled(lags, track=[0, 1], max_action_change=2, frame_stack=2)
    staged.pipeline.find(pipeline.Tracking).inverse_scale.assign([[0.01], [0.02]])
    randomize(staged.agent.actor, 0.2)
    rollout = driver.collect(0)[0]
    plants = driver._envs._envs[0]._env.plants  # in the second episode, which began at step 20
    state = np.zeros((1, 2, staged.policy.contract.state_size), np.float32)
    played = play(staged.policy, rollout.inputs["observation"][20:, 0], state)
    for index, plant in enumerate(plants.values()):
        assert played["action"][:, index, 0] == pytest.approx(plant.actions, abs=0.01)
    early, late = rollout.extras["pipeline_memory"][11:19, 0].swapaxes(0, 1)
    assert (early == early[0]).all() and (late[1] != late[0]).any()


def test_each_member_has_its_own_memory_in_a_users_cell():
    run = tfrl.fit("td3", lags, preprocess=ErrorSum(), steps=64, warmup_steps=8, hidden=[8], eval_episodes=2)
    played = play(run.policy, [[[100, 110], [100, 101]]] * 2, np.zeros((1, 2, 1), np.float32))
    assert played["next_state"][-1].ravel().tolist() == [20, 2]
    member = open_format(run.export(agent="late", formats=["onnx"], offline=True), "onnx")
    alone = play(member, [[100, 101]] * 2, np.zeros((1, 1), np.float32))
    assert alone["action"] == pytest.approx(played["action"][:, 1], abs=0.01)


class Counting(Proportional):
    calls = 0

    def reset(self):
        self.calls = 0

    def act(self, observation):
        self.calls += 1
        assert self.calls <= 20 and observation.any(), "it was shared between members, or asked for an absent one"
        return super().act(observation)


@pytest.mark.parametrize("teacher", ["controller", "trace"])
def test_a_team_with_memory_imitates_a_controller_or_its_logs(teacher, cli):
    if teacher == "trace":
        flags = "--env", "tests.team_plants:lags", "--baseline", "tests.plants:Proportional", "--trace", "team.csv"
        assert cli("evaluate", *flags, "--seed", 4).status == 0
    imitated = Counting() if teacher == "controller" else "team.csv"
    settings = SMALL | QUICK | {"track": [0, 1], "recurrent": teacher == "controller", "memory_size": 8}
    run = tfrl.fit("ppo", lags, imitate=imitated, steps=128, **settings)
    found = run.evaluate(20, seed=3, baselines=[Counting()])
    assert found["mean_return"] > 1.15 * found["baselines"]["Counting"]["mean_return"]


class Delayed:
    """It answers the level of the step before, which no policy without memory can see."""

    before = 200.0

    def act(self, observation):
        action, self.before = 400 - self.before, observation[0]
        return [action]


def test_a_recurrent_policy_clones_what_needs_memory():
    def misfit(recurrent):
        settings = SMALL | QUICK | {"recurrent": recurrent, "memory_size": 16, "hidden": [32]}
        run = tfrl.fit("ppo", Lag, imitate=Delayed, steps=0, **settings)
        levels = np.random.default_rng(0).uniform(170, 230, 12)
        rows = [{"observation": np.float32([[level, 200]])} for level in levels]
        state, actions = np.zeros((1, 16), np.float32), []
        for row in rows:
            outputs = run.policy(row | {"state": state})
            state = outputs.get("next_state", state)
            actions.append(outputs["action"].item())
        return np.abs(actions[1:] - (400 - levels[:-1])).mean()

    assert misfit(recurrent=True) < 0.4 * misfit(recurrent=False)


def test_logs_need_not_hold_what_only_the_critic_sees():
    rows = [f"{level},{step % 2},200,{300 - level / 2}" for step, level in enumerate(range(100, 300))]
    heading = "observation_level_0,observation_mode,observation_target_0,action_0"
    Path("logs.csv").write_text("\n".join([heading, *rows]))
    run = tfrl.fit("ppo", NamedLag, imitate="logs.csv", critic_only="load", steps=128, **SMALL | QUICK)
    policy = tfrl.load_policy(run.export(formats=["onnx"], offline=True))
    assert policy.act({"level": [150], "target": [200], "mode": 0})[0] == pytest.approx(225, abs=10)
