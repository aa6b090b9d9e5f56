"""Stateless randomness. A seed is an int64 scalar, and draws are Philox. XLA and eager mode draw different values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_MULTIPLIER = 6364136223846793005  # Knuth's 64-bit LCG. Philox needs keys that differ, not keys that look random.


def fold(seed: tf.Tensor, index: int | tf.Tensor) -> tf.Tensor:
    """The seed of the `index`th use of `seed`."""
    return seed * _MULTIPLIER + tf.cast(index, tf.int64) + 1


def root(seed: int, purpose: int) -> tf.Tensor:
    return tf.constant(np.random.default_rng([seed, purpose]).integers(2**63), tf.int64)


def _philox(seed: tf.Tensor) -> dict[str, Any]:
    """For the raw ops, which take the key as it is. `stateless_uniform` would compile a second Philox to mix it."""
    key = tf.bitcast(seed, tf.uint64)[None]
    return {"key": key, "counter": tf.zeros([2], tf.uint64), "alg": tf.random.Algorithm.PHILOX.value}


def uniform(
    shape: Sequence[int], seed: tf.Tensor, low: Any = 0.0, high: Any = 1.0, dtype: tf.DType = tf.float32
) -> tf.Tensor:
    unit = tf.raw_ops.StatelessRandomUniformV2(shape=shape, dtype=tf.float32, **_philox(seed))
    low, high = tf.convert_to_tensor(low, dtype), tf.convert_to_tensor(high, dtype)
    return low + (high - low) * tf.cast(unit, dtype)


def normal(shape: Sequence[int], seed: tf.Tensor) -> tf.Tensor:
    """Box and Muller's transform."""
    radius, angle = tf.unstack(uniform([2, *shape], seed))
    return tf.sqrt(-2 * tf.math.log(1 - radius)) * tf.cos(2 * math.pi * angle)


def integers(shape: Sequence[int], seed: tf.Tensor, count: int | tf.Tensor) -> tf.Tensor:
    """Uniform int32 values below `count`."""
    bits = tf.raw_ops.StatelessRandomUniformFullIntV2(shape=shape, dtype=tf.uint32, **_philox(seed))
    return tf.cast(tf.bitwise.right_shift(tf.cast(bits, tf.int64) * tf.cast(count, tf.int64), 32), tf.int32)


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
