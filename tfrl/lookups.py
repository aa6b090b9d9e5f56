"""Gradients of a ReLU network with one output, by table lookups in place of matrix products.

Below a single output, the gradient of a ReLU layer is a matrix of zeros and ones, scaled by row and by column. To
multiply by such a matrix is to add up chosen rows. With all 16 sums of every four rows in a table, one addition does
the work of four multiplications: the method of Arlazarov, Dinic, Kronrod and Faradzev (1970). Only rounding differs.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.capacity import widest_vectors
from tfrl.kernels import is_compiling_for_cpu, pinned, transposed

_GROUP = 4
_SUBSETS = (np.arange(2**_GROUP)[:, None] >> np.arange(_GROUP) & 1).astype(np.float32)
_LOOKUPS_PER_PASS = 8  # few enough for their addresses to fit in the 16 general registers
_SIZES = range(64, 256 + 1, _GROUP)  # larger tables leave the cache
_LEAST_MULTIPLICATIONS = 2**20  # below this, a short run would not repay the second of compiling


def lookups_pay(batch: int, inputs: int, width: int) -> bool:
    """For the last hidden layer. Lookups were timed only with AVX2, and wider vectors may favour the products."""
    if not all(size in _SIZES for size in (batch, inputs, width)) or batch * inputs * width < _LEAST_MULTIPLICATIONS:
        return False
    return is_compiling_for_cpu() and widest_vectors() == 256


@tf.custom_gradient
def scalar_head(
    inputs: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, last_kernel: tf.Tensor, last_bias: tf.Tensor
) -> tuple[tf.Tensor, Any]:
    """Dense, ReLU, and dense to one output."""
    hidden = tf.nn.relu(inputs @ kernel + bias)

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        active, scales = hidden > 0, tf.transpose(last_kernel)
        return (
            upstream * _chosen_sums(active, 1, transposed(pinned(kernel * scales))),
            scales * transposed(_chosen_sums(active, 0, pinned(upstream * inputs))),
            tf.reduce_sum(tf.where(active, upstream * scales, 0.0), 0),
            tf.transpose(tf.transpose(upstream) @ hidden),
            tf.reduce_sum(upstream, 0),
        )

    return hidden @ last_kernel + last_bias, gradients


def _chosen_sums(chosen: tf.Tensor, axis: int, rows: tf.Tensor) -> tf.Tensor:
    """The product of a boolean matrix, along its `axis`, with `rows`."""
    count, width = rows.shape
    groups = count // _GROUP  # a group has one row of each quarter, so that all slices are contiguous
    quarters = tf.unstack(tf.reshape(rows, [_GROUP, groups, 1, width]))
    table = tf.add_n([bits[:, None] * quarter for bits, quarter in zip(_SUBSETS.T, quarters, strict=True)])
    table = pinned(tf.reshape(table, [-1, width]))
    subset = tf.add_n([tf.where(part, 2**bit, 0) for bit, part in enumerate(tf.split(chosen, _GROUP, axis))])
    starts = np.expand_dims(len(_SUBSETS) * np.arange(groups, dtype=np.int32), 1 - axis)
    entries = tf.unstack(pinned(starts + subset), axis=axis)
    total: list[tf.Tensor] = []
    for first in range(0, groups, _LOOKUPS_PER_PASS):
        found = [tf.gather(table, entry) for entry in entries[first : first + _LOOKUPS_PER_PASS]]
        total = [pinned(tf.add_n(total + found))]
    return total[0]
