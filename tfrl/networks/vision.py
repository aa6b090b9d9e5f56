"""Which observations are images, and the convolutions that read them."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer, member_of
from tfrl.networks.features import Image
from tfrl.support.limits import check_memory
from tfrl.tensors.kernels import convolution

_SMALLEST_SIDE = 5
# The kernel and stride of a layer, by its input's shorter side. 84 x 84 gets the layers of Mnih et al. (2015).
_GEOMETRY = ((64, 8, 4), (16, 4, 2), (3, 3, 1), (1, 1, 1))


def image_shape(shape: Sequence[int], dtype: np.dtype, bounded: bool) -> tuple[int, int, int, int] | None:
    """For an `Image`, or None. A matrix of floats is more often a table, so other types than uint8 need three axes."""
    if not bounded or len(shape) < (2 if dtype == np.uint8 else 3):
        return None
    plane = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
    height, width = shape[plane : plane + 2]
    if min(height, width) < _SMALLEST_SIDE:
        return None
    return math.prod(shape[:plane]), height, width, math.prod(shape[plane + 2 :])


class Convolutions(Layer):
    """A trunk that replaces each image in a flat feature vector by what its own ReLU convolutions make of it."""

    def __init__(
        self, team_shape: tuple[int, ...], inputs: int, images: Sequence[Image], channels: Sequence[int]
    ) -> None:
        super().__init__("trunk")
        self._team_shape, self._images = team_shape, [Image(*image) for image in images]
        self._plans: list[list[tuple[int, int]]] = []
        for number, image in enumerate(self._images):
            frames, height, width, colours = image.shape
            depth, plan = frames * colours, []
            for layer, filters in enumerate(channels):
                side, stride = next(rule[1:] for rule in _GEOMETRY if min(height, width) >= rule[0])
                # Shaped as a dense layer's, since optimisers take a team's weights to have three axes.
                shape = (*team_shape, side * side * depth, filters)
                check_memory(20 * math.prod(shape), "A convolution", "Make convolutions smaller.")
                self.add_weight(shape, "zeros", name=f"image_{number}_conv_{layer}_kernel")
                self.add_weight((*team_shape, 1, filters), "zeros", name=f"image_{number}_conv_{layer}_bias")
                height, width, depth = (height - side) // stride + 1, (width - side) // stride + 1, filters
                plan.append((side, stride))
            self._plans.append(plan)
            inputs += height * width * depth - math.prod(image.shape)
        self.output_shape = (None, *team_shape, int(inputs))

    def initialize(self, rng: np.random.Generator) -> "Convolutions":
        for kernel in self.weights[::2]:
            bound = math.sqrt(6 / kernel.shape[-2])
            kernel.assign(rng.uniform(-bound, bound, kernel.shape).astype(np.float32))
        return self

    def member(self, index: int) -> "Convolutions":
        return member_of(self, index)

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[batch, (agents,) inputs] -> [batch, (agents,) n]."""
        weights = [tf.convert_to_tensor(weight) for weight in self.weights]
        if not self._team_shape:
            return self._convolve(features, weights)
        members = enumerate(tf.unstack(features, axis=1))
        return tf.stack([self._convolve(own, [weight[index] for weight in weights]) for index, own in members], 1)

    def _convolve(self, features: tf.Tensor, weights: Sequence[tf.Tensor]) -> tf.Tensor:
        parts, used, remaining = [], 0, iter(weights)
        for image, plan in zip(self._images, self._plans, strict=True):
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
