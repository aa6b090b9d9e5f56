"""Keras networks whose first weights depend only on the generator that they are given."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from tfrl.capacity import check_memory
from tfrl.kernels import is_thin, product, thin_layer, two_layers
from tfrl.lookups import lookups_pay, scalar_head
from tfrl.vision import Convolutions, Vision


def _check_size(copies: int, sizes: Sequence[int]) -> None:
    weights = copies * sum((fan_in + 1) * fan_out for fan_in, fan_out in itertools.pairwise(sizes))
    # Each float32 weight also has a gradient, two of Adam's moments, and perhaps a target.
    check_memory(5 * 4 * weights, f"A network with layers of {list(sizes)}", "Make hidden smaller.")


class _Dense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return self.activation(tf.nn.bias_add(product(inputs, self.kernel), self.bias))


def _orthogonal(rng: np.random.Generator, gain: float) -> keras.Initializer:
    return keras.initializers.Orthogonal(gain, seed=int(rng.integers(2**31)))


def mlp(
    sizes: Sequence[int], activation: str, rng: np.random.Generator, vision: Vision | None, output_gain: float = 1
) -> keras.Model:
    inputs, *hidden, outputs = sizes
    eyes = [Convolutions((), inputs, vision, rng)] if vision else []
    _check_size(1, [eyes[0].size if eyes else inputs, *hidden, outputs])
    layers = [_Dense(width, activation, kernel_initializer=_orthogonal(rng, math.sqrt(2))) for width in hidden]
    last = _Dense(outputs, kernel_initializer=_orthogonal(rng, output_gain))
    return keras.Sequential([keras.Input([inputs]), *eyes, *layers, last])


class StackedMLP(keras.Model):
    """One MLP for each member of a team, run as batched matrix products. With an empty `team_shape`, a plain MLP.

    Weights start within 1/sqrt(fan-in) of zero, or within `last_bound` in the last layer. `fused` rearranges the
    first layers if they have few inputs, and the last if they have one output. That pays where an update makes many
    passes, as DDPG's does.
    """

    def __init__(
        self,
        team_shape: tuple[int, ...],
        sizes: Sequence[int],
        activation: str,
        rng: np.random.Generator | None = None,
        last_bound: float | None = None,
        vision: Vision | None = None,
        fused: bool = False,
    ) -> None:
        super().__init__()
        self.team_shape, self.activation, self._fused = team_shape, activation, fused
        self._alike = partial(StackedMLP, sizes=tuple(sizes), activation=activation, vision=vision, fused=fused)
        self.eyes = Convolutions(team_shape, sizes[0], vision, rng) if vision else None
        sizes = [self.eyes.size if self.eyes else sizes[0], *sizes[1:]]
        _check_size(math.prod(team_shape), sizes)
        self.kernels: list[keras.Variable] = []
        self.biases: list[keras.Variable] = []
        for depth, (fan_in, fan_out) in enumerate(itertools.pairwise(sizes), 2):
            bound = last_bound if last_bound and depth == len(sizes) else fan_in**-0.5
            bias_shape = (*team_shape, 1, fan_out) if team_shape else (fan_out,)
            for group, shape in ((self.kernels, (*team_shape, fan_in, fan_out)), (self.biases, bias_shape)):
                start = rng.uniform(-bound, bound, shape) if rng else 0
                group.append(self.add_weight(shape=shape, initializer=keras.initializers.Constant(start)))
        self.built = True

    def call(self, inputs: tf.Tensor, more_inputs: tf.Tensor | None = None) -> tf.Tensor:
        """[batch, (agents,) n] -> [batch, (agents,) outputs]. The two inputs act as if joined."""
        values = self._swap_axes(self.eyes(inputs) if self.eyes else inputs)
        activate = keras.activations.get(self.activation)
        end = len(self.kernels) - 2 * self._has_scalar_head(values.shape[-2] or 0)
        values, done = self._first_layers(values, more_inputs, end)
        for kernel, bias in zip(self.kernels[done:end], self.biases[done:end], strict=True):
            values = product(activate(values), kernel) + bias
        if head := [*itertools.chain(*zip(self.kernels[end:], self.biases[end:], strict=True))]:
            values = scalar_head(activate(values), *map(tf.convert_to_tensor, head))
        return self._swap_axes(values)

    def clone(self) -> "StackedMLP":
        copy = self._alike(self.team_shape)
        copy.set_weights(self.get_weights())
        return copy

    def member(self, index: int) -> "StackedMLP":
        """A copy of one member's network, as a team of one."""
        copy = self._alike((1,))
        copy.set_weights([weight[index : index + 1] for weight in self.get_weights()])
        return copy

    def _first_layers(self, values: tf.Tensor, more_inputs: tf.Tensor | None, most: int) -> tuple[tf.Tensor, int]:
        """The output of the first layer, or of two that are faster together, before its activation; and how many."""
        kernel, bias = self.kernels[0], self.biases[0]
        if more_inputs is not None:  # kept apart, so that its gradient does not cost one for the first input
            width = values.shape[-1]
            more = product(self._swap_axes(more_inputs), kernel[..., width:, :], self._fused)
            return product(values, kernel[..., :width, :], self._fused) + more + bias, 1
        if not (self._fused and len(self.kernels) > 1 and is_thin(values)):
            return product(values, kernel) + bias, 1
        if most == 1:
            return thin_layer(values, kernel, bias), 1
        return two_layers(values, self.kernels[:2], self.biases[:2], keras.activations.get(self.activation)), 2

    def _has_scalar_head(self, batch: int) -> bool:
        if not self._fused or self.team_shape or self.activation != "relu" or len(self.kernels) < 3:
            return False
        return self.kernels[-1].shape[-1] == 1 and lookups_pay(batch, *self.kernels[-2].shape)

    def _swap_axes(self, values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(values, [1, 0, 2]) if self.team_shape else values


def move_towards(target: keras.Layer, source: keras.Layer, rate: tf.Tensor | float) -> None:
    """Polyak averaging. A rate of 1 copies exactly, and 0 changes nothing."""
    for old, new in zip(weights_of(target), weights_of(source), strict=True):
        old.assign((1 - rate) * old + rate * new)


def weights_of(*models: keras.Layer) -> list[tf.Variable]:
    """The TensorFlow variables behind Keras 3 weights, which `tf.Module` and `tf.train` do not see."""
    return [weight.value for model in models for weight in model.weights]
