"""Small `tfrl.Plant`s, most with a gradient that is of no use."""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl


class Room(tfrl.Plant):
    """The heat arrives `delay` steps after it is asked for."""

    observation_space, action_space, step_limit = Box(-100, 100, (2,)), Box(0, 2, (1,)), 30
    observation_names = ("reading", "set_point")

    def __init__(self, delay=1, leak=0.05):
        self.delay, self.leak = delay, leak

    def start(self):
        self.celsius, self.target = self.uniform([15, 18], [25, 22])
        self.pipe = [1.0] * self.delay
        return [self.celsius, self.target]

    def simulate(self, action):
        self.pipe.append(self.heat(action[0]))
        self.celsius += self.pipe.pop(0) - self.leak * self.celsius
        return [self.celsius, self.target], self.pay(self.celsius - self.target)

    def heat(self, asked):
        return asked

    def pay(self, error):
        return -abs(error)


class Relay(Room):
    """The wear still gives the reward a gradient."""

    def heat(self, asked):
        self.wear = 0.01 * asked
        return tf.round(asked)

    def start(self):
        self.wear = 0
        return super().start()

    def pay(self, error):
        return -abs(error) - self.wear


class RootInTheOtherBranch(Room):
    def pay(self, error):
        return -tf.where(error > 0, tf.sqrt(error), -error)


class Banded(Room):
    def pay(self, error):
        return tf.cast(abs(error) < 1, tf.float32)


class Chaotic(Room):
    def simulate(self, action):
        self.celsius = 20 + 5 * tf.sin(self.celsius + action[0])
        return [self.celsius, self.target], self.pay(self.celsius - self.target)


class Looping(Room):
    def heat(self, asked):
        return tf.while_loop(lambda heat: tf.reduce_any(heat > 1), lambda heat: [0.9 * heat], [asked])[0]


class Pole(tfrl.Plant):
    """A pole on a cart, which earns 1 for each step that it stays up."""

    observation_space, action_space, step_limit = Box(-np.inf, np.inf, (4,)), Box(-1, 1, (1,)), 1000

    def start(self):
        self.place, self.angle, self.speed, self.spin = self.uniform([-0.01] * 4, 0.01)
        return [self.place, self.angle, self.speed, self.spin]

    def simulate(self, action):
        push = 24 * action[0] - 2.5 * self.angle
        self.speed += 0.04 * push
        self.spin += 0.04 * 2.4 * (9.8 * self.angle - push)
        self.place, self.angle = self.place + 0.04 * self.speed, self.angle + 0.04 * self.spin
        return [self.place, self.angle, self.speed, self.spin], 1, (abs(self.angle) > 0.2) | (abs(self.place) > 1)


class Overheating(Room):
    """The hotter the better. Full power would take it to 40."""

    def pay(self, error):
        return self.celsius


class RootWhenHot(Room):
    """Its gradient is NaN only where random actions never lead."""

    step_limit = 200

    def pay(self, error):
        return self.celsius + tf.where(self.celsius < 29, 0.01 * tf.sqrt(29 - self.celsius), 0.0)


class Costly(Room):
    """Its action has a cost, and shows among the readings, long before its heat does."""

    observation_space, observation_names = Box(-100, 100, (3,)), None

    def start(self):
        return [*super().start(), 0]

    def simulate(self, action):
        readings, reward = super().simulate(action)
        return [*readings, action[0]], reward - 0.01 * action[0] ** 2


class Thrifty(Room):
    def simulate(self, action):
        return super().simulate(action)[0], -action[0]


class EmptyTank(tfrl.Plant):
    observation_space, action_space, step_limit = Box(-1, 99, (1,)), Box(0.1, 1, (1,)), 200

    def start(self):
        self.level = 0
        return [self.level]

    def simulate(self, action):
        self.level += action[0] - 0.3 * tf.sqrt(self.level)
        return [self.level], -abs(self.level - 2)
