"""Allocations that need no learning. Each gives powers [batch, pairs, choosable blocks]."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.simulators.power.network import SINR_CAP, Network, milliwatts, rate_of, split_gains
from tfrl.simulators.power.slot import Slot
from tfrl.tensors import seeds

Rule: TypeAlias = Callable[[Network, tf.Tensor, tf.Tensor], tf.Tensor]  # reads the coming slot's gains
LateRule: TypeAlias = Callable[[Network, tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]  # the last one's, and its powers

_ITERATIONS = 100
_SWEEPS = 3
_MODEST_DBM, _MOVING_CHANCE = 20.0, 0.3


def _shape(network: Network, gains: tf.Tensor) -> list[int]:
    return [gains.shape[0], network.pairs, network.choosable_blocks]


def _fixed_blocks(network: Network) -> np.ndarray:
    """One-hot: pair i is on block i, starting over when the blocks run out."""
    return np.eye(network.choosable_blocks, dtype=np.float32)[np.arange(network.pairs) % network.choosable_blocks]


def off(network: Network, gains: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.zeros(_shape(network, gains))


def full_max(network: Network, gains: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.fill(_shape(network, gains), milliwatts(network.max_power_dbm))


def full_random(network: Network, gains: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return seeds.uniform(_shape(network, gains), seed, high=milliwatts(network.max_power_dbm))


def maximum(network: Network, gains: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return full_max(network, gains, seed) * _fixed_blocks(network)


def random(network: Network, gains: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """A uniform block and level. The levels are upstream's, which stop one step short of the most power."""
    dbm = np.linspace(network.min_power_dbm, network.max_power_dbm, network.levels)[:-1]
    action = seeds.integers(_shape(network, gains)[:2], seed, network.choosable_blocks * network.levels)
    return network.discrete_powers(action, np.append(0, 10 ** (dbm / 10)))


def _iterate_on_fixed_blocks(network: Network, gains: tf.Tensor, improve: Callable[..., tf.Tensor]) -> tf.Tensor:
    """Updates all pairs together, from full power, while the cellular links hold theirs. Works in float64."""
    start = tf.cast(network.all_powers(maximum(network, gains[:1], None)), tf.float64)
    on_block = tf.cast(start > 0, tf.float64)
    gains = tf.cast(gains, tf.float64) * tf.matmul(on_block, on_block, transpose_b=True)
    own, others = split_gains(gains)
    full = tf.broadcast_to(tf.reduce_sum(start, -1), own.shape)
    is_pair = np.arange(network.links) < network.pairs

    def caused(weights: tf.Tensor) -> tf.Tensor:
        """For each link i, the sum over links k of weight k times the gain from i to k."""
        return tf.reduce_sum(weights[:, :, None] * gains, 1)

    def step(count: tf.Tensor, power: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        signal, disturbance = power * own, tf.reduce_sum(others * power[:, None], -1) + 1
        improved = improve(own, signal, signal + disturbance, signal / disturbance, caused)
        return count + 1, tf.where(is_pair, tf.minimum(improved, full), full)

    _, power = tf.while_loop(lambda count, _: count < _ITERATIONS, step, (0, full))
    return tf.cast(power[:, : network.pairs, None], tf.float32) * _fixed_blocks(network)


def fractional_programming(network: Network, gains: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Shen and Yu (2018)."""

    def improve(own: tf.Tensor, signal: tf.Tensor, total: tf.Tensor, sinr: tf.Tensor, caused: Callable) -> tf.Tensor:
        y_squared = (1 + sinr) * signal / tf.square(total)
        return y_squared * (1 + sinr) * own / tf.square(caused(y_squared))

    return _iterate_on_fixed_blocks(network, gains, improve)


def wmmse(network: Network, gains: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Shi et al. (2011)."""

    def improve(own: tf.Tensor, signal: tf.Tensor, total: tf.Tensor, sinr: tf.Tensor, caused: Callable) -> tf.Tensor:
        receiver, weight = tf.sqrt(signal) / total, 1 + sinr
        return tf.square(weight * receiver * tf.sqrt(own) / caused(weight * tf.square(receiver)))

    return _iterate_on_fixed_blocks(network, gains, improve)


def greedy(network: Network, gains: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Central and all-knowing: from `maximum`, each pair in turn takes the block and level best for the sum rate."""
    own, others = split_gains(gains)
    levels = network.level_powers.astype(np.float32)[:, None]

    def capped_rate(signal: tf.Tensor, disturbance: tf.Tensor) -> tf.Tensor:
        return rate_of(tf.minimum(signal / disturbance, SINR_CAP))

    def step(count: tf.Tensor, pair_powers: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pair = count % network.pairs
        is_pair = (tf.range(network.pairs) == pair)[:, None]
        powers = network.all_powers(tf.where(is_pair, 0.0, pair_powers))
        disturbance, on_block = others @ powers + 1, tf.cast(powers > 0, tf.float32)
        # Every link is on one block, so joining a block changes only the rates of the links on it.
        signal = (own * tf.reduce_sum(powers, -1))[:, None]
        before = tf.reduce_sum(disturbance * on_block, -1)[:, None] + tf.cast(signal == 0, tf.float32)
        after = before + levels * tf.gather(others, pair, axis=2)[:, None]
        harm = (capped_rate(signal, before) - capped_rate(signal, after)) @ on_block
        gain = capped_rate(
            levels * tf.gather(own, pair, axis=1)[:, None, None], tf.gather(disturbance, pair, axis=1)[:, None]
        )
        by_action = tf.transpose(gain - harm, [0, 2, 1])[:, : network.choosable_blocks]
        best = tf.argmax(tf.reshape(by_action, [gains.shape[0], 1, -1]), -1)
        return count + 1, tf.where(is_pair, network.discrete_powers(best, network.level_powers), pair_powers)

    return tf.while_loop(lambda count, _: count < _SWEEPS * network.pairs, step, (0, maximum(network, gains, seed)))[1]


def _modest_power(network: Network) -> float:
    return milliwatts(min(max(_MODEST_DBM, network.min_power_dbm), network.max_power_dbm))


def opening(network: Network, gains: tf.Tensor) -> tf.Tensor:
    """What a late rule sends before it has heard anything."""
    return tf.fill(_shape(network, gains), _modest_power(network)) * _fixed_blocks(network)


def quietest(network: Network, gains: tf.Tensor, powers: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Each pair may move to the block where it heard least. If all did so at once, they would chase each other."""
    heard = Slot(network, gains, network.all_powers(powers)).interference[..., : network.choosable_blocks]
    moved = _modest_power(network) * tf.one_hot(tf.argmin(heard, -1), network.choosable_blocks)
    return tf.where(seeds.uniform([*powers.shape[:2], 1], seed) < _MOVING_CHANCE, moved, powers)


def late_greedy(network: Network, gains: tf.Tensor, powers: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return greedy(network, gains, seed)


LATE_RULES: dict[str, LateRule] = {"quietest": quietest, "greedy_late": late_greedy}
RULES: dict[str, Rule] = {
    "off": off,
    "random": random,
    "maximum": maximum,
    "fp": fractional_programming,
    "wmmse": wmmse,
    "greedy": greedy,
    "fullrandom": full_random,
    "fullmax": full_max,
}
