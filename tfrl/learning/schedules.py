"""Values that change over a run. They follow its progress, where Keras's schedules count steps."""

import math

import tensorflow as tf

from tfrl.config.settings import Schedule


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
