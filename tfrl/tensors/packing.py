"""A nested state as one matrix for each type. XLA compiles and starts a kernel for every tensor that a loop carries."""

from typing import Any

import tensorflow as tf

from tfrl.tensors.rollout import Tensors


def packed(state: Any) -> Tensors:
    """Tensors [batch, ...] -> [batch, n] under the name of each type."""
    columns: dict[str, list[tf.Tensor]] = {}
    for part in tf.nest.flatten(state):
        if size := _width(part):
            columns.setdefault(part.dtype.name, []).append(tf.reshape(part, [part.shape[0], size]))
    return {name: tf.concat(parts, 1) for name, parts in columns.items()}


def unpacked(matrices: Tensors, like: Any) -> Any:
    """The reverse of `packed`, for a state with the shapes and types of `like`."""
    parts = tf.nest.flatten(like)
    columns = {
        name: iter(tf.split(matrix, [_width(one) for one in parts if one.dtype.name == name and _width(one)], 1))
        for name, matrix in matrices.items()
    }
    restored = [
        tf.reshape(next(columns[one.dtype.name]), one.shape) if _width(one) else tf.zeros(one.shape, one.dtype)
        for one in parts
    ]
    return tf.nest.pack_sequence_as(like, restored)


def floats_of(matrices: Tensors) -> Tensors:
    """Those that can have a gradient."""
    return {name: matrix for name, matrix in matrices.items() if matrix.dtype.is_floating}


def _width(part: tf.Tensor) -> int:
    return part.shape[1:].num_elements()
