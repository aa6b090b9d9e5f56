"""`tfrl.Plant`: an episode written with attributes, which runs as a batch."""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete

import tfrl
from benchmarks import plants as in_python
from examples import compiled_plants, reactor
from tests.compiled_plants import Room
from tfrl.envs.compiled_checks import batch_faults
from tfrl.envs.compiled_host import CompiledHostEnv
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.tensors import seeds


@pytest.mark.parametrize(
    ("compiled", "plain", "state", "measured"),
    [
        (compiled_plants.Oven, in_python.Oven, ("celsius", "target", "leak"), "celsius"),
        (compiled_plants.Reactor, reactor.Reactor, ("concentration", "kelvin", "command"), "kelvin"),
    ],
)
def test_the_examples_follow_their_python_forms(compiled, plain, state, measured):
    host, env = CompiledHostEnv(compiled()), plain()
    host.reset(3)
    env.reset(seed=3)
    own = {name: float(value[0]) for name, value in host.state["own"].items()}
    vars(env).update({name: own[name] for name in state}, targets=[own["target"]] * 4)
    env.action_space.seed(0)
    for _ in range(30):
        action = (env.action_space.sample() + 2 * env.action_space.low) / 3 + 0.2
        outcome, reward = host.step({"action": action}), env.step(action)[1]
        assert outcome.reward == pytest.approx(reward, abs=2e-3)
        assert float(host.state["own"][measured][0]) == pytest.approx(getattr(env, measured), abs=2e-3)


def test_episodes_draw_apart_and_leave_the_plant_as_it_was():
    plant = compiled_plants.Oven()
    assert batch_faults(plant) == [] and not hasattr(plant, "celsius")
    own = plant.reset(seeds.root(0, 0), 4000)["own"]
    assert abs(np.corrcoef(own["celsius"], own["target"])[0, 1]) < 0.05
    np.testing.assert_allclose([np.min(own["target"]), np.max(own["target"])], [150, 210], atol=0.2)


class Structured(tfrl.Plant):
    observation_space = Dict({"level": Box(0, 9, ()), "table": Box(-9, 9, (2, 2)), "mode": Discrete(3)})
    action_space, step_limit = Dict({"flows": Box(0, 1, (2,)), "valve": Discrete(2)}), 5

    def __init__(self):
        self.level = 0

    def start(self):
        self.level, self.mode, self.table, self.is_open = 0, self.integers(0, 3), np.eye(2), False
        return self.shown()

    def simulate(self, action):
        self.is_open = action["valve"] == 1
        self.level += tf.where(self.is_open, sum(action["flows"]), 0.0)
        self.table[0][1] = self.level
        return self.shown(), 1, self.level > 2

    def shown(self):
        return {"level": self.level, "table": self.table, "mode": self.mode}

    def summary(self):
        return {"level": self.level}


def test_dicts_tables_codes_flags_and_endings():
    env = EnvSource(Structured, {}).make()
    assert {int(env.reset(seed)["observation_mode"]) for seed in range(20)} == {0, 1, 2}
    outcomes = [env.step({"action_flows": [0.5, 1], "action_valve": valve}) for valve in (1, 0, 1)]
    assert [outcome.last for outcome in outcomes] == [False, False, True]
    assert outcomes[-1].inputs["observation_table"].tolist() == [[1, 3], [0, 1]]
    assert outcomes[-1].metrics == {"level": 3} and outcomes[-1].terminated


def test_vary_changes_its_arguments_and_a_limit_names_its_state():
    conditions = {"vary": {"args": {"leak": [0.01, 0.2]}}, "limits": {"celsius": [None, 24]}}
    env = under_conditions(EnvSource(Room, {}), conditions).make()
    leaks = set()
    for seed in range(5):
        before = env.reset(seed)["observation"][0]
        outcome = env.step({"action": [1.0]})
        leaks.add(round(float((before + 1 - outcome.inputs["observation"][0]) / before), 3))
        assert outcome.inputs["watched"][0] == outcome.inputs["observation"][0]
    assert len(leaks) == 5 and all(0.01 <= leak <= 0.2 for leak in leaks)


def test_copies_that_step_in_one_call_play_the_episodes_that_they_would_alone():
    source = under_conditions(EnvSource(compiled_plants.Oven, {}), {"vary": {"delay": [0, 2]}})
    together, alone = ([source.make() for _ in range(3)] for _ in range(2))
    for envs in (together, alone):
        for seed, env in enumerate(envs):
            env.reset(seed)
    for step in range(100):
        actions = [{"action": np.float32([(step * row % 7) / 7])} for row in range(3)]
        expected = [env.step(action) for env, action in zip(alone, actions, strict=True)]
        for ours, theirs in zip(CompiledHostEnv.step_each(together, actions), expected, strict=True):
            np.testing.assert_allclose(ours.inputs["observation"], theirs.inputs["observation"], rtol=1e-5)
            assert ours.last == theirs.last == (step == 99)


@pytest.mark.parametrize(
    ("simulate", "message"),
    [
        (lambda self, action: (setattr(self, "leak", action[0]), 0), r"assigns self.leak.*start\(\)"),
        (lambda self, action: ([1, 2], 0, False, False, {}), r"must return \(observation, reward\)"),
        (lambda self, action: ([1, 2, 3], 0), "3 numbers as observation"),
        (lambda self, action: ([1, 2], None), "NoneType as the reward"),
        (lambda self, action: ([1, 2], max(action[0], 0)), "tf.where in place of if"),
        (lambda self, action: (self.pipe.append(0) or [1, 2], 0), r"self.pipe is a list of 1 .* but a list of 2"),
        (lambda self, action: (tf.stack([self.celsius, self.target]), 0), "episodes would be mixed up"),
        (lambda self, action: (self.line.append(action[0]) or [1, 2], 0), "changes self.line in place"),
        (lambda self, action: (setattr(self.part, "watts", action[0]) or [1, 2], 0), "changes self.part in place"),
        (lambda self, action: setattr(self, "step", 0.1), "self.step, a name that tfrl.Plant uses"),
    ],
)
def test_mistakes_are_named(simulate, message):
    with pytest.raises(tfrl.InputError, match=message):
        EnvSource(
            type("Mine", (Room,), {"simulate": simulate, "line": deque([0]), "part": SimpleNamespace(watts=0)}), {}
        )


@pytest.mark.parametrize(
    ("pay", "message"),
    [
        (lambda self, error: -tf.reduce_sum(tf.square([error])), "depends on the others in its batch"),
        (lambda self, error: error + np.random.normal(), "frozen"),
    ],
)
def test_training_refuses_what_only_a_batch_shows(pay, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.fit("ppo", type("Mine", (Room,), {"pay": pay}))


def test_an_error_of_types_gets_a_hint():
    with pytest.raises(TypeError, match=r"give them 0\.0 and not 0"):
        EnvSource(type("Mine", (Room,), {"heat": lambda self, asked: tf.maximum(0, asked)}), {})
