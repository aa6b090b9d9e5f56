"""Which observations are images, and the convolutions that read them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.support.limits import check_memory
from tfrl.tensors.kernels import convolution

_SMALLEST_SIDE = 5
# The kernel and stride of a layer, by its input's shorter side. 84 x 84 gets the layers of Mnih et al. (2015).
_GEOMETRY = ((64, 8, 4), (16, 4, 2), (3, 3, 1), (1, 1, 1))


class Image(NamedTuple):
    """Where an image lies in a flat feature vector. Axes before and after its plane both count as channels."""

    start: int
    shape: tuple[int, int, int, int]  # frames, height, width, colours

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape)


@dataclass(frozen=True)
class Vision:
    images: tuple[Image, ...]  # in the order of their places
    channels: tuple[int, ...]  # of each layer


def image_shape(shape: Sequence[int], dtype: np.dtype, bounded: bool) -> tuple[int, int, int, int] | None:
    """For an `Image`, or None. A matrix of floats is more often a table, so other types than uint8 need three axes."""
    if not bounded or len(shape) < (2 if dtype == np.uint8 else 3):
        return None
    plane = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
    height, width = shape[plane : plane + 2]
    if min(height, width) < _SMALLEST_SIDE:
        return None
    return math.prod(shape[:plane]), height, width, math.prod(shape[plane + 2 :])


class Convolutions(keras.Layer):
    """Replaces each image in a flat feature vector by what its own ReLU convolutions make of it."""

    def __init__(
        self, team_shape: tuple[int, ...], inputs: int, vision: Vision, rng: np.random.Generator | None
    ) -> None:
        super().__init__()
        self._team_shape, self._vision, self.size = team_shape, vision, inputs
        self._plans: list[list[tuple[int, int]]] = []
        for image in vision.images:
            frames, height, width, colours = image.shape
            depth, plan = frames * colours, []
            for channels in vision.channels:
                side, stride = next(rule[1:] for rule in _GEOMETRY if min(height, width) >= rule[0])
                # Shaped as a dense layer's, since optimisers take a team's weights to have three axes.
                shape, bound = (*team_shape, side * side * depth, channels), math.sqrt(6 / (side * side * depth))
                check_memory(20 * math.prod(shape), "A convolution", "Make convolutions smaller.")
                start = rng.uniform(-bound, bound, shape) if rng else 0
                self.add_weight(shape=shape, initializer=keras.initializers.Constant(start))
                self.add_weight(shape=(*team_shape, 1, channels), initializer="zeros")
                height, width, depth = (height - side) // stride + 1, (width - side) // stride + 1, channels
                plan.append((side, stride))
            self._plans.append(plan)
            self.size += height * width * depth - math.prod(image.shape)
        self.size = int(self.size)
        self.built = True

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.size)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        """[batch, (agents,) inputs] -> [batch, (agents,) size]."""
        if not self._team_shape:
            return self._convolve(features, [tf.convert_to_tensor(weight) for weight in self.weights])
        members = enumerate(tf.unstack(features, axis=1))
        return tf.stack([self._convolve(own, [weight[index] for weight in self.weights]) for index, own in members], 1)

    def _convolve(self, features: tf.Tensor, weights: Sequence[tf.Tensor]) -> tf.Tensor:
        parts, used, remaining = [], 0, iter(weights)
        for image, plan in zip(self._vision.images, self._plans, strict=True):
            values = _planes(features[:, image.start : image.stop], *image.shape)
            for side, stride in plan:
                values = convolution(values, next(remaining), side, stride)
                values = tf.nn.relu(tf.nn.bias_add(values, tf.reshape(next(remaining), [-1])))
            parts += [features[:, used : image.start], tf.reshape(values, [-1, values.shape[1:].num_elements()])]
            used = image.stop
        return tf.concat([part for part in (*parts, features[:, used:]) if part.shape[-1]], -1)


def _planes(flat: tf.Tensor, frames: int, height: int, width: int, colours: int) -> tf.Tensor:
    """[batch, n] -> [batch, height, width, frames * colours]."""
    if frames > 1:
        flat = tf.transpose(tf.reshape(flat, [-1, frames, height * width, colours]), [0, 2, 1, 3])
    return tf.reshape(flat, [-1, height, width, frames * colours])
