"""A task in which one observation does not tell enough."""

import gymnasium as gym
import numpy as np


class Cue(gym.Env):
    """Shows one of two cues, then noise, and asks after `delay` steps. The right answer pays 1: chance scores 0.5."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (3,)), gym.spaces.Discrete(2)

    def __init__(self, delay: int = 20) -> None:
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.integers(2), 0
        return np.float32([2 * self.cue - 1, 0, 0]), {}

    def step(self, action):
        is_asked, self.time = self.time == self.delay, self.time + 1
        observation = np.float32([0, self.time == self.delay, self.np_random.uniform(-1, 1)])
        return observation, float(is_asked and action == self.cue), is_asked, False, {}
