"""How options explore for a flat learner, as in DCEO (Klissarov and Machado 2023). Tensors have a row for each copy."""

import tensorflow as tf

from tfrl.policy.actions import epsilon_greedy
from tfrl.tensors import seeds


def interrupted(state: tf.Tensor, mean_duration: float, seed: tf.Tensor) -> tf.Tensor:
    """The option and its age, after a running option has had its chance to stop."""
    return tf.where(seeds.uniform([state.shape[0], 1], seed) < 1 / mean_duration, 0.0, state[:, :2])


def any_option(available: tf.Tensor, wanted: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A uniform choice of option where one is `wanted` and exists, and elsewhere the primitive slot."""
    lead = tf.where(wanted, -1.0, 1.0)[:, None] * tf.one_hot(0, available.shape[1])
    return epsilon_greedy(lead, available, 0.0, seed)
