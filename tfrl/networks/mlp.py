"""Keras networks whose first weights depend only on the generator that they are given."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from tfrl.networks.vision import Convolutions, Vision
from tfrl.support.limits import check_memory
from tfrl.tensors.kernels import product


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
    image_encoder = [Convolutions((), inputs, vision, rng)] if vision else []
    _check_size(1, [image_encoder[0].size if image_encoder else inputs, *hidden, outputs])
    layers = [_Dense(width, activation, kernel_initializer=_orthogonal(rng, math.sqrt(2))) for width in hidden]
    last = _Dense(outputs, kernel_initializer=_orthogonal(rng, output_gain))
    return keras.Sequential([keras.Input([inputs]), *image_encoder, *layers, last])


class StackedMLP(keras.Model):
    """One MLP for each member of a team, run as batched matrix products. With an empty `team_shape`, a plain MLP.

    Weights start within 1/sqrt(fan-in) of zero, or within `last_bound` in the last layer.
    """

    def __init__(
        self,
        team_shape: tuple[int, ...],
        sizes: Sequence[int],
        activation: str,
        rng: np.random.Generator | None = None,
        last_bound: float | None = None,
        vision: Vision | None = None,
    ) -> None:
        super().__init__()
        self.team_shape, self.activation = team_shape, activation
        self._alike = partial(StackedMLP, sizes=tuple(sizes), activation=activation, vision=vision)
        self.image_encoder = Convolutions(team_shape, sizes[0], vision, rng) if vision else None
        sizes = [self.image_encoder.size if self.image_encoder else sizes[0], *sizes[1:]]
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

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """[batch, (agents,) n] -> [batch, (agents,) outputs]."""
        values = self._swap_axes(self.image_encoder(inputs) if self.image_encoder else inputs)
        activate = keras.activations.get(self.activation)
        for depth, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            values = product(activate(values) if depth else values, kernel) + bias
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

    def _swap_axes(self, values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(values, [1, 0, 2]) if self.team_shape else values


def move_towards(target: keras.Layer, source: keras.Layer, rate: tf.Tensor | float) -> None:
    """Polyak averaging. A rate of 1 copies exactly, and 0 changes nothing."""
    for old, new in zip(weights_of(target), weights_of(source), strict=True):
        old.assign((1 - rate) * old + rate * new)


def weights_of(*models: keras.Layer) -> list[tf.Variable]:
    """The TensorFlow variables behind Keras 3 weights, which `tf.Module` and `tf.train` do not see."""
    return [weight.value for model in models for weight in model.weights]
