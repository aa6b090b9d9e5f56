"""Stateless randomness. A seed is an int64 scalar, and a draw is a hash of it and of the element's place.

A seed always gives the same numbers, so give each draw in a method its own, as `fold(seed, 0)` and `fold(seed, 1)`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.tensors.kernels import cos_pi

_MULTIPLIER = 6364136223846793005  # Knuth's 64-bit LCG. The hash needs seeds that differ, not seeds that look random.
_GOLDEN_GAMMA = 0x9E3779B97F4A7C15


def fold(seed: tf.Tensor, index: int | tf.Tensor) -> tf.Tensor:
    """The seed of the `index`th use of `seed`."""
    return seed * _MULTIPLIER + tf.cast(index, tf.int64) + 1


def root(seed: int, purpose: int) -> tf.Tensor:
    return tf.constant(np.random.default_rng([seed, purpose]).integers(2**63), tf.int64)


def _mixed(values: tf.Tensor) -> tf.Tensor:
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = tf.bitwise.bitwise_xor(values, tf.bitwise.right_shift(values, shift)) * np.uint64(multiplier)
    return tf.bitwise.bitwise_xor(values, tf.bitwise.right_shift(values, 31))


def _bits(shape: Sequence[int], seed: tf.Tensor, count: int) -> tf.Tensor:
    """SplitMix64's top `count` bits (Steele et al. 2014), as int64. XLA fuses it; its Philox is slow on a CPU."""
    places = tf.reshape(tf.cast(tf.range(1, math.prod(shape) + 1, dtype=tf.int64), tf.uint64), shape)
    values = _mixed(_mixed(tf.cast(seed, tf.uint64)) + places * np.uint64(_GOLDEN_GAMMA))
    return tf.cast(tf.bitwise.right_shift(values, 64 - count), tf.int64)


def uniform(
    shape: Sequence[int], seed: tf.Tensor, low: Any = 0.0, high: Any = 1.0, dtype: tf.DType = tf.float32
) -> tf.Tensor:
    """Values of that shape, from `low` up to but without `high`."""
    unit = tf.cast(tf.cast(_bits(shape, seed, 23), tf.int32), dtype) * 2.0**-23
    low, high = tf.convert_to_tensor(low, dtype), tf.convert_to_tensor(high, dtype)
    return low + (high - low) * unit


def philox_uniform(shape: Sequence[int], seed: tf.Tensor, low: float = 0.0, high: float = 1.0) -> tf.Tensor:
    """For what users name by its seed, which must never change. XLA and eager mode draw different values."""
    key, counter = tf.bitcast(seed, tf.uint64)[None], tf.zeros([2], tf.uint64)
    unit = tf.raw_ops.StatelessRandomUniformV2(
        shape=shape, key=key, counter=counter, alg=tf.random.Algorithm.PHILOX.value
    )
    return low + (tf.constant(high, tf.float32) - low) * unit


def normal(shape: Sequence[int], seed: tf.Tensor, draw: Callable[..., tf.Tensor] = uniform) -> tf.Tensor:
    """Standard Gaussian values of that shape, by Box and Muller's transform."""
    radius, angle = tf.unstack(draw([2, *shape], seed))
    return tf.sqrt(-2 * tf.math.log(1 - radius)) * cos_pi(2 * angle)


def integers(shape: Sequence[int], seed: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Uniform int32 values below `count`."""
    return tf.cast(tf.bitwise.right_shift(_bits(shape, seed, 32) * tf.cast(count, tf.int64), 32), tf.int32)


def categorical(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A draw from softmax(logits) by the Gumbel trick. [..., N] -> int64 [...]."""
    return tf.argmax(logits - tf.math.log(-tf.math.log(uniform(logits.shape, seed, low=1e-10))), axis=-1)


def permutations(count: int, size: int, seed: tf.Tensor) -> tf.Tensor:
    """`count` shuffles of range(size), as int32 [count, size].

    Swap-or-not (Hoang, Morris and Rogaway 2012) works element by element; sorting random keys is far slower in XLA.
    """
    rounds = size.bit_length() + 8
    pivots = integers([rounds, count, 1], fold(seed, 0), size)
    multipliers = integers([rounds, count, 1], fold(seed, 1), 2**31 - 1)

    def swap(round_: tf.Tensor, position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        partner = pivots[round_] - position
        partner = tf.where(partner < 0, partner + size, partner)
        # Both of a pair toss the same coin: the top bit of a hash of the larger one.
        mixed = (tf.maximum(position, partner) + 1) * multipliers[round_]
        coin = tf.bitwise.bitwise_xor(mixed, tf.bitwise.right_shift(mixed, 15)) * 0x2C1B3C6D < 0
        return round_ + 1, tf.where(coin, partner, position)

    start = tf.tile(tf.range(size)[None], [count, 1])
    return tf.while_loop(lambda round_, _: round_ < rounds, swap, (0, start))[1]
