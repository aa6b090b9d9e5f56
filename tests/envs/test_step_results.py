"""What environments return from `reset` and `step`, and the wrappers around them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import tfrl
from tests.python_envs import AnyTeam, Counter
from tests.support import SMALL
from tfrl.envs.source import EnvSource
from tfrl.runtime.policy import _read

ACTION = {"action": np.int64(0)}


class Scripted:
    """Inherits from nothing, and returns what it is given."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self, step=([1], 0, False, False, {}), reset=([0], {})):
        self.step, self.reset = lambda action: step, lambda seed=None: reset


@pytest.mark.parametrize(
    "step",
    [
        (3, 2, 1, 0, None),
        ([3], [2], [True], np.array([False]), ""),
        [np.float64([[3]]), np.float16(2), np.True_, np.False_, {"metrics": 5}],
    ],
)
def test_what_is_unambiguous_is_accepted(step):
    inputs, reward, terminated, last, *_ = EnvSource(lambda: Scripted(step, (0, None)), {}).make().step(ACTION)
    assert (inputs["observation"].tolist(), reward, terminated, last) == ([3], 2, True, True)


@pytest.mark.parametrize(
    ("habit", "cause"),
    [
        ({"step": ([1], 0, False, {})}, "old Gym API"),
        ({"reset": [0]}, "old Gym API"),
        ({"reset": None}, "returned nothing"),
        ({"step": None}, "returned None"),
        ({"step": ([1, 2], 0, False, False, {})}, r"shape \(2,\)"),
        ({"step": (None, 0, True, False, {})}, "None as an observation"),
        ({"step": ("high", 0, False, False, {})}, "array of numbers"),
        ({"step": ([1], None, False, False, {})}, "None as the reward"),
        ({"step": ([1], [1, 2], False, False, {})}, "as the reward"),
        ({"step": ([1], 0, "no", False, {})}, "as terminated"),
        ({"step": ([1], 0, False, False, {"action_mask": [1, 0]})}, "not on its first reset"),
    ],
)
def test_what_is_not_is_named(habit, cause):
    with pytest.raises(tfrl.InputError, match=cause):
        EnvSource(lambda: Scripted(**habit), {}).make().step(ACTION)


def test_a_code_outside_its_space_is_refused_unless_the_episode_is_over():
    class Coded(Scripted):
        observation_space = spaces.Discrete(3)

    assert EnvSource(lambda: Coded((3, 0, True, False, {})), {}).make().step(ACTION).last
    with pytest.raises(tfrl.InputError, match="observation = 3"):
        EnvSource(lambda: Coded((3, 0, False, False, {})), {}).make().step(ACTION)


def team_step(**changed):
    class Hurried(AnyTeam):
        def step(self, actions):
            names = ("observations", "rewards", "terminations", "truncations", "infos")
            return tuple((dict(zip(names, super().step(actions), strict=True)) | changed).values())

    env = EnvSource(lambda: Hurried(spaces.Discrete(2), spaces.Discrete(2)), {}).make()
    env.reset(0)
    return env.step({"action": np.zeros(2, int)})


def test_a_teams_habits():
    stays_listed = team_step(terminations={"agent_2": True}, infos=None)
    assert (stays_listed.inputs["alive"].tolist(), stays_listed.terminated.tolist()) == ([0, 1], [True, False])
    limit = team_step(terminations={}, truncations={"__all__": True})
    assert limit.last and not limit.terminated.any()
    for habit, cause in [
        ({"rewards": 1.0}, "dict by agent"),
        ({"rewards": {"agent_3": 1}}, "not in possible_agents"),
        ({"observations": {"agent_2": 0}}, "has no observation"),
    ]:
        with pytest.raises(tfrl.InputError, match=cause):
            team_step(**habit)


def test_only_wrappers_that_may_change_what_the_policy_sees_are_named():
    class Shifted(gym.Wrapper):
        def step(self, action):
            return super().step(-action)

    def make():
        env = gym.wrappers.ClipReward(gym.wrappers.RecordEpisodeStatistics(gym.make("Pendulum-v1")), -1, 0)
        return Shifted(gym.wrappers.NormalizeObservation(gym.wrappers.RescaleAction(env, -1, 1)))

    assert EnvSource(make, {}).wrappers == ("Shifted", "NormalizeObservation", "RescaleAction")
    assert EnvSource("CartPole-v1", {}).wrappers == EnvSource("mpe2.simple_spread_v4:env", {}).wrappers == ()


def test_training_and_exporting_say_that_the_export_expects_wrapped_observations(capfd):
    run = tfrl.fit("ppo", lambda: gym.wrappers.TransformObservation(Counter(), np.sqrt, None), steps=1, **SMALL)
    assert tfrl.load_policy(run.export(formats=["onnx"])).manifest["wrappers"] == ["TransformObservation"]
    assert capfd.readouterr().err.count("expects the wrapped observations") == 2


def test_a_mask_that_the_space_omits_is_used_and_a_deployed_policy_forgives_what_training_did():
    class Shop(Scripted):
        observation_space = spaces.Dict(price=spaces.Box(0, 9, (1,)))

    shown = {"price": 3, "action_mask": [0, 1]}
    spec = EnvSource(lambda: Shop(reset=(shown, {})), {}).spec
    inputs, batch = _read(spec, shown, None)
    assert (inputs["observation_price"].tolist(), inputs["action_mask"].tolist(), batch) == ([3], [0, 1], ())


@pytest.mark.parametrize("shown", [[0.1, 2], (0.1, 2), np.array([0.1, 2]), np.float32([0.1, 2])])
def test_the_usual_step_is_read_quickly_and_as_a_reset_is(shown, monkeypatch):
    class Steady(gym.Env):
        observation_space, action_space = gym.spaces.Box(0, 9, (2,)), gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return shown, {}

        def step(self, action):
            return shown, np.float32(1), np.False_, 0, {}

    env = EnvSource(Steady, {}).make()
    first = env.reset(0)["observation"]
    monkeypatch.setattr("tfrl.envs.adapters.readings.agent_inputs", None)
    outcome = env.step({"action": np.array(0)})
    assert outcome.inputs["observation"].tobytes() == first.tobytes() and (outcome.reward, outcome.last) == (1, False)
