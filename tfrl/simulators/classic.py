"""Compiled twins of Gymnasium's classic-control tasks. They keep their state in float64."""

import math
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.specs.env import EnvSpec
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors

_Step: TypeAlias = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class _Twin(CompiledEnv):
    """The state is [batch, n], laid out as the original's `state`, and starts uniformly within `start_bounds`."""

    start_bounds: tuple[list[float], list[float]]

    def __init__(self, spec: EnvSpec, step_limit: int) -> None:
        self.spec = spec
        self.step_limit = step_limit

    def reset(self, seed: tf.Tensor, batch: int) -> tf.Tensor:
        low, high = self.start_bounds
        return seeds.uniform([batch, len(low)], seed, low, high, tf.float64)

    def observe(self, state: tf.Tensor) -> Tensors:
        return {"observation": tf.cast(self.sensors(state), tf.float32)}

    def sensors(self, state: tf.Tensor) -> tf.Tensor:
        return state


def _wrap(angle: tf.Tensor) -> tf.Tensor:
    return (angle + math.pi) % math.tau - math.pi


class CartPole(_Twin):
    """Barto, Sutton and Anderson (1983), by Euler steps of 20 ms."""

    start_bounds = ([-0.05] * 4, [0.05] * 4)

    def step(self, state: tf.Tensor, action: Tensors, seed: tf.Tensor) -> _Step:
        total_mass, pole_mass, half_length = 1.1, 0.1, 0.5
        _, speed, angle, spin = tf.unstack(state, axis=-1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        force = 20 * tf.cast(action["action"], tf.float64) - 10
        push = (force + pole_mass * half_length * tf.square(spin) * sin) / total_mass
        spin_rate = (9.8 * sin - cos * push) / (half_length * (4 / 3 - pole_mass * tf.square(cos) / total_mass))
        acceleration = push - pole_mass * half_length * spin_rate * cos / total_mass
        state += 0.02 * tf.stack([speed, acceleration, spin, spin_rate], -1)
        fallen = (tf.abs(state[:, 0]) > 2.4) | (tf.abs(state[:, 2]) > math.radians(12))
        return state, tf.ones_like(fallen, tf.float32), fallen


class Pendulum(_Twin):
    start_bounds = ([-math.pi, -1.0], [math.pi, 1.0])

    def sensors(self, state: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.cos(state[:, 0]), tf.sin(state[:, 0]), state[:, 1]], -1)

    def step(self, state: tf.Tensor, action: Tensors, seed: tf.Tensor) -> _Step:
        angle, spin = tf.unstack(state, axis=-1)
        torque = tf.clip_by_value(tf.cast(action["action"][:, 0], tf.float64), -2, 2)
        cost = tf.square(_wrap(angle)) + 0.1 * tf.square(spin) + 0.001 * tf.square(torque)
        spin = tf.clip_by_value(spin + 0.05 * (15 * tf.sin(angle) + 3 * torque), -8, 8)
        return tf.stack([angle + 0.05 * spin, spin], -1), tf.cast(-cost, tf.float32), tf.zeros_like(cost, tf.bool)


class Acrobot(_Twin):
    """Sutton and Barto's equations with unit masses, lengths and inertias, by one Runge-Kutta step of 0.2 s."""

    start_bounds = ([-0.1] * 4, [0.1] * 4)

    def sensors(self, state: tf.Tensor) -> tf.Tensor:
        shoulder, elbow, *spins = tf.unstack(state, axis=-1)
        return tf.stack([tf.cos(shoulder), tf.sin(shoulder), tf.cos(elbow), tf.sin(elbow), *spins], -1)

    def step(self, state: tf.Tensor, action: Tensors, seed: tf.Tensor) -> _Step:
        torque = tf.cast(action["action"], tf.float64) - 1
        slopes = [self._slope(state, torque)]
        for seconds in (0.1, 0.1, 0.2):
            slopes.append(self._slope(state + seconds * slopes[-1], torque))
        state += 0.2 / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        top_spin = np.array([4 * math.pi, 9 * math.pi])
        state = tf.concat([_wrap(state[:, :2]), tf.clip_by_value(state[:, 2:], -top_spin, top_spin)], -1)
        raised = -tf.cos(state[:, 0]) - tf.cos(state[:, 0] + state[:, 1]) > 1
        return state, tf.cast(raised, tf.float32) - 1, raised

    @staticmethod
    def _slope(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        shoulder, elbow, shoulder_spin, elbow_spin = tf.unstack(state, axis=-1)
        sin, cos = tf.sin(elbow), tf.cos(elbow)
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        outer_load = 0.5 * 9.8 * tf.sin(shoulder + elbow)
        inner_load = 1.5 * 9.8 * tf.sin(shoulder) + outer_load - sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin)
        elbow_drive = torque + coupling / inertia * inner_load - 0.5 * tf.square(shoulder_spin) * sin - outer_load
        elbow_rate = elbow_drive / (1.25 - tf.square(coupling) / inertia)
        return tf.stack([shoulder_spin, elbow_spin, -(coupling * elbow_rate + inner_load) / inertia, elbow_rate], -1)


class MountainCar(_Twin):
    """Moore (1990)."""

    start_bounds = ([-0.6, 0.0], [-0.4, 0.0])

    def step(self, state: tf.Tensor, action: Tensors, seed: tf.Tensor) -> _Step:
        state, arrived = self._drive(state, 0.001 * (tf.cast(action["action"], tf.float64) - 1), goal=0.5)
        return state, -tf.ones_like(arrived, tf.float32), arrived

    @staticmethod
    def _drive(state: tf.Tensor, thrust: tf.Tensor, goal: float) -> tuple[tf.Tensor, tf.Tensor]:
        position, speed = tf.unstack(state, axis=-1)
        speed = tf.clip_by_value(speed + (thrust - 0.0025 * tf.cos(3 * position)), -0.07, 0.07)
        position = tf.clip_by_value(position + speed, -1.2, 0.6)
        speed = tf.where(position <= -1.2, tf.maximum(speed, 0), speed)
        return tf.stack([position, speed], -1), (position >= goal) & (speed >= 0)


class MountainCarContinuous(MountainCar):
    def step(self, state: tf.Tensor, action: Tensors, seed: tf.Tensor) -> _Step:
        throttle = action["action"][:, 0]
        state, arrived = self._drive(state, 0.0015 * tf.cast(tf.clip_by_value(throttle, -1, 1), tf.float64), goal=0.45)
        return state, 100 * tf.cast(arrived, tf.float32) - 0.1 * tf.square(throttle), arrived
