"""What a pair knows of the slot just played, and what it earned there."""

import math
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfrl.simulators.power.network import SINR_CAP, Network, link_rates, milliwatts, rate_of, split_gains

BLOCK_FEATURES = 8
_PROBE_POWER = milliwatts(20)


class Slot:
    """From the gains [batch, links, links], over the noise, and the powers [batch, links, blocks]."""

    def __init__(self, network: Network, gains: tf.Tensor, powers: tf.Tensor) -> None:
        self._network, self._gains, self._powers = network, gains, powers
        self._own_gain, self._other_gains = split_gains(gains)
        self._signal = (self._own_gain[..., None] * powers)[..., None]
        self.rates = link_rates(gains, powers)

    @property
    def interference(self) -> tf.Tensor:
        """At each pair's receiver, over the noise. [batch, pairs, blocks]."""
        return self._other_gains[:, : self._network.pairs] @ self._powers

    def neighbor_features(self) -> tf.Tensor:
        """[batch, pairs, neighbours * (2 * blocks + 1)]."""
        sent, rates = (tf.gather(values, self._neighbors, batch_dims=1) for values in (self._powers, self.rates))
        received = sent * tf.gather(self._gains[:, : self._network.pairs], self._neighbors, batch_dims=2)[..., None]
        parts = [_scaled(sent, 1e4), _scaled(received, 1e10), rates / 10]
        return tf.concat([tf.reshape(part, [*rates.shape[:2], -1]) for part in parts], -1)

    def neighbor_reward(self) -> tf.Tensor:
        return tf.reduce_sum(tf.gather(self.rates, self._neighbors, batch_dims=1), -1)

    def block_features(self) -> tf.Tensor:
        """[batch, pairs, choosable blocks, BLOCK_FEATURES], in the order that `Power` lists."""
        pairs, disturbance = self._network.pairs, self._disturbance_without_each_pair
        reach = tf.where(self._signal > 0, self._other_gains[:, :, None, :pairs], 0.0)  # to the links on each block
        # A link whose SINR is above the cap loses nothing until the interference brings it down to the cap.
        exposure = reach / tf.maximum(disturbance, self._signal / SINR_CAP)
        harm = rate_of(self._sinr(disturbance)) - rate_of(self._sinr(disturbance + _PROBE_POWER * reach))
        of_victims = [
            _scaled(tf.reduce_sum(reach, 1), 1e4),
            _scaled(self._network.level_powers[-1] * tf.reduce_max(exposure, 1), 1e4),
            tf.maximum(tf.reduce_sum(harm, 1), 0) / 10,
        ]
        powers = self._powers[:, :pairs]
        of_pair = [
            _scaled(self._own_gain[:, :pairs], 1e4),
            _scaled(tf.reduce_sum(powers, -1), 1e4),
            self.rates[:, :pairs] / 10,
        ]
        features = [
            tf.cast(powers > 0, tf.float32),
            _scaled(self.interference, 1e4),
            *(tf.linalg.matrix_transpose(feature) for feature in of_victims),
            *(tf.broadcast_to(feature[..., None], powers.shape) for feature in of_pair),
        ]
        return tf.stack(features, -1)[:, :, : self._network.choosable_blocks]

    def externality_reward(self) -> tf.Tensor:
        """A pair's rate, less the rate that all other links lose by it (Nasir and Guo 2021). [batch, pairs]."""
        pairs, links = self._network.pairs, self._network.links
        undisturbed = rate_of(tf.reduce_sum(self._sinr(self._disturbance_without_each_pair), 2))
        lost = tf.where(np.eye(links, pairs, dtype=bool), 0.0, undisturbed - self.rates[..., None])
        return self.rates[:, :pairs] - tf.reduce_sum(lost, 1)

    def _sinr(self, disturbance: tf.Tensor) -> tf.Tensor:
        return tf.minimum(self._signal / disturbance, SINR_CAP)

    @cached_property
    def _disturbance_without_each_pair(self) -> tf.Tensor:
        """Noise and interference at each link, if one pair were silent. [batch, links, blocks, pairs]."""
        received = self._other_gains[:, :, None] * tf.linalg.matrix_transpose(self._powers)[:, None]
        # The others are summed, since subtracting a strong signal from the total would lose them in rounding.
        return 1 + tf.tensordot(received, 1 - np.eye(self._network.links, self._network.pairs, dtype=np.float32), 1)

    @cached_property
    def _neighbors(self) -> tf.Tensor:
        """The links that each pair hears best, rising, with its own last. [batch, pairs, neighbours]."""
        pairs, links = self._network.pairs, self._network.links
        strength = self._gains[:, :pairs] * tf.reduce_sum(self._powers, -1)[:, None]
        strength = tf.where(np.eye(pairs, links, dtype=bool), np.inf, strength)
        # Counting the weaker links ranks them faster than XLA's sort. Ties go by index.
        mine, theirs = strength[..., None], strength[..., None, :]
        weaker = tf.where(np.tri(links, k=-1, dtype=bool), theirs <= mine, theirs < mine)
        rank = tf.reduce_sum(tf.cast(weaker, tf.int32), -1)
        at_rank = rank[..., None, :] == tf.range(max(0, links - self._network.neighbors), links)[:, None]
        return tf.reduce_sum(tf.where(at_rank, tf.range(links), 0), -1)


def _scaled(values: tf.Tensor, unit: float) -> tf.Tensor:
    """Powers and gains span twelve orders of magnitude, so they are shown as logarithms to the base `unit`."""
    return tf.math.log(1 + values) / math.log(unit)
