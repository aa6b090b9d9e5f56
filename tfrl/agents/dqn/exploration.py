"""εz-greedy (Dabney et al. 2021): random actions that are repeated."""

import numpy as np
import tensorflow as tf

from tfrl.learning.losses import take
from tfrl.policy.actions import epsilon_greedy
from tfrl.tensors import seeds

STATE_SIZE = 2  # the latest action, and how many more times it is to be repeated
_WEIGHTS = np.arange(1, 10_001) ** -2.0
_CHANCE_OF_AT_MOST = np.float32(np.cumsum(_WEIGHTS) / _WEIGHTS.sum())  # for each duration, from 1 up


def ez_greedy(
    values: tf.Tensor, legal: tf.Tensor | None, epsilon: tf.Tensor | float, state: tf.Tensor, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The int64 actions [...] and the next state, from values [..., N]. A repetition ends if its action is illegal."""
    latest, left = tf.cast(state[..., 0], tf.int64), state[..., 1]
    repeats = left > 0
    if legal is not None:
        repeats &= take(tf.broadcast_to(tf.cast(legal, tf.float32), values.shape), latest) > 0
    coin, lot = tf.unstack(seeds.uniform([2, *left.shape], seeds.fold(seed, 0)))
    explores = coin < epsilon
    fresh = epsilon_greedy(values, legal, tf.cast(explores, tf.float32)[..., None], seeds.fold(seed, 1))
    further = tf.reduce_sum(tf.cast(lot[..., None] >= _CHANCE_OF_AT_MOST, tf.float32), -1)
    action, left = tf.where(repeats, latest, fresh), tf.where(repeats, left - 1, tf.where(explores, further, 0.0))
    return action, tf.stack([tf.cast(action, tf.float32), left], -1)
