"""Optimisers whose learning rate is an argument of each step, and whose slots are named after the weights."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfrl.tensors.variables import Segment, State, Variable, named_variables

_MOMENTUM_DECAY, _VELOCITY_DECAY = 0.9, 0.999


class Optimizer:
    """Is made for the trainable variables in some layers or other state."""

    def __init__(self, weights: Any, max_grad_norm: float | None = None) -> None:
        named = {name: weight for name, weight in named_variables(weights).items() if weight.trainable}
        self._names, self.optimized, self._max_grad_norm = tuple(named), list(named.values()), max_grad_norm

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        gradients = tape.gradient(loss, self.optimized, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _clipped(self, gradients: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        """To a joint norm of at most `max_grad_norm`."""
        return gradients if self._max_grad_norm is None else tf.clip_by_global_norm(gradients, self._max_grad_norm)[0]

    def _subtract(self, changes: Iterable[tf.Tensor]) -> None:
        for weight, change in zip(self.optimized, changes, strict=True):
            moved = tf.convert_to_tensor(weight) - change
            weight.assign(weight.constraint(moved) if weight.constraint else moved)

    def _by_name(self, slots: Iterable[Any]) -> State:
        return dict(zip(self._names, slots, strict=True))


class Adam(Optimizer):
    """Kingma and Ba (2015), algorithm 1, after clipping.

    It treats all the weights as one vector, since on a small network XLA spends longer starting kernels than in them.
    """

    def __init__(self, weights: Any, max_grad_norm: float | None = None) -> None:
        super().__init__(weights, max_grad_norm)
        self._sizes = [math.prod(weight.shape) for weight in self.optimized]
        self._steps = _zeros(self._count_shape(), tf.int64)
        self._momentums, self._velocities = ([_zeros(shape) for shape in self._slot_shapes()] for _ in range(2))

    def named_variables(self) -> State:
        momentum, velocity = (self._by_name(self._of_each_weight(one)) for one in (self._momentums, self._velocities))
        return {"steps": self._steps, "momentum": momentum, "velocity": velocity}

    def reset(self) -> None:
        for variable in (self._steps, *self._momentums, *self._velocities):
            variable.assign(tf.zeros_like(variable))

    def step(
        self,
        gradients: Sequence[tf.Tensor],
        learning_rate: tf.Tensor | float,
        epsilon: tf.Tensor | float = 1e-8,
        active: tf.Tensor | None = None,
    ) -> None:
        assert active is None, "only StaggeredAdam can leave members out"
        vector = tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients], 0)
        (change,) = self._changes(self._clipped([vector]), learning_rate, epsilon)
        parts = zip(tf.split(change, self._sizes), self.optimized, strict=True)
        self._subtract(tf.reshape(part, weight.shape) for part, weight in parts)

    def _changes(
        self, gradients: Sequence[tf.Tensor], learning_rate: Any, epsilon: Any, active: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """Also updates the slots, each of which is shaped like one of the `gradients`."""

        def if_active(values: tf.Tensor) -> tf.Tensor:
            return values if active is None else tf.where(active, values, tf.zeros_like(values))

        steps = self._steps.assign_add(if_active(tf.ones_like(self._steps)))
        count = tf.cast(tf.maximum(steps, 1), tf.float32)
        correction = tf.sqrt(1 - _VELOCITY_DECAY**count)
        rate = if_active(learning_rate * correction / (1 - _MOMENTUM_DECAY**count))
        changes = []
        for gradient, momentum, velocity in zip(gradients, self._momentums, self._velocities, strict=True):
            mean = momentum.assign_add(if_active((1 - _MOMENTUM_DECAY) * (gradient - momentum)))
            mean_square = velocity.assign_add(if_active((1 - _VELOCITY_DECAY) * (tf.square(gradient) - velocity)))
            changes.append(rate * mean / (tf.sqrt(mean_square) + epsilon * correction))
        return changes

    def _count_shape(self) -> Sequence[int]:
        return ()

    def _slot_shapes(self) -> Sequence[Sequence[int]]:
        return [[sum(self._sizes)]]

    def _of_each_weight(self, slots: Sequence[tf.Variable]) -> Sequence[Variable | Segment]:
        starts = itertools.accumulate(self._sizes[:-1], initial=0)
        return [Segment(slots[0], start, tuple(one.shape)) for start, one in zip(starts, self.optimized, strict=True)]


class StackedAdam(Adam):
    """For weights that start with an axis of members, each of whose gradient norms is clipped on its own.

    `unstacked` lists, for each member, any weights that it has alone and that lack the axis.
    """

    def __init__(
        self, weights: Any, max_grad_norm: float | None = None, unstacked: Sequence[Sequence[Variable]] = ()
    ) -> None:
        super().__init__(weights, max_grad_norm)
        owners = {id(weight): member for member, own in enumerate(unstacked) for weight in own}
        self._owners = tuple(owners.get(id(weight)) for weight in self.optimized)
        self._members = len(unstacked) or self.optimized[0].shape[0]

    def step(
        self,
        gradients: Sequence[tf.Tensor],
        learning_rate: tf.Tensor | float,
        epsilon: tf.Tensor | float = 1e-8,
        active: tf.Tensor | None = None,
    ) -> None:
        """Only the members that are `active` move; by default, all."""
        active = None if active is None else active[:, None, None]
        self._subtract(self._changes(self._clipped(gradients), learning_rate, epsilon, active))

    def _clipped(self, gradients: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
        if (limit := self._max_grad_norm) is None:
            return gradients
        owned = list(zip(gradients, self._owners, strict=True))
        norm = tf.sqrt(tf.add_n([self._squares_by_member(gradient, owner) for gradient, owner in owned]))
        shrink = limit / tf.maximum(norm, limit)
        return [gradient * (shrink[:, None, None] if owner is None else shrink[owner]) for gradient, owner in owned]

    def _squares_by_member(self, gradient: tf.Tensor, owner: int | None) -> tf.Tensor:
        if owner is None:
            return tf.reduce_sum(tf.square(gradient), [1, 2])
        return tf.where(tf.range(self._members) == owner, tf.reduce_sum(tf.square(gradient)), 0.0)

    def _slot_shapes(self) -> Sequence[Sequence[int]]:
        return [weight.shape for weight in self.optimized]

    def _of_each_weight(self, slots: Sequence[tf.Variable]) -> Sequence[Variable | Segment]:
        return slots


class StaggeredAdam(StackedAdam):
    """For members that begin learning at different times. With a shared count, a late one would step far too far."""

    def _count_shape(self) -> Sequence[int]:
        return self.optimized[0].shape[0], 1, 1


class RMSprop(Optimizer):
    """With a decay of 0.99, after clipping. `epsilon` is added under the square root."""

    def __init__(self, weights: Any, max_grad_norm: float | None = None, epsilon: float = 1e-10) -> None:
        super().__init__(weights, max_grad_norm)
        self._epsilon, self._velocities = epsilon, [_zeros(weight.shape) for weight in self.optimized]

    def named_variables(self) -> State:
        return {"velocity": self._by_name(self._velocities)}

    def step(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor | float) -> None:
        changes = []
        for gradient, velocity in zip(self._clipped(gradients), self._velocities, strict=True):
            mean_square = velocity.assign_add(0.01 * (tf.square(gradient) - velocity))
            changes.append(learning_rate * gradient / tf.sqrt(mean_square + self._epsilon))
        self._subtract(changes)


def _zeros(shape: Sequence[int], dtype: tf.DType = tf.float32) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, dtype), trainable=False)
