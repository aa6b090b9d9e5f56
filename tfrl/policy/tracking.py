"""What a controller needs to know of its loops: each error, its integral and its slope, and its own recent actions."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer
from tfrl.policy.actions import UNBOUNDED
from tfrl.policy.memory import marked, remembered
from tfrl.tensors.rollout import Tensors

INTEGRAL = "integral"
_LARGEST = 10.0  # of an error or a step of a reading, in units of the loop's scale
# An error is also shown magnified, and squashed: a good controller works far below the scale of a bad one's errors.
_ZOOMS = (1.0, 5.0, 25.0)
_INTEGRATED_ZOOMS = 2
_INTEGRAL_RATE = 0.02  # an integral stops at -1 and 1, so it cannot wind up
# The shares of a new value in each moving average. The slow ones tell what is still on its way through a dead time.
_SLOPE_RATES, _ACTION_RATES = (0.5, 0.15), (1.0, 0.4, 0.15, 0.05)


class Tracking(Layer):
    """`loops` are as `tracked_elements` gives them, in an observation of `observed` elements."""

    def __init__(self, loops: Sequence[Sequence[int]], observed: int, action_size: int) -> None:
        super().__init__("tracking")
        self._readings = np.array([loop[0] for loop in loops], np.int32)
        # A loop without a set point reads the zero that follows the observation.
        self._targets = np.array([[*loop, observed][1] for loop in loops], np.int32)
        self.inverse_scale = self.add_state("inverse_scale", np.ones(count := len(loops)))
        self.state_layout = {
            INTEGRAL: _INTEGRATED_ZOOMS * count,
            "slope": len(_SLOPE_RATES) * count,
            "last_reading": count + 1,
            "recent_actions": len(_ACTION_RATES) * action_size + 1,
        }
        self.size = count * (1 + len(_ZOOMS) + _INTEGRATED_ZOOMS + len(_SLOPE_RATES)) + len(_ACTION_RATES) * action_size
        self.output_shape = (None, self.size)

    def fit_scale(self, observations: np.ndarray) -> None:
        """Each loop's scale is the root mean square of its error in these flat observations."""
        padded = np.pad(observations, [(0, 0), (0, 1)])
        scale = np.sqrt(np.mean(np.square(padded[:, self._targets] - padded[:, self._readings]), 0))
        self.inverse_scale.assign(1 / np.where(scale > 1e-20, scale, 1).astype(np.float32))

    def call(self, observation: tf.Tensor, memory: Tensors) -> tuple[tf.Tensor, Tensors]:
        """[batch, observed] -> the features [batch, size], and the parts of the memory that have changed."""
        padded = tf.pad(tf.clip_by_value(observation, -UNBOUNDED, UNBOUNDED), [[0, 0], [0, 1]])
        reading, target = (tf.gather(padded, places, axis=-1) for places in (self._readings, self._targets))
        error = self._scaled(target - reading)
        zoomed = [tf.tanh(zoom * error) for zoom in _ZOOMS]
        integral = memory[INTEGRAL] + _INTEGRAL_RATE * tf.concat(zoomed[:_INTEGRATED_ZOOMS], -1)
        integral = tf.clip_by_value(integral, -1.0, 1.0)
        # The slope is the reading's, so that a new set point gives no kick.
        step = self._scaled(remembered(memory["last_reading"], reading) - reading)
        slope = _averaged(memory["slope"], step, _SLOPE_RATES)
        features = tf.concat([error, *zoomed, integral, slope, memory["recent_actions"][..., :-1]], -1)
        return features, {INTEGRAL: integral, "slope": slope, "last_reading": marked(reading)}

    def after(self, unit_action: tf.Tensor, memory: Tensors) -> Tensors:
        """The parts of the memory that an action changes."""
        averages = remembered(memory["recent_actions"], tf.concat([unit_action] * len(_ACTION_RATES), -1))
        return {"recent_actions": marked(_averaged(averages, unit_action, _ACTION_RATES))}

    def _scaled(self, difference: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(difference * self.inverse_scale, -_LARGEST, _LARGEST)


def _averaged(averages: tf.Tensor, value: tf.Tensor, rates: Sequence[float]) -> tf.Tensor:
    """Moves [batch, rates * n] towards [batch, n]."""
    rate = np.repeat(np.array(rates, np.float32), value.shape[-1])
    return (1 - rate) * averages + rate * tf.concat([value] * len(rates), -1)
