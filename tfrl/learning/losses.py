"""Losses and targets as pure functions. T is time, B the batch, N a number of actions."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf


def generalized_advantage(
    reward: tf.Tensor,
    value: tf.Tensor,
    next_value: tf.Tensor,
    terminated: tf.Tensor,
    last: tf.Tensor,
    gamma: float,
    lambda_: float,
) -> tf.Tensor:
    """GAE (Schulman et al. 2016, eq. 16); with `lambda_` 1, the bootstrapped return less the value. All [T, B]."""
    error = reward + gamma * tf.where(terminated, 0.0, next_value) - value
    decay = tf.where(last, 0.0, gamma * lambda_)
    return tf.scan(lambda later, step: step[0] + step[1] * later, (error, decay), tf.zeros_like(error[0]), reverse=True)


def lambda_return(
    reward: tf.Tensor, next_value: tf.Tensor, terminated: tf.Tensor, last: tf.Tensor, gamma: float, lambda_: float
) -> tf.Tensor:
    """TD(λ)'s target. Nothing that comes after a `last` step reaches it or the steps before. All [T, B]."""

    def earlier(later: tf.Tensor, step: tuple[tf.Tensor, ...]) -> tf.Tensor:
        reward, next_value, terminated, last = step
        future = tf.where(last, next_value, (1 - lambda_) * next_value + lambda_ * later)
        return reward + gamma * tf.where(terminated, 0.0, future)

    steps = reward, next_value, terminated, last
    return tf.stop_gradient(tf.scan(earlier, steps, tf.zeros_like(reward[0]), reverse=True))


def n_step_return(
    rewards: Sequence[tf.Tensor], terminated: Sequence[tf.Tensor], follows: Sequence[tf.Tensor], gamma: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Sums the discounted rewards of up to n steps, and stops at an ending or where the next step is not there.

    `rewards` and `terminated` list n steps. `follows` says of each but the first whether it belongs to the episode of
    the one before. Returns the sum, the discount of the value after it, and the index of the last step in it. All [B].
    """
    total, ended = rewards[0], terminated[0]
    going, last_step = ~ended, tf.zeros(ended.shape, tf.int32)
    for later in range(1, len(rewards)):
        going &= follows[later - 1]
        total += tf.where(going, gamma**later * rewards[later], 0.0)
        last_step += tf.cast(going, tf.int32)
        ended |= going & terminated[later]
        going &= ~ended
    discounts = np.float32(gamma) ** np.arange(1, len(rewards) + 1, dtype=np.float32)
    return total, tf.where(ended, 0.0, tf.gather(discounts, last_step)), last_step


def standardize(values: tf.Tensor, weight: tf.Tensor | None = None) -> tf.Tensor:
    """[B] -> [B]."""
    centred = values - batch_mean(values, weight)
    return centred / (tf.sqrt(batch_mean(tf.square(centred), weight)) + 1e-8)


def take(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Each row's value at its index; unlike a gather, its gradient needs no scatter. [..., N], [...] -> [...]."""
    chosen = tf.equal(index[..., None], tf.range(values.shape[-1], dtype=index.dtype))
    return tf.reduce_sum(tf.where(chosen, values, 0.0), -1)


def one_hot(index: tf.Tensor, count: int) -> tf.Tensor:
    """In operations that every export format has. [...] -> [..., count]."""
    return tf.cast(tf.equal(index[..., None], tf.range(count, dtype=index.dtype)), tf.float32)


def double_q_value(chooser: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """One network's value for the action that another likes best (van Hasselt et al. 2016). Two [..., N] -> [...]."""
    return take(values, tf.argmax(chooser, axis=-1))


def td_error(value: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor, next_value: tf.Tensor) -> tf.Tensor:
    """Only `value` gets a gradient. All of one shape."""
    return tf.stop_gradient(reward + discount * next_value) - value


def batch_mean(values: tf.Tensor, weight: tf.Tensor | None) -> tf.Tensor:
    """The weighted mean over the batch, for each agent on its own. Two [B, (agents)] -> [(agents)]."""
    if weight is None:
        return tf.reduce_mean(values, 0)
    return tf.reduce_sum(values * weight, 0) / tf.maximum(tf.reduce_sum(weight, 0), 1)
