"""Loops that stay inside the graph."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def scan(
    step: Callable[[Any, tf.Tensor], tuple[Any, Any]],
    carry: Any,
    length: int,
    *,
    stop: tf.Tensor | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, output = step(carry, index)` and returns the last carry with the outputs, stacked to `length`.

    With `stop`, which may vary without recompiling, only that many steps run and the later outputs are zeros.
    """
    if length == 1 and stop is None:  # XLA would keep the loop, and its copies of the carry
        carry, output = step(carry, tf.constant(0))
        return carry, tf.nest.map_structure(lambda part: tf.expand_dims(part, 0), output)
    # Tracing `step` as a function reveals its outputs, which the loop must allocate, without tracing it twice.
    traced = tf.function(step, autograph=False).get_concrete_function(carry, tf.TensorSpec([], tf.int32))
    structure = traced.structured_outputs[1]
    arrays = [tf.TensorArray(part.dtype, length, element_shape=part.shape) for part in tf.nest.flatten(structure)]

    def body(count: tf.Tensor, carry: Any, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, Any, list[tf.TensorArray]]:
        index = length - 1 - count if reverse else count
        carry, output = traced(carry, index)
        parts = tf.nest.flatten(output)
        return count + 1, carry, [array.write(index, part) for array, part in zip(arrays, parts, strict=True)]

    end = length if stop is None else stop
    _, carry, arrays = tf.while_loop(lambda count, *_: count < end, body, (0, carry, arrays), maximum_iterations=length)
    return carry, tf.nest.pack_sequence_as(structure, [array.stack() for array in arrays])


def when(condition: tf.Tensor, act: Callable[[], None]) -> None:
    """Calls `act`, which may assign variables, only if `condition` holds."""

    def step(carry: tuple[()], index: tf.Tensor) -> tuple[tuple[()], tuple[()]]:
        act()
        return (), ()

    scan(step, (), 1, stop=tf.cast(condition, tf.int32))


def join_leading(values: Any) -> Any:
    """Joins the first two axes of nested tensors, such as a rollout's time and environments."""
    return tf.nest.map_structure(
        lambda part: tf.reshape(part, [part.shape[0] * part.shape[1], *part.shape[2:]]), values
    )


def assign(variables: Any, values: Any) -> None:
    tf.nest.map_structure(lambda variable, value: variable.assign(value), variables, values)


def take_rows(values: Any, rows: tf.Tensor) -> Any:
    return tf.nest.map_structure(lambda part: tf.gather(part, rows), values)


def where_rows(condition: tf.Tensor, chosen: Any, otherwise: Any) -> Any:
    """`tf.where` over nested tensors, with `condition` on their leading axes."""

    def select(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        extra_axes = left.shape.rank - condition.shape.rank
        return tf.where(condition[(..., *[None] * extra_axes)] if extra_axes else condition, left, right)

    return tf.nest.map_structure(select, chosen, otherwise)
