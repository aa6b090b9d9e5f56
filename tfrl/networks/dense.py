"""The network that every agent uses: perhaps a trunk, then dense layers. A team's members are stacked in each."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer, member_of
from tfrl.networks.rows import Rows
from tfrl.networks.user import UserTrunk
from tfrl.support.limits import check_memory
from tfrl.tensors.kernels import product


class StackedDense(Layer):
    """A dense layer for each member, as one batched product. With an empty `team_shape`, a plain dense layer."""

    def __init__(self, team_shape: tuple[int, ...], inputs: int, units: int, name: str) -> None:
        super().__init__(name)
        self.output_shape = (*team_shape, None, units)
        self.kernel = self.add_weight((*team_shape, inputs, units), "zeros", name="kernel")
        self.bias = self.add_weight((*team_shape, 1, units) if team_shape else (units,), "zeros", name="bias")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """[(agents,) batch, inputs] -> [(agents,) batch, units]."""
        return product(inputs, self.kernel.value) + self.bias.value


class Network(Layer):
    """`sizes` are the widths after the trunk, of each hidden layer, and of the output, which has no activation.

    With `layer_norm`, each hidden layer is standardised before its activation (Ba et al. 2016), with no learned gain.
    With `rows`, the trunk and the sizes are one row's. Without a `team_shape`, a team's members share the weights.
    """

    def __init__(
        self,
        team_shape: tuple[int, ...],
        sizes: Sequence[int],
        activation: str,
        trunk: Any,
        name: str,
        layer_norm: bool = False,
        rows: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(name)
        shapes = list(itertools.pairwise(sizes))
        count = math.prod(team_shape) * sum((inputs + 1) * units for inputs, units in shapes)
        # Each float32 weight also has a gradient, two of Adam's moments, and perhaps a target.
        check_memory(
            5 * 4 * count, f"A network with layers of {list(sizes)}", "Lower the setting that holds those widths."
        )
        self.team_shape, self.activation, self.trunk, self.layer_norm = team_shape, activation, trunk, layer_norm
        self.dense = [StackedDense(team_shape, *shape, f"dense_{depth}") for depth, shape in enumerate(shapes)]
        self._rows = Rows(*rows) if rows else None
        copies = self._rows.count if self._rows and self._rows.output_tables else 1
        self.output_shape = (None, *team_shape, copies * sizes[-1])

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[batch, (agents,) n] -> [batch, (agents,) outputs]."""
        if features.shape.rank == 3 and not self.team_shape:
            outputs = self.call(tf.reshape(features, [-1, features.shape[-1]]), training)
            return tf.reshape(outputs, [-1, features.shape[1], outputs.shape[-1]])
        values = self._rows.apart(features) if self._rows else features
        values = self._swap_axes(self.trunk(values, training=training) if self.trunk else values)
        for layer in self.dense[:-1]:
            values = _standardized(layer(values)) if self.layer_norm else layer(values)
            values = keras.activations.get(self.activation)(values)
        outputs = self._swap_axes(self.dense[-1](values))
        return self._rows.joined(outputs) if self._rows else outputs

    def initialize_uniformly(self, rng: np.random.Generator, last_bound: float | None = None) -> "Network":
        """Weights start within 1/sqrt(fan-in) of zero, or within `last_bound` in the last layer."""
        for layer in self.dense:
            bound = last_bound if last_bound and layer is self.dense[-1] else layer.kernel.shape[-2] ** -0.5
            for weight in (layer.kernel, layer.bias):
                weight.assign(rng.uniform(-bound, bound, weight.shape).astype(np.float32))
        return self

    def initialize_orthogonally(self, rng: np.random.Generator, last_gain: float) -> "Network":
        for layer in self.dense:
            gain = last_gain if layer is self.dense[-1] else math.sqrt(2)
            initializer = keras.initializers.Orthogonal(gain, seed=int(rng.integers(2**31)))
            layer.kernel.assign(initializer(layer.kernel.shape, "float32"))
        return self

    def member(self, index: int) -> "Network":
        """One member's network, as a team of one."""
        if not self.team_shape:
            return self
        copy = self.with_arguments(team_shape=(1,), trunk=self.trunk and self.trunk.member(index))
        for own, stack in zip(copy.dense, self.dense, strict=True):
            own.set_weights(member_of(stack, index).get_weights())
        return copy

    def unstacked_weights(self) -> list[list[keras.Variable]]:
        """For each member, the weights that it has alone, without the team's axis."""
        return [model.weights for model in self.trunk.models] if isinstance(self.trunk, UserTrunk) else []

    def _swap_axes(self, values: tf.Tensor) -> tf.Tensor:
        return tf.transpose(values, [1, 0, 2]) if self.team_shape else values


def _standardized(values: tf.Tensor) -> tf.Tensor:
    centred = values - tf.reduce_mean(values, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-5)
