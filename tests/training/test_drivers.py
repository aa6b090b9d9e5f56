"""What the drivers hand to an agent."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.python_envs import Counter, Masked
from tests.support import without_stages
from tests.team_agent import Latch, LatchSettings
from tfrl.envs.adapters.from_gymnasium import GymnasiumEnv
from tfrl.envs.adapters.readings import episode_metrics
from tfrl.envs.compiled_host import CompiledHostEnv
from tfrl.envs.source import EnvSource
from tfrl.envs.stepping.local import LocalBatch
from tfrl.networks.builder import NetworkBuilder
from tfrl.testing.probes import Constant, Patience
from tfrl.training.compiled import CompiledDriver
from tfrl.training.host import HostDriver

SETTINGS = LatchSettings(num_envs=2, rollout_steps=6)


class Spy(Latch):
    """Reports parts of its rollout as metrics. Its state counts the steps that it has acted."""

    def __init__(self, spec, watched):
        super().__init__(spec, SETTINGS, NetworkBuilder(seed=0))
        self.watched, self.state_size = watched, 1
        self.start_training()

    def act(self, timestep, state, seed):
        return {"action": tf.zeros(state.shape[:-1], tf.int64)}, state + 1, {"age": state}

    def learn(self, rollout, progress, seed):
        parts = {"seen": rollout.inputs[self.watched], "next": rollout.next_inputs[self.watched], **rollout.extras}
        parts |= {"first": rollout.first, "terminated": rollout.terminated, "last": rollout.last}
        return {name: tf.cast(tf.reshape(part, [6, 2, -1])[..., 0], tf.float32) for name, part in parts.items()}


def watch(driver):
    """Each part as [env, time], over two iterations."""
    return {name: np.concatenate(values).T.tolist() for name, values in driver.advance(0, 2, 2).metrics.items()}


def test_no_transition_runs_from_a_last_observation_to_a_first():
    envs = [GymnasiumEnv(Counter(3)), GymnasiumEnv(Counter(5, terminates=False))]
    seen = watch(
        HostDriver(
            without_stages(Spy(GymnasiumEnv(Counter()).spec, "observation")), SETTINGS, 0, lambda: LocalBatch(envs)
        )
    )
    counts = np.arange(12) % [[3], [5]]
    assert seen["seen"] == seen["age"] == counts.tolist()
    assert seen["next"] == (counts + 1).tolist()
    assert seen["first"] == (counts == 0).tolist()
    assert seen["last"] == (counts == [[2], [4]]).tolist()
    assert seen["terminated"] == [seen["last"][0], [0] * 12]


@pytest.mark.parametrize("env", [Patience(), Patience(agents=2), Constant(terminates=False)])
def test_both_drivers_tell_the_same_story(env):
    spy = Spy(env.spec, "observation_stage")
    compiled = watch(CompiledDriver(without_stages(spy), SETTINGS, 0, env))
    assert compiled == watch(
        HostDriver(without_stages(spy), SETTINGS, 0, lambda: LocalBatch([CompiledHostEnv(env), CompiledHostEnv(env)]))
    )
    assert compiled["age"][0] == (np.arange(12) % env.step_limit).tolist()
    assert any(compiled["terminated"][0]) == isinstance(env, Patience)


@pytest.mark.parametrize("source", ["info", "observation", "method"])
def test_masks_are_found_wherever_environments_put_them(source):
    original = Masked(source)
    inputs = GymnasiumEnv(gym.wrappers.TimeLimit(original, 9)).reset(1)
    assert set(inputs) == {"observation", "action_mask"}
    assert inputs["action_mask"].tolist() == original.mask.tolist()


def test_a_team_remembers_through_a_real_pettingzoo_environment_and_not_without_state(team):
    assert team.mean_return == 4
    assert tfrl.fit("latch", steps=6000, remembers=False).mean_return < 3


def test_a_shared_instance_and_the_old_reset_are_refused():
    class Old(Counter):
        def reset(self):
            return self.count

    shared = Counter()
    with pytest.raises(tfrl.InputError, match="same environment each time"):
        tfrl.fit("ppo", lambda: gym.wrappers.TimeLimit(shared, 5))
    with pytest.raises(tfrl.InputError, match="takes no seed"):
        tfrl.fit("ppo", Old)


def test_time_limits_and_metrics_are_read_as_given():
    assert (
        GymnasiumEnv(gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(Counter(), 12_000))).step_limit
        == 12_000
    )
    assert EnvSource("CartPole-v1", {"max_episode_steps": 1e3}).make().step_limit == 1000
    info = {"metrics": {"laps": np.int8(2), "ratio": np.nan, "ending": "crash"}, "is_success": np.True_}
    assert episode_metrics(info) == {"laps": 2, "success_rate": 1}


@pytest.mark.slow
def test_bipedal_walker_runs_with_the_original_settings():
    run = tfrl.fit("ppo", "BipedalWalker-v3", preset="original", steps=2048, eval_episodes=1)
    assert (run.config.backend, run.config.settings.minibatch_size, run.result["env_steps"]) == ("host", 32, 2048)
