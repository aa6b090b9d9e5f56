"""Running statistics, by which observations and rewards are scaled."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer


class RunningMoments(Layer):
    """The mean and standard deviation of all values so far, element by element (Chan et al.'s parallel update).

    With `pooled`, the first axis of `shape` is a team's, and every member gets the statistics of all.
    """

    def __init__(self, shape: tuple[int, ...], name: str = "moments", pooled: bool = False) -> None:
        super().__init__(name)
        self._pooled = pooled
        self.output_shape = (None, *shape)
        self._count, self._mean, self._variance = (
            self.add_state(exact, np.zeros(shape), "float64") for exact in ("count", "exact_mean", "variance")
        )
        # float32 copies: all that acting reads, and all that an export holds.
        self.mean = self.add_state("mean", np.zeros(shape))
        self.inverse_std = self.add_state("inverse_spread", np.ones(shape))  # its name in checkpoints

    def inverse_magnitude(self) -> tf.Tensor:
        """One over the root mean square, or 1 while everything has been zero."""
        mean_square = self._variance + tf.square(self._mean)
        return tf.cast(tf.where(mean_square > 1e-40, tf.math.rsqrt(mean_square), 1), tf.float32)

    def freeze(self) -> None:
        """Later values no longer move the statistics of any element that has varied."""
        self._count.assign(tf.where(self._variance > tf.square(1e-7 * self._mean) + 1e-40, 1e18, self._count))

    def call(self, values: tf.Tensor, clip: float = 10.0) -> tf.Tensor:
        """Standardises, and leaves the statistics as they are."""
        return tf.clip_by_value((values - self.mean) * self.inverse_std, -clip, clip)

    def ignore_constants(self) -> None:
        """Until the next update, an element that has never varied is 0 whatever its value.

        It was 0 throughout training, so the weights that it feeds are still their random first ones.
        """
        is_constant = (self._count > 0) & ~_varies(self._mean, self._variance)
        self.inverse_std.assign(tf.where(is_constant, 0.0, self.inverse_std))

    def update(self, values: tf.Tensor, weight: tf.Tensor | None = None) -> None:
        """`values` are [..., *shape]; `weight` broadcasts to them."""
        axes = list(range(values.shape.rank - self.mean.shape.rank + self._pooled))
        values = tf.cast(values, tf.float64)
        weight = tf.broadcast_to(tf.cast(1.0 if weight is None else weight, tf.float64), values.shape)
        count = self._count + tf.reduce_sum(weight, axes)
        divisor = tf.maximum(count, 1)
        mean = self._mean + tf.reduce_sum(weight * (values - self._mean), axes) / divisor
        earlier_squares = self._count * (self._variance + tf.square(self._mean - mean))
        variance = (earlier_squares + tf.reduce_sum(weight * tf.square(values - mean), axes)) / divisor
        self._count.assign(count)
        self._mean.assign(mean)
        self._variance.assign(variance)
        self.mean.assign(tf.cast(mean, tf.float32))
        inverse = tf.maximum(tf.math.rsqrt(variance), 1e-37)  # float32 would round less than that to zero
        self.inverse_std.assign(tf.cast(tf.where(_varies(mean, variance), inverse, 1), tf.float32))


def _varies(mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """A fixed epsilon would flatten sensors with tiny units."""
    return tf.sqrt(variance) > 1e-7 * tf.abs(mean) + 1e-20


class RunningRange(Layer):
    """The lowest and highest values seen so far, element by element. Until two differ, the bounds stand in."""

    def __init__(self, low: list[Any], high: list[Any], name: str) -> None:
        super().__init__(name)
        self._bounds = np.array(low, np.float32), np.array(high, np.float32)
        self._lowest, self._highest = self.add_state("lowest", high), self.add_state("highest", low)
        span = np.subtract(high, low)
        self.low, self.inverse_span = (
            self.add_state("low", low),
            self.add_state("inverse_span", 1 / (span + (span == 0))),
        )
        self.output_shape = (None, *span.shape)

    def update(self, values: tf.Tensor) -> None:
        """`values` are [..., *shape]. What lies beyond the bounds does not widen the range."""
        axes, values = list(range(values.shape.rank - self.low.shape.rank)), tf.clip_by_value(values, *self._bounds)
        lowest = tf.minimum(self._lowest, tf.reduce_min(values, axes))
        highest = tf.maximum(self._highest, tf.reduce_max(values, axes))
        self._lowest.assign(lowest)
        self._highest.assign(highest)
        varies = highest - lowest > 1e-20
        self.low.assign(tf.where(varies, lowest, self.low))
        self.inverse_span.assign(tf.where(varies, 1 / (highest - lowest), self.inverse_span))


class RewardScaler:
    """Divides rewards by the discounted return's running standard deviation, so that values have about unit scale."""

    def __init__(self, num_envs: int, gamma: float, clip: float = 10.0) -> None:
        self._gamma = gamma
        self._clip = clip
        self.moments = RunningMoments(())
        self.running_return = tf.Variable(tf.zeros([num_envs]), trainable=False)

    def returns(self, reward: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        """What `moments` learns from. [T, B], [T, B] -> [T, B]."""
        carried = self._gamma * (1 - tf.cast(first, tf.float32))
        returns = tf.scan(lambda total, step: total * step[0] + step[1], (carried, reward), self.running_return.value())
        self.running_return.assign(returns[-1])
        return returns

    def __call__(self, reward: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(reward * self.moments.inverse_std, -self._clip, self._clip)
