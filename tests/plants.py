"""Small plants, controllers and preprocessing layers for the tests of control."""

import gymnasium as gym
import keras
import numpy as np
from gymnasium import spaces

from examples.heater import Heater


class Lag(gym.Env):
    """A level that follows its valve, in large units. The observation is the level and its set point."""

    observation_space = spaces.Box(0, 500, (2,))
    action_space = spaces.Box(0, 400, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, (self.level, self.target) = 0, self.np_random.uniform(100, 300, 2)
        self.actions = []
        return self.show(), {}

    def step(self, action):
        self.actions.append(float(action[0]))
        self.time, self.level = self.time + 1, self.level + 0.3 * (float(action[0]) - self.level)
        return self.show(), -abs(self.level - self.target) / 100, False, self.time == 20, {}

    def show(self):
        return np.float32([self.level, self.target])


class NamedLag(Lag):
    observation_space = spaces.Dict(
        level=spaces.Box(0, 500, (1,)), target=spaces.Box(0, 500, (1,)), mode=spaces.Discrete(2), load=spaces.Box(0, 1)
    )

    def show(self):
        level, target = super().show()[:, None]
        return {"level": level, "target": target, "mode": self.time % 2, "load": np.float32([0.5])}


class Proportional:
    def act(self, observation):
        return [observation[1] + 0.5 * (observation[1] - observation[0])]


class HeaterSpaces:
    """All that is known of a plant that has only logs."""

    observation_space, action_space = Heater.observation_space, Heater.action_space
    observation_names, action_names = Heater.observation_names, Heater.action_names
    units = Heater.units


class ErrorSum(keras.Layer):
    """A cell that shows the error and the sum of all errors so far."""

    state_size = 1

    def call(self, observation, states):
        error = observation[:, 1:] - observation[:, :1]
        return keras.ops.concatenate([error, states[0] + error], -1), [states[0] + error]


class TwoValves(Lag):
    """Its entries are not in alphabetical order, and their keys are no tensor's names."""

    observation_space = spaces.Dict({"Set point": spaces.Box(0, 500, ()), "Level": spaces.Box(0, 500, ())})
    action_space = spaces.Dict([("Valve", spaces.Box(0, 400, (1,))), ("Drain", spaces.Box(0, 400, (1,)))])

    def step(self, action):
        return super().step(action["Valve"] - action["Drain"])

    def show(self):
        return dict(zip(("Level", "Set point"), super().show(), strict=True))


def flood(observation):
    return {"Valve": 10 * observation["Set point"], "Drain": 0}


class ScaledError(keras.Layer):
    def build(self, shape):
        self.scale = self.add_weight((), "ones", trainable=False)  # Keras makes up its name

    def call(self, observation):
        return self.scale * (observation["Set point"] - observation["Level"])
