"""The cell: where radios stand, the gains between them, and the rates that powers give.

The channel model follows Meng et al., arXiv 1901.07159. Powers are in mW and distances in km.
"""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np
import tensorflow as tf

from tfrl.config.settings import CountOrZero, Positive
from tfrl.tensors import seeds

SINR_CAP = 1000.0
_OWN_DISTANCE = 0.503  # from a node's transmitter to its own receiver
_LEAST_DISTANCE = 1e-4  # keeps gains finite when two radios happen to meet
# The fading's correlation over one 20 ms slot at 10 Hz of Doppler: J0(0.4π). Upstream takes K0 by mistake.
_CORRELATION = {"physical": 0.642511837, "upstream": 0.294947751}

_Few = Annotated[int, msgspec.Meta(ge=1, le=256)]
_Dbm = Annotated[float, msgspec.Meta(ge=-200, le=100)]
_Ring = tuple[Positive, Positive]


def milliwatts(dbm: float) -> float:
    return 10 ** (dbm / 10)


class Network(msgspec.Struct, frozen=True, kw_only=True):
    """The environment's arguments; `Power` explains each. Links are the pairs, the downlinks, the uplinks."""

    profile: Literal["physical", "upstream"] = "physical"
    actions: Literal["continuous", "discrete"] = "continuous"
    observation: Literal["neighbors", "blocks"] = "neighbors"
    reward: Literal["neighbors", "externality"] = "neighbors"
    layout_seed: CountOrZero | None = 0
    pairs: _Few = 10
    users: _Few = 4
    resource_blocks: _Few | None = None  # two for each user, unless set
    pair_blocks: _Few | None = None  # pairs may use only this many of the first blocks
    neighbors: _Few = 16
    levels: Annotated[int, msgspec.Meta(ge=3, le=256)] = 10
    slots: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 50
    min_power_dbm: _Dbm = 5.0
    max_power_dbm: _Dbm = 38.0
    station_power_dbm: _Dbm = 40.0
    user_power_dbm: _Dbm = 30.0
    noise_dbm: _Dbm = -114.0
    user_radii: _Ring = (0.01, 1.0)
    transmitter_radii: _Ring = (0.01, 0.9)
    receiver_radii: _Ring = (0.001, 0.1)

    def __post_init__(self) -> None:
        if not 0 < self.min_power_dbm < self.max_power_dbm:
            raise ValueError("min_power_dbm must lie between 0 and max_power_dbm")
        if self.choosable_blocks > self.blocks:
            raise ValueError(f"pair_blocks cannot exceed the {self.blocks} resource blocks")
        for name in ("user_radii", "transmitter_radii", "receiver_radii"):
            low, high = self._squared_radii(getattr(self, name))
            if low > high:
                limit = (
                    "the square of the outer, in the upstream profile" if self.profile == "upstream" else "the outer"
                )
                raise ValueError(f"in {name}, the inner radius cannot exceed {limit}")

    @property
    def blocks(self) -> int:
        return self.resource_blocks or 2 * self.users

    @property
    def choosable_blocks(self) -> int:
        return self.pair_blocks or self.blocks

    @property
    def links(self) -> int:
        return self.pairs + 2 * self.users

    @property
    def level_powers(self) -> np.ndarray:
        """Off, then even steps in dBm from the least power to the most."""
        return np.append(0, 10 ** (np.linspace(self.min_power_dbm, self.max_power_dbm, self.levels - 1) / 10))

    @property
    def cellular_powers(self) -> np.ndarray:
        """[downlinks and uplinks, blocks]. Each has the next block, starting over if there are too few."""
        powers = np.repeat([milliwatts(self.station_power_dbm), milliwatts(self.user_power_dbm)], self.users)
        return np.eye(self.blocks)[np.arange(2 * self.users) % self.blocks] * powers[:, None]

    def draw_layout(self, seed: tf.Tensor, batch: int) -> dict[str, tf.Tensor]:
        """Places the nodes [batch, nodes, 2]: the pairs' ends, the users, then the base station.

        `path_gain` [batch, receiver, transmitter] holds path loss and shadowing, divided by the noise power.
        """
        senders = self._ring(self.transmitter_radii, self.pairs, seeds.fold(seed, 0), batch)
        listeners = senders + self._ring(self.receiver_radii, self.pairs, seeds.fold(seed, 1), batch)
        cellular = [self._ring(self.user_radii, self.users, seeds.fold(seed, 2), batch), tf.zeros([batch, 1, 2])]
        senders, listeners = tf.concat([senders, *cellular], 1), tf.concat([listeners, *cellular], 1)
        distance = tf.norm(listeners[:, :, None] - senders[:, None], axis=-1)
        # Found by index: XLA may compute one position twice, with two roundings, so the distance need not be 0.
        same_node = np.diag(np.arange(distance.shape[-1]) >= self.pairs)
        distance = tf.where(same_node, _OWN_DISTANCE, tf.maximum(distance, _LEAST_DISTANCE))
        spread = 4.0 if self.profile == "upstream" else 0.4 * math.log(10)
        log_gain = spread * seeds.normal(
            distance.shape, seeds.fold(seed, 3), seeds.philox_uniform
        ) - 3.67 * tf.math.log(distance)
        path_gain = tf.exp(log_gain - (114.8 + self.noise_dbm) / 10 * math.log(10))
        return {"senders": senders, "listeners": listeners, "path_gain": path_gain}

    def fade(self, fading: tf.Tensor | None, seed: tf.Tensor, batch: int) -> tf.Tensor:
        """The next slot's complex fading, as [batch, 2, receiver, transmitter], or the first slot's."""
        nodes = self.pairs + self.users + 1
        fresh = seeds.normal([batch, 2, nodes, nodes], seed) * math.sqrt(0.5)
        if self.profile == "upstream":  # it keeps only the magnitude
            fresh = tf.norm(fresh, axis=1, keepdims=True) * np.array([1, 0], np.float32)[:, None, None]
        kept = _CORRELATION[self.profile]
        return fresh if fading is None else kept * fading + math.sqrt(1 - kept**2) * fresh

    def link_gains(self, path_gain: tf.Tensor, fading: tf.Tensor) -> tf.Tensor:
        """[batch, i, j]: from link j's transmitter to link i's receiver, over the noise. Shared nodes share draws."""
        pairs, users = np.arange(self.pairs), self.pairs + np.arange(self.users)
        station = np.full(self.users, self.pairs + self.users)
        gains = path_gain * tf.reduce_sum(tf.square(fading), 1)
        at_receivers = tf.gather(gains, np.concatenate([pairs, users, station]), axis=1)
        return tf.gather(at_receivers, np.concatenate([pairs, station, users]), axis=2)

    def discrete_powers(self, action: tf.Tensor, level_powers: np.ndarray) -> tf.Tensor:
        """An action is block * levels + level. [...] -> [..., choosable blocks]."""
        power = tf.gather(level_powers.astype(np.float32), action % self.levels)
        return tf.one_hot(action // self.levels, self.choosable_blocks) * power[..., None]

    def continuous_powers(self, scores: tf.Tensor) -> tf.Tensor:
        """The largest score picks the block, and is the share of the most dBm. Both are [..., choosable blocks]."""
        dbm = self.max_power_dbm * tf.minimum(tf.reduce_max(scores, -1, keepdims=True), 1)
        power = tf.where(dbm >= self.min_power_dbm, 10 ** (dbm / 10), 0.0)
        return tf.one_hot(tf.argmax(scores, -1), self.choosable_blocks) * power

    def nearest_action(self, pair_powers: tf.Tensor) -> tf.Tensor:
        """The reverse of those two, for each pair's strongest block."""
        power, block = tf.reduce_max(pair_powers, -1, keepdims=True), tf.argmax(pair_powers, -1)
        if self.actions == "discrete":
            return block * self.levels + tf.argmin(tf.abs(power - self.level_powers.astype(np.float32)), -1)
        dbm = 10 / np.log(10) * tf.math.log(tf.maximum(power, 1))
        return tf.one_hot(block, self.choosable_blocks) * tf.minimum(dbm / self.max_power_dbm, 1)

    def all_powers(self, pair_powers: tf.Tensor) -> tf.Tensor:
        """[batch, pairs, choosable blocks] -> [batch, links, blocks]."""
        padded = tf.pad(pair_powers, [[0, 0], [0, 2 * self.users], [0, self.blocks - self.choosable_blocks]])
        return padded + np.pad(self.cellular_powers, [[self.pairs, 0], [0, 0]])

    def _squared_radii(self, ring: tuple[float, float]) -> tuple[float, float]:
        return ring[0] if self.profile == "upstream" else ring[0] ** 2, ring[1] ** 2

    def _ring(self, ring: tuple[float, float], count: int, seed: tf.Tensor, batch: int) -> tf.Tensor:
        radius = tf.sqrt(seeds.philox_uniform([batch, count, 1], seeds.fold(seed, 0), *self._squared_radii(ring)))
        angle = seeds.philox_uniform([batch, count, 1], seeds.fold(seed, 1), 0.0, math.tau)
        return radius * tf.concat([tf.cos(angle), tf.sin(angle)], -1)


def split_gains(gains: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each link's own gain [batch, links], and the interfering ones [batch, links, links]."""
    own = np.eye(gains.shape[-1], dtype=bool)
    return tf.reduce_sum(tf.where(own, gains, 0), -1), tf.where(own, tf.zeros_like(gains), gains)


def rate_of(sinr: tf.Tensor) -> tf.Tensor:
    return tf.math.log(1 + sinr) / math.log(2)


def link_rates(gains: tf.Tensor, powers: tf.Tensor) -> tf.Tensor:
    """Bit/s/Hz. [batch, links, links] over the noise, [batch, links, blocks] -> [batch, links]."""
    own, others = split_gains(gains)
    return rate_of(tf.reduce_sum(tf.minimum(own[..., None] * powers / (others @ powers + 1), SINR_CAP), -1))
