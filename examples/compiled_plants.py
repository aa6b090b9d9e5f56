"""An oven, and the reactor of reactor.py as `tfrl.Plant`s, which `apg` can differentiate.

tfrl train --algo apg --env examples/compiled_plants.py:Oven --preset control --set "track=[0, 1]"
"""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl

MINUTES, TRIP = 26 / 120, 345.0  # of the reactor's step; and in K


class Oven(tfrl.Plant):
    observation_space = Box(0, 900, (2,))  # the thermometer and the set point, in °C
    action_space = Box(0, 1, (1,))  # the share of full power
    step_limit = 100

    def start(self):
        self.celsius, self.target, self.leak = self.uniform([130, 150, 0.01], [170, 210, 0.02])
        self.power = self.element = 0
        return [self.celsius, self.target]

    def simulate(self, action):
        wear, self.power = abs(action[0] - self.power), action[0]
        self.element += 0.15 * (self.power - self.element)
        self.celsius += 8 * self.element - self.leak * (self.celsius - 20)
        error, reading = self.celsius - self.target, self.normal(self.celsius, 0.5)
        return [reading, self.target], -tf.maximum(-error, 4 * error) / 10 - wear


class Reactor(tfrl.Plant):
    """The model alone, without the spread of plants. `ua` is the share of the cooling that fouling has left."""

    observation_space = Box(np.float32([0, 280, 0.7]), np.float32([1.1, 400, 1]))
    action_space = Box(290, 310, (1,))
    observation_names, action_names = ("concentration", "kelvin", "set_point"), ("coolant",)
    step_seconds, step_limit = 60 * MINUTES, 120
    safe_action = 290  # full cooling

    def __init__(self, ua=1.0):
        self.cooling = ua * 5e4 / 23_900
        self.units = {"concentration": "mol/L", "kelvin": "K", "set_point": "mol/L", "coolant": "K"}

    def start(self):
        self.concentration, self.target = self.uniform([0.86, 0.84], 0.91)
        self.kelvin = 8750 / tf.math.log(7.2e10 * self.concentration / (1 - self.concentration))  # it starts at rest
        self.command = self.kelvin - (350 - self.kelvin + (1 - self.concentration) * 5e4 / 239) / self.cooling
        self.steps = self.integral_error = 0
        return self.readings()

    def simulate(self, action):
        move, self.command = abs(action[0] - self.command), action[0]
        state = tf.stack([self.concentration, self.kelvin])
        for _ in range(2):  # steps of Runge and Kutta's method
            slopes = [self.slopes(state)]
            for reach in (0.25, 0.25, 0.5):
                slopes.append(self.slopes(state + reach * MINUTES * slopes[-1]))
            state += MINUTES / 12 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        self.concentration, self.kelvin = tf.unstack(state)
        error, has_tripped = abs(self.concentration - self.target), self.kelvin > TRIP
        self.steps, self.integral_error = self.steps + 1, self.integral_error + error * MINUTES
        self.target = tf.where(self.steps % 40 == 0, self.uniform(0.84, 0.91), self.target)
        return self.readings(), -100 * error - 0.1 * move - tf.where(has_tripped, 100.0, 0.0), has_tripped

    def slopes(self, state):
        concentration, kelvin = tf.unstack(state)
        reaction = 7.2e10 * tf.exp(-8750 / tf.minimum(kelvin, TRIP + 10)) * concentration  # a runaway would overflow
        warming = 350 - kelvin + reaction * 5e4 / 239 + self.cooling * (self.command - kelvin)
        return tf.stack([1 - concentration - reaction, warming])

    def readings(self):
        return [self.normal(self.concentration, 0.001), self.normal(self.kelvin, 0.1), self.target]

    def summary(self):
        return {"integral_error": self.integral_error}
