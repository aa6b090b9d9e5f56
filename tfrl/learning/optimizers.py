"""Optimisers and schedules. Keras's Adam cannot schedule its epsilon, and counts steps where a run counts progress."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tfrl.config.settings import Schedule

_BETA_1, _BETA_2 = 0.9, 0.999


def scheduled(start: float, schedule: Schedule, progress: tf.Tensor) -> tf.Tensor:
    """A value that holds, or falls to zero as `progress` goes from 0 to 1."""
    if schedule == "linear":
        return start * (1 - progress)
    if schedule == "cosine":
        return start * tf.square(tf.cos(math.pi / 2 * progress))
    return tf.constant(start, tf.float32)


def ramp(start: float, end: float, fraction: float, progress: tf.Tensor) -> tf.Tensor:
    """A straight line from `start` to `end` over the first `fraction` of the run, and `end` from then on."""
    return start + (end - start) * (tf.minimum(progress / fraction, 1.0) if fraction else tf.ones_like(progress))


class Adam:
    """Kingma and Ba (2015), algorithm 1, after clipping the gradients' joint norm.

    With `stacked`, the first axis of every weight is a team's, and each member's norm is clipped on its own.
    With `staggered`, each member also counts its own steps, without which a late starter would step far too far.
    """

    def __init__(
        self,
        weights: Sequence[tf.Variable],
        max_grad_norm: float | None = None,
        stacked: bool = False,
        staggered: bool = False,
    ) -> None:
        self.weights = list(weights)
        self._max_grad_norm, self._stacked = max_grad_norm, stacked
        self._steps = tf.Variable(tf.zeros([weights[0].shape[0], 1, 1] if staggered else [], tf.int64), trainable=False)
        self._means = [tf.Variable(tf.zeros_like(weight), trainable=False) for weight in weights]
        self._squares = [tf.Variable(tf.zeros_like(weight), trainable=False) for weight in weights]

    @property
    def variables(self) -> list[tf.Variable]:
        return [self._steps, *self._means, *self._squares]

    def apply(
        self,
        gradients: Sequence[tf.Tensor],
        learning_rate: tf.Tensor | float,
        epsilon: tf.Tensor | float = 1e-8,
        active: tf.Tensor | None = None,
    ) -> None:
        """Of a staggered stack, only the members that are `active` move."""
        if self._max_grad_norm is not None:
            gradients = _clipped(gradients, self._max_grad_norm, self._stacked)
        beta_1, beta_2 = _BETA_1, _BETA_2
        if active is None:
            steps = tf.cast(self._steps.assign_add(tf.ones_like(self._steps)), tf.float32)
        else:
            active = active[:, None, None]
            steps = tf.cast(tf.maximum(self._steps.assign_add(tf.cast(active, tf.int64)), 1), tf.float32)
            beta_1, beta_2 = tf.where(active, beta_1, 1.0), tf.where(active, beta_2, 1.0)
            learning_rate = tf.where(active, learning_rate, 0.0)
        # The bias corrections are folded into two scalars, to keep them out of the loops over weights.
        correction = tf.sqrt(1 - _BETA_2**steps)
        step_size, epsilon = learning_rate * correction / (1 - _BETA_1**steps), epsilon * correction
        for weight, gradient, mean, square in zip(self.weights, gradients, self._means, self._squares, strict=True):
            new_mean = beta_1 * mean + (1 - beta_1) * gradient
            new_square = beta_2 * square + (1 - beta_2) * tf.square(gradient)
            mean.assign(new_mean)
            square.assign(new_square)
            weight.assign_sub(step_size * new_mean / (tf.sqrt(new_square) + epsilon))


class RMSprop:
    """With PyMARL's constants, after clipping the gradients' joint norm."""

    def __init__(self, weights: Sequence[tf.Variable], max_grad_norm: float | None = None) -> None:
        self.weights, self._max_grad_norm = list(weights), max_grad_norm
        self.variables = [tf.Variable(tf.zeros_like(weight), trainable=False) for weight in weights]

    def apply(self, gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor | float) -> None:
        if self._max_grad_norm is not None:
            gradients = _clipped(gradients, self._max_grad_norm, stacked=False)
        for weight, gradient, square in zip(self.weights, gradients, self.variables, strict=True):
            new_square = square.assign(0.99 * square + 0.01 * tf.square(gradient))
            weight.assign_sub(learning_rate * gradient / (tf.sqrt(new_square) + 1e-5))


def _clipped(gradients: Sequence[tf.Tensor], limit: float, stacked: bool) -> list[tf.Tensor]:
    if stacked:
        norm = tf.sqrt(tf.add_n([tf.reduce_sum(tf.square(part), [1, 2], keepdims=True) for part in gradients]))
    else:
        norm = tf.linalg.global_norm(gradients)
    shrink = limit / tf.maximum(norm, limit)
    return [gradient * shrink for gradient in gradients]
