"""Densities, entropies and noise. B is the batch, and N a number of actions or dimensions."""

import math

import tensorflow as tf

from tfrl.tensors import seeds

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


def gaussian_log_prob(
    sample: tf.Tensor, mean: tf.Tensor, log_std: tf.Tensor, counted: tf.Tensor | None = None
) -> tf.Tensor:
    """Summed over the dimensions, but for those where `counted` is 0. [B, N], [B, N], [(B,) N], [(B,) N] -> [B]."""
    return -_summed(0.5 * tf.square((sample - mean) * tf.exp(-log_std)) + log_std + _HALF_LOG_TAU, counted)


def squashed_gaussian(mean: tf.Tensor, log_std: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The tanh of a Gaussian draw, and each element's log density (Haarnoja et al. 2018, eq. 21). All [..., N]."""
    noise = seeds.normal(mean.shape, seed)
    drawn = mean + tf.exp(log_std) * noise
    log_slope = 2 * (math.log(2) - drawn - tf.nn.softplus(-2 * drawn))  # log(1 - tanh²), where that would underflow
    return tf.tanh(drawn), -(0.5 * tf.square(noise) + log_std + _HALF_LOG_TAU + log_slope)


def gaussian_entropy(log_std: tf.Tensor, counted: tf.Tensor | None = None) -> tf.Tensor:
    """Summed over the dimensions, but for those where `counted` is 0. Two [..., N] -> [...]."""
    return _summed(log_std + _HALF_LOG_TAU + 0.5, counted)


def categorical_entropy(log_probs: tf.Tensor) -> tf.Tensor:
    """[..., N] -> [...]."""
    return -tf.reduce_sum(tf.exp(log_probs) * log_probs, -1)


def ornstein_uhlenbeck(previous: tf.Tensor, theta: float, dt: float, seed: tf.Tensor) -> tf.Tensor:
    """One step of the process with unit sigma."""
    return (1 - theta * dt) * previous + math.sqrt(dt) * seeds.normal(previous.shape, seed)


def _summed(values: tf.Tensor, counted: tf.Tensor | None) -> tf.Tensor:
    return tf.reduce_sum(values if counted is None else values * counted, -1)
