"""The classic controllers of the built-in junction."""

from typing import NamedTuple

import tensorflow as tf

GREEN_SECONDS, CLEARANCE_SECONDS = 30, 5


class Readings(NamedTuple):
    layout: tf.Tensor  # float [B, phases, lanes]; padding is zero
    phase: tf.Tensor  # int64 [B]
    waiting: tf.Tensor  # float [B, lanes]
    pressure: tf.Tensor  # float [B, lanes]: a lane's vehicles, less the mean of the lanes that it feeds


def phase_count(layout: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(tf.reduce_max(layout, -1), tf.int64), -1)


def max_pressure(seen: Readings) -> tf.Tensor:
    """Varaiya (2013). Ties go to the first phase."""
    pressure = tf.reduce_sum(seen.layout * seen.pressure[:, None], -1)
    return tf.argmax(tf.where(tf.reduce_max(seen.layout, -1) > 0, pressure, -1e30), -1)


def sotl(seen: Readings) -> tf.Tensor:
    """Self-organising lights: the next phase, once at most 3 wait at this one and more than 6 elsewhere."""
    served = tf.reduce_sum(tf.gather(seen.layout, seen.phase, batch_dims=1) * seen.waiting, -1)
    moves_on = (served <= 3) & (tf.reduce_sum(seen.waiting, -1) - served > 6)
    return (seen.phase + tf.cast(moves_on, tf.int64)) % phase_count(seen.layout)


def fixed_time(second: tf.Tensor, phases: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The phase at this second, and whether its green is still on."""
    period = GREEN_SECONDS + CLEARANCE_SECONDS
    return second // period % phases, second % period < GREEN_SECONDS


RESPONSIVE = {"max_pressure": max_pressure, "sotl": sotl}
