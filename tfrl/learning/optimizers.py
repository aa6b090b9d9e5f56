"""Keras's optimisers, with the learning rate as an argument of each step and names for their slots."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.tensors.variables import State, Variable, named_variables


class _ForWeights(keras.Optimizer):
    """Is built for the trainable variables in some layers or other state, and names its slots after them."""

    def _build_for(self, state: Any) -> None:
        named = {name: weight for name, weight in named_variables(state).items() if weight.trainable}
        self._names = tuple(named)
        self.build(list(named.values()))

    @property
    def optimized(self) -> list[Variable]:
        return list(self._trainable_variables)

    def gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        gradients = tape.gradient(loss, self.optimized, unconnected_gradients="zero")
        return [tf.convert_to_tensor(gradient) for gradient in gradients]

    def _by_name(self, slots: Sequence[Variable]) -> State:
        return dict(zip(self._names, slots, strict=True))


class Adam(_ForWeights, keras.optimizers.Adam):
    """Kingma and Ba (2015), algorithm 1, after clipping the gradients' joint norm."""

    def __init__(self, weights: Any, max_grad_norm: float | None = None) -> None:
        super().__init__(global_clipnorm=max_grad_norm)
        self._build_for(weights)

    def named_variables(self) -> State:
        slots = {"momentum": self._by_name(self._momentums), "velocity": self._by_name(self._velocities)}
        return {"steps": self._steps, **slots}

    def step(
        self,
        gradients: Sequence[tf.Tensor],
        learning_rate: tf.Tensor | float,
        epsilon: tf.Tensor | float = 1e-8,
        active: tf.Tensor | None = None,
    ) -> None:
        assert active is None, "only StaggeredAdam can leave members out"
        # Keras adds its epsilon before the second moment's bias is corrected, and the paper adds it after.
        count = tf.cast(self.iterations + 1, tf.float32)
        self.learning_rate, self.epsilon = learning_rate, epsilon * tf.sqrt(1 - self.beta_2**count)
        self.apply(gradients)

    @property
    def _steps(self) -> Variable:
        return self.iterations


class StackedAdam(Adam):
    """For weights that start with an axis of members, each of whose gradient norms is clipped on its own.

    `unstacked` lists, for each member, any weights that it has alone and that lack the axis.
    """

    def __init__(
        self, weights: Any, max_grad_norm: float | None = None, unstacked: Sequence[Sequence[Variable]] = ()
    ) -> None:
        super().__init__(weights)
        owners = {id(weight): member for member, own in enumerate(unstacked) for weight in own}
        self._owners = tuple(owners.get(id(weight)) for weight in self.optimized)
        self._members = len(unstacked) or self.optimized[0].shape[0]
        self._max_grad_norm = max_grad_norm

    def apply(self, grads: Sequence[tf.Tensor], trainable_variables: Any = None) -> None:
        if (limit := self._max_grad_norm) is not None:
            owned = list(zip(grads, self._owners, strict=True))
            norm = tf.sqrt(tf.add_n([self._squares_by_member(gradient, owner) for gradient, owner in owned]))
            shrink = limit / tf.maximum(norm, limit)
            grads = [
                gradient * (shrink[:, None, None] if owner is None else shrink[owner]) for gradient, owner in owned
            ]
        super().apply(grads, trainable_variables)

    def _squares_by_member(self, gradient: tf.Tensor, owner: int | None) -> tf.Tensor:
        if owner is None:
            return tf.reduce_sum(tf.square(gradient), [1, 2])
        return tf.where(tf.range(self._members) == owner, tf.reduce_sum(tf.square(gradient)), 0.0)


class StaggeredAdam(StackedAdam):
    """For members that begin learning at different times. With a shared count, a late one would step far too far."""

    def build(self, var_list: Sequence[Variable]) -> None:
        super().build(var_list)
        self._counts = self.add_variable((var_list[0].shape[0], 1, 1), dtype="int64", name="counts")

    def step(
        self,
        gradients: Sequence[tf.Tensor],
        learning_rate: tf.Tensor | float,
        epsilon: tf.Tensor | float = 1e-8,
        active: tf.Tensor | None = None,
    ) -> None:
        """Only the members that are `active` move; by default, all."""
        self._active = tf.ones(self._counts.shape, tf.bool) if active is None else active[:, None, None]
        self._counts.assign_add(tf.cast(self._active, tf.int64))
        self.learning_rate, self.epsilon = learning_rate, epsilon
        self.apply(gradients)

    def update_step(self, gradient: tf.Tensor, variable: Variable, learning_rate: tf.Tensor) -> None:
        index, count = self._get_variable_index(variable), tf.cast(tf.maximum(self._counts.value, 1), tf.float32)
        momentum, velocity = self._momentums[index].value, self._velocities[index].value
        momentum.assign_add(tf.where(self._active, (1 - self.beta_1) * (gradient - momentum), 0.0))
        velocity.assign_add(tf.where(self._active, (1 - self.beta_2) * (tf.square(gradient) - velocity), 0.0))
        correction = tf.sqrt(1 - self.beta_2**count)
        rate = tf.where(self._active, learning_rate, 0.0) * correction / (1 - self.beta_1**count)
        self.assign_sub(variable, rate * momentum / (tf.sqrt(velocity) + self.epsilon * correction))

    @property
    def _steps(self) -> Variable:
        return self._counts


class RMSprop(_ForWeights, keras.optimizers.RMSprop):
    """With a decay of 0.99, after clipping the gradients' joint norm. `epsilon` is added under the square root."""

    def __init__(self, weights: Any, max_grad_norm: float | None = None, epsilon: float = 1e-10) -> None:
        super().__init__(rho=0.99, epsilon=epsilon, global_clipnorm=max_grad_norm)
        self._build_for(weights)

    def named_variables(self) -> State:
        return {"velocity": self._by_name(self._velocities)}

    def step(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor | float) -> None:
        self.learning_rate = learning_rate
        self.apply(gradients)
