"""Adam and schedules. Keras's Adam cannot schedule its epsilon, and counts steps where a run counts progress."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfrl.settings import Schedule

_BETA_1, _BETA_2 = 0.9, 0.999


def scheduled(start: float, schedule: Schedule, progress: tf.Tensor) -> tf.Tensor:
    """A value that holds, or falls to zero as `progress` goes from 0 to 1."""
    if schedule == "linear":
        return start * (1 - progress)
    if schedule == "cosine":
        return start * tf.square(tf.cos(math.pi / 2 * progress))
    return tf.constant(start, tf.float32)


class Adam:
    """Kingma and Ba (2015), algorithm 1, after clipping the gradients' joint norm."""

    def __init__(self, weights: Sequence[tf.Variable], max_grad_norm: float | None = None) -> None:
        self.weights = list(weights)
        self._max_grad_norm = max_grad_norm
        self._steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._means = [tf.Variable(tf.zeros_like(weight), trainable=False) for weight in weights]
        self._squares = [tf.Variable(tf.zeros_like(weight), trainable=False) for weight in weights]

    @property
    def variables(self) -> list[tf.Variable]:
        return [self._steps, *self._means, *self._squares]

    def apply(
        self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor, epsilon: tf.Tensor | float = 1e-8
    ) -> None:
        if self._max_grad_norm is not None:
            shrink = self._max_grad_norm / tf.maximum(tf.linalg.global_norm(gradients), self._max_grad_norm)
            gradients = [gradient * shrink for gradient in gradients]
        steps = tf.cast(self._steps.assign_add(1), tf.float32)
        # The bias corrections are folded into two scalars, to keep them out of the loops over weights.
        correction = tf.sqrt(1 - _BETA_2**steps)
        step_size, epsilon = learning_rate * correction / (1 - _BETA_1**steps), epsilon * correction
        for weight, gradient, mean, square in zip(self.weights, gradients, self._means, self._squares, strict=True):
            new_mean = _BETA_1 * mean + (1 - _BETA_1) * gradient
            new_square = _BETA_2 * square + (1 - _BETA_2) * tf.square(gradient)
            mean.assign(new_mean)
            square.assign(new_square)
            weight.assign_sub(step_size * new_mean / (tf.sqrt(new_square) + epsilon))
