"""The most extreme inputs of a run, which give its trained ranges, and on which an export is calibrated and checked."""

import math

import numpy as np
import tensorflow as tf

from tfrl.specs.env import ALIVE, EnvSpec, byte_size
from tfrl.specs.ranges import Ranges, nothing_seen
from tfrl.specs.spaces import Arrays
from tfrl.tensors.loops import assign, join_leading, take_rows, when, where_rows
from tfrl.tensors.rollout import Tensors
from tfrl.tensors.variables import State

EXTREMES = "extremes"  # its group in checkpoints
_MOST_BYTES = 2**20  # of the rows for one end of one observation array


class InputExtremes:
    """Keeps the whole input in which each element of the observation was highest, and the one in which it was lowest.

    In a large array, such as an image, the elements along the last axes count as one.
    """

    def __init__(self, spec: EnvSpec) -> None:
        most = max(1, _MOST_BYTES // byte_size(spec.policy_inputs))
        self._spec = spec
        self._watched = {name: leaf.shape for name, (_, leaf) in spec.observation_leaves.items()}
        for name, shape in self._watched.items():
            self._watched[name] = next(shape[:n] for n in range(len(shape), -1, -1) if math.prod(shape[:n]) <= most)
        count = 2 * sum(map(math.prod, self._watched.values()))
        self._records = tf.Variable(tf.fill([count], tf.float32.min), trainable=False)  # the lowest ones are negated
        self._rows = {
            name: tf.Variable(tf.zeros([count, *info.shape], info.dtype), trainable=False)
            for name, info in spec.policy_inputs.items()
        }

    def named_variables(self) -> State:
        return {"records": self._records, "rows": self._rows}

    def update(self, inputs: Tensors) -> None:
        """`inputs` are [time, envs, ...]."""
        rows, ends = join_leading({name: inputs[name] for name in self._rows}), []
        for name, shape in self._watched.items():
            values = tf.reshape(rows[name], [rows[name].shape[0], math.prod(shape), -1])
            own = [tf.cast(tf.reduce_max(values, -1), tf.float32), -tf.cast(tf.reduce_min(values, -1), tf.float32)]
            if ALIVE in inputs and shape:  # an absent member shows zeros, which are no readings
                is_present = tf.repeat(join_leading(inputs[ALIVE]) > 0, math.prod(shape[1:]), -1)
                own = [tf.where(is_present, end, tf.float32.min) for end in own]
            ends += own
        reached = tf.concat(ends, -1)
        furthest = tf.reduce_max(reached, 0)
        is_record = furthest > self._records

        def keep() -> None:
            assign(self._rows, where_rows(is_record, take_rows(rows, tf.argmax(reached, 0)), self._rows))
            self._records.assign(tf.where(is_record, furthest, self._records))

        when(tf.reduce_any(is_record), keep)

    def arrays(self) -> Arrays | None:
        """The rows, or None for a run that has recorded none."""
        is_filled = self._records.numpy() > np.finfo(np.float32).min
        return {name: rows.numpy()[is_filled] for name, rows in self._rows.items()} if is_filled.any() else None

    def ranges(self) -> Ranges:
        seen, records = nothing_seen(self._spec), self._records.numpy()
        records = np.where(records > np.finfo(np.float32).min, records, -np.inf)
        for name, shape in self._watched.items():
            own, records = np.split(records, [2 * math.prod(shape)])
            if name in seen:
                highest, negated_lowest = own.reshape(2, *shape, *[1] * (seen[name].ndim - 1 - len(shape)))
                seen[name][0], seen[name][1] = -negated_lowest, highest
        return seen
