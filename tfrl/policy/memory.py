"""A policy's `state` as named parts."""

import itertools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfrl.tensors.rollout import Tensors


def split_state(state: tf.Tensor, layout: Mapping[str, int]) -> Tensors:
    if len(layout) == 1:
        return dict.fromkeys(layout, state)
    ends = itertools.accumulate(layout.values())
    return {name: state[..., end - width : end] for (name, width), end in zip(layout.items(), ends, strict=True)}


def join_state(memory: Tensors, layout: Mapping[str, int]) -> tf.Tensor:
    return tf.concat([memory[name] for name in layout], -1)


def with_valid_flag(values: tf.Tensor) -> tf.Tensor:
    """The values and then a 1, which tells them from the zeros that start an episode."""
    return tf.pad(values, [[0, 0]] * (values.shape.rank - 1) + [[0, 1]], constant_values=1.0)


def remembered(part: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
    """What `with_valid_flag` stored, or `otherwise` at the start of an episode."""
    return tf.where(part[..., -1:] > 0, part[..., :-1], otherwise)


def is_plausible(part: tf.Tensor, largest: float | np.ndarray) -> tf.Tensor:
    """False for what lies far beyond the `largest` size that a part can reach, as in memory that was never cleared."""
    return tf.abs(part) < 10 * largest
