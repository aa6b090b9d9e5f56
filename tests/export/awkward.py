"""Small tasks on which a right file is hard to tell from a wrong one. All show two numbers and take a push."""

import math

import gymnasium as gym
import numpy as np


class Rotor(gym.Env):
    """Chirikov's standard map, in which rounding errors grow fivefold each step. Returns average about zero."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (2,)), gym.spaces.Box(-1, 1, (1,))
    kick, length = 10.0, 60

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.angle, self.speed), self.time = self.start(), 0
        return self.shown(), {}

    def step(self, action):
        self.speed = (self.speed + self.kick * math.sin(self.angle) + self.push(action)) % math.tau
        self.angle, self.time = (self.angle + self.speed) % math.tau, self.time + 1
        return self.shown(), math.cos(self.angle), False, self.time == self.length, {}

    def start(self):
        return self.np_random.uniform(0, math.tau, 2)

    def push(self, action):
        return float(action[0])

    def shown(self):
        return np.float32([math.sin(self.angle), math.sin(self.speed)])


class FixedStart(Rotor):
    """Every episode is the same one, so their spread says nothing of the luck in it."""

    def start(self):
        return 2.5, 0.5


class UnseededNoise(Rotor):
    """No seed repeats an episode."""

    kick, noise = 0.5, np.random.default_rng()

    def push(self, action):
        return float(action[0]) + self.noise.normal()


class NearTies(FixedStart):
    """For a policy that scores both actions almost alike, so that rounding chooses between them."""

    action_space = gym.spaces.Discrete(2)

    def push(self, action):
        return action - 0.5


class Gusts(gym.Env):
    """A thrust must follow a reading, which once in a thousand steps is four times its usual limit."""

    observation_space, action_space = gym.spaces.Box(-5, 5, (2,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = np.float32([0, -4 if self.np_random.random() < 0.001 else self.np_random.uniform(-1, 1)])
        return self.reading, {}

    def step(self, action):
        return self.reading, 1 - abs(float(action[0] - self.reading[1] / 5)), True, False, {}
