"""For `per_row`: one network reads each row of a table, and gives that row's share of the action."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError


def count_rows(spec: EnvSpec) -> int:
    seen, actions = [leaf for _, leaf in spec.observation_leaves.values()], list(spec.action_leaves.values())
    shape = seen[0].shape[len(spec.team_shape) :]
    if len(seen) > 1 or seen[0].discrete or len(shape) != 2:
        raise InputError("per_row needs an observation that is one Box of the shape (rows, features). Or leave it out.")
    size = sum(spec.choices) or math.prod(actions[0].shape[len(spec.team_shape) :])
    if len(actions) > 1 or len(spec.choices) > 1 or size % shape[0]:
        raise InputError(
            f"per_row needs one Discrete or Box action that the observation's {shape[0]} rows can share equally, such "
            f"as Discrete({shape[0]}). Or leave it out."
        )
    return shape[0]


class Rows(NamedTuple):
    """How a network's flat inputs and outputs divide into rows."""

    count: int  # type: ignore[assignment]  # tuple.count is not needed
    widths: tuple[int, ...]  # of a row in each table that the inputs start with. Every row gets all that follows
    output_tables: int  # how many tables the outputs are, end to end. With 0, they are the mean over the rows

    def apart(self, features: tf.Tensor) -> tf.Tensor:
        """[batch, (agents,) n] -> [batch * rows, (agents,) inputs for one row]."""
        team_shape, parts, used = features.shape[1:-1], [], 0
        for width in self.widths:
            table, used = features[..., used : used + self.count * width], used + self.count * width
            parts.append(tf.reshape(table, [-1, *team_shape, self.count, width]))
        if used < features.shape[-1]:
            parts.append(tf.stack([features[..., used:]] * self.count, -2))
        rows = _swap_rows_and_agents(tf.concat(parts, -1))
        return tf.reshape(rows, [-1, *rows.shape[2:]])

    def joined(self, outputs: tf.Tensor) -> tf.Tensor:
        """[batch * rows, (agents,) outputs of one row] -> [batch, (agents,) n]."""
        rows = _swap_rows_and_agents(tf.reshape(outputs, [-1, self.count, *outputs.shape[1:]]))
        if not self.output_tables:
            return tf.reduce_mean(rows, -2)
        shape = [-1, *outputs.shape[1:-1], self.count * outputs.shape[-1] // self.output_tables]
        return tf.concat([tf.reshape(table, shape) for table in tf.split(rows, self.output_tables, -1)], -1)


def _swap_rows_and_agents(values: tf.Tensor) -> tf.Tensor:
    return tf.transpose(values, [0, 2, 1, 3]) if values.shape.rank == 4 else values
