import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

from tfrl.envs.compiled_host import CompiledHostEnv
from tfrl.envs.source import EnvSource
from tfrl.tensors import seeds

# Each task with a rule that reaches its goal, its walls or its speed limits, which random play does not.
PUMPS = {
    "CartPole-v1": lambda seen: int(seen[2] + 0.5 * seen[3] + 0.02 > 0),
    "Pendulum-v1": lambda seen: np.float32([3 * np.sign(seen[2])]),
    "Acrobot-v1": lambda seen: 2 * int(seen[5] > 0),
    "MountainCar-v0": lambda seen: 2 * int(seen[1] > 0),
    "MountainCarContinuous-v0": lambda seen: np.float32([1.5 * np.sign(seen[1] + 1e-9)]),
}


@pytest.mark.parametrize("env_id", PUMPS)
def test_twin_follows_gymnasium_through_whole_episodes(env_id):
    env, twin = gym.make(env_id, disable_env_checker=True), EnvSource(env_id, {}).compiled
    host = CompiledHostEnv(twin)
    env.action_space.seed(0)
    endings = set()
    for episode in range(6):
        observation, _ = env.reset(seed=episode)
        host.reset(episode)
        for _ in range(twin.step_limit):
            # Unstable dynamics would amplify the last bit, so each step starts from the original's state.
            host.state = tf.constant(np.float64([env.unwrapped.state]))
            action = PUMPS[env_id](observation) if episode % 2 else env.action_space.sample()
            observation, reward, terminated, truncated, _ = env.step(action)
            outcome = host.step({"action": action})
            np.testing.assert_allclose(outcome.inputs["observation"], observation, atol=1e-5)
            assert outcome.reward == pytest.approx(reward, abs=1e-5)
            assert (bool(outcome.terminated), bool(outcome.last)) == (terminated, terminated or truncated)
            if outcome.last:
                endings.add(terminated)
                break
    assert (True in endings) == (env_id != "Pendulum-v1")
    assert False in endings or env_id == "CartPole-v1"


@pytest.mark.parametrize("env_id", PUMPS)
def test_twin_starts_where_gymnasium_does(env_id):
    env, twin = gym.make(env_id), EnvSource(env_id, {}).compiled
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(2000)])
    ours = twin.observe(twin.reset(seeds.root(0, 0), 2000))["observation"].numpy()
    quantiles = [0, 0.25, 0.75, 1]
    gap = np.abs(np.quantile(ours, quantiles, axis=0) - np.quantile(theirs, quantiles, axis=0))
    assert (gap <= 0.05 * np.ptp(theirs, axis=0)).all()


def test_a_twin_stands_in_only_for_the_unchanged_task():
    assert EnvSource("Pendulum-v1", {}).compiled is not None
    assert EnvSource("Pendulum-v1", {"g": 1.6}).compiled is None
    assert EnvSource("FrozenLake-v1", {}).compiled is None
