"""Keeps a network near what it has imitated, until its critic knows enough to lead it elsewhere."""

import operator
from collections.abc import Callable

import tensorflow as tf

from tfrl.config.groups import Imitation
from tfrl.networks.base import clone, move_towards
from tfrl.networks.dense import Network
from tfrl.tensors.variables import State

_FIRST_WEIGHT, _LAST_WEIGHT = 100.0, 0.1


class Anchor:
    """A penalty on the distance from a frozen copy. `view` picks what matters in an output."""

    def __init__(
        self, network: Network, settings: Imitation, view: Callable[[tf.Tensor], tf.Tensor] = tf.identity
    ) -> None:
        self._network, self._copy, self._view = network, clone(network) if settings.imitate else None, view
        self._share = settings.anchor_share

    def named_variables(self) -> State:
        return {"copy": self._copy}

    def capture_reference(self) -> None:
        """From now on, the distance is measured from the network as it is now."""
        move_towards(self._copy, self._network, 1.0)

    def loss(
        self, features: tf.Tensor, output: tf.Tensor, progress: tf.Tensor, run: Callable[..., tf.Tensor] = operator.call
    ) -> tf.Tensor | float:
        """`output` is the network's for these features. `run(network, features)` gives another network's."""
        if self._copy is None:
            return 0.0
        faded = progress / self._share
        weight = tf.where(faded < 1, _FIRST_WEIGHT * (_LAST_WEIGHT / _FIRST_WEIGHT) ** faded, 0.0)
        distance = self._view(output) - tf.stop_gradient(self._view(run(self._copy, features)))
        return weight * tf.reduce_sum(tf.reduce_mean(tf.square(distance), 0))
