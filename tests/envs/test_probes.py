"""What training finds wrong with an environment before it starts, and what it must leave alone."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import tfrl
from tfrl.envs.adapters.vector import VectorBatch
from tfrl.envs.probes import check_before_training
from tfrl.envs.source import EnvSource
from tfrl.experiments.comparing import Asked
from tfrl.experiments.scoring import score_baseline
from tfrl.training import evaluation


class Tank(gym.Env):
    observation_space, action_space = spaces.Box(-1e4, 1e4, (1,)), spaces.Discrete(2)

    def __init__(self, length=10):
        self.plant, self.length = {}, length

    def reset(self, *, seed=None, options=None):
        self.plant["level"], self.time = 0.0, 0
        return [0.0], {}

    def step(self, action):
        self.plant["level"], self.time = self.plant["level"] + self.inflow(), self.time + 1
        return [self.plant["level"]], -1000.0 * (self.time == self.length), False, self.time == self.length, {}

    def inflow(self):
        return 1


class SharedTank(Tank):
    def __init__(self, plant={}):  # noqa: B006 - the fault
        self.plant, self.length = plant, 10


class GloballyRandomTank(Tank):
    def inflow(self):
        return np.random.random()


class RunningMean(gym.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean += 0.1 * (observation[0] - self.mean)
        return [observation[0] - self.mean]


class Duel(ParallelEnv):
    possible_agents, metadata = ("a", "b"), {}

    def __init__(self, loser):
        self.loser = loser

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return {"a": 0, "b": 0}, {}

    def step(self, actions):
        self.agents, rewards = [], [1, self.loser] if actions["a"] else [self.loser, 1]
        rewards = [actions["a"]] * 2 if self.loser is None else rewards
        return {"a": 0, "b": 0}, dict(zip("ab", rewards, strict=True)), {"a": True, "b": True}, {}, {}


def normalized_vector(num_envs):
    return gym.wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([Tank] * num_envs))


@pytest.mark.parametrize(
    ("env", "cure"),
    [
        (SharedTank, "num_envs=1"),
        (lambda: gym.wrappers.NormalizeObservation(Tank()), "normalize_observations"),
        (lambda: gym.wrappers.NormalizeReward(Tank()), "normalize_rewards"),
        (normalized_vector, "normalize_observations"),
        (lambda: RunningMean(Tank()), "RunningMean.*normalize_observations"),
        (lambda: Duel(loser=-1), "team_reward=own"),
        (lambda: Duel(loser=0), "team_reward=own"),
    ],
)
def test_a_fault_that_training_would_not_notice_is_refused_before_it(env, cure):
    with pytest.raises(tfrl.InputError, match=cure):
        tfrl.fit("ppo", env)


@pytest.mark.parametrize(
    ("env", "copies"),
    [
        (SharedTank, 1),
        (GloballyRandomTank, 16),
        (lambda: gym.wrappers.FrameStackObservation(Tank(), 2), 16),
        (lambda: Duel(None), 16),
    ],
)
def test_what_learns_rightly_passes(env, copies):
    before = np.random.get_state()[1].copy()
    check_before_training(EnvSource(env, {}), copies, sums_rewards=True)
    assert (np.random.get_state()[1] == before).all()


def test_an_episode_that_is_cut_off_has_no_return_and_a_long_one_is_played_out(monkeypatch):
    monkeypatch.setattr(evaluation, "STEP_CAP", 20)
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 100)
    scores = [score_baseline(f"{__name__}:Tank", {"length": steps}, Asked(3, 0, [lambda _: 0])) for steps in (60, 200)]
    assert [(one["mean_return"], one["capped_episodes"]) for one in scores] == [(-1000, 0), (None, 1)]


def test_resetting_one_copy_leaves_the_others_reward_scale_alone():
    env = gym.wrappers.vector.NormalizeReward(
        gym.vector.SyncVectorEnv([lambda: Tank(1), lambda: gym.wrappers.TransformReward(Tank(), lambda _: 1)])
    )
    batch = VectorBatch(env)
    batch.reset()
    for _ in range(3):
        batch.step(cut=False)
    assert env.accumulated_reward.tolist() == pytest.approx([0, 1 + 0.99 + 0.99**2])
