"""A user's Keras layers as the trunk of a network."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer, all_layers
from tfrl.tensors.variables import State


def run_model(model: keras.Model, inputs: Any, training: bool = False) -> Any:
    """Keras's Normalization reads copies of its weights, which cloning or loading a checkpoint would leave stale."""
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    return model(inputs, training=training)


class UserTrunk(Layer):
    """Cuts a flat vector into the named inputs of the user's model, of which each member of a team has a copy.

    `shapes` lists the parts at the start of the vector. Its last `passed` values also join the model's output.
    """

    def __init__(
        self,
        team_shape: tuple[int, ...],
        models: Sequence[keras.Model],
        shapes: Sequence[tuple[str, tuple[int, ...]]],
        passed: int,
    ) -> None:
        super().__init__("trunk")
        self._team_shape, self.models, self._shapes, self._passed = team_shape, list(models), shapes, passed
        self.output_shape = (None, *team_shape, models[0].output.shape[-1] + passed)
        for layer in all_layers(self):
            layer.dtype_policy = "float32"

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[batch, (agents,) inputs] -> [batch, (agents,) n]."""
        # The row of a failed sensor is discarded later, but a layer that looks values up would raise an error first.
        features = tf.where(tf.abs(features) < np.inf, features, 0.0)
        if not self._team_shape:
            return self._run(self.models[0], features, training)
        members = zip(self.models, tf.unstack(features, axis=1), strict=True)
        return tf.stack([self._run(model, own, training) for model, own in members], 1)

    def member(self, index: int) -> "UserTrunk":
        return self.with_arguments(team_shape=(1,), models=[self.models[index]])

    def named_variables(self) -> State:
        return {f"member_{index}": model for index, model in enumerate(self.models)}

    def _run(self, model: keras.Model, features: tf.Tensor, training: bool) -> tf.Tensor:
        inputs, used = {}, 0
        for name, shape in self._shapes:
            part, used = features[:, used : used + math.prod(shape)], used + math.prod(shape)
            if name in model.input:
                inputs[name] = tf.cast(tf.reshape(part, [-1, *shape]), model.input[name].dtype)
        output = run_model(model, inputs, training)
        return tf.concat([output, features[:, -self._passed :]], -1) if self._passed else output
