"""From what networks emit to actions in the environment's own units."""

import numpy as np
import tensorflow as tf

from tfrl.specs.env import MASK, EnvSpec, flat_size
from tfrl.specs.safeguards import action_bounds, centre_and_half_range, per_element
from tfrl.specs.spaces import Leaf
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors

ILLEGAL_SCORE = -1e30  # finite, because JSON has no infinity
UNBOUNDED = 1e18  # environments often write float32's largest value for "no bound"


class ActionCodec:
    """Sees any action space as `continuous_size` numbers, where [-1, 1] spans the bounds, and discrete `choices`."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self.choices = spec.choices
        self.score_size = sum(spec.choices)
        leaves = spec.action_leaves.values()
        self.continuous_size = sum(flat_size(spec, leaf) for leaf in leaves if not leaf.discrete)
        # In a team, members with fewer actions than the largest never get the padding.
        own_counts = [spec.per_agent(leaf.high - leaf.low + 1) for leaf in leaves if leaf.discrete]
        limits = np.repeat(np.concatenate(own_counts, -1), self.choices, -1) if own_counts else np.zeros(0)
        self._exists = np.array([index for count in self.choices for index in range(count)]) < limits
        # Decisions of about one size are handled as one tensor, so that a graph does not grow with their number.
        sizes = np.array([(count - 1).bit_length() for count in self.choices])
        self._groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]

    def movable(self) -> np.ndarray:
        """Float32 [(agents,) continuous_size]: 0 where the bounds leave no choice, as in a smaller member's padding."""
        leaves = (leaf for leaf in self._spec.action_leaves.values() if not leaf.discrete)
        return np.concatenate([self._spec.per_agent(leaf.low < leaf.high) for leaf in leaves], -1).astype(np.float32)

    def legal(self, inputs: Tensors) -> tf.Tensor | None:
        """Bool [..., score_size], or None where every action is always legal."""
        exists = None if self._exists.all() else tf.constant(self._exists)
        if MASK not in inputs:
            return exists
        allowed = tf.not_equal(inputs[MASK], 0)
        return allowed if exists is None else allowed & exists

    def split(self, scores: tf.Tensor, padding: float = ILLEGAL_SCORE) -> list[tf.Tensor]:
        """[..., score_size] -> for each group of decisions, [..., decisions, choices]. A lone one lacks that axis."""
        if len(self.choices) == 1:
            return [scores]
        counts, parts = np.array(self.choices), []
        if len(set(self.choices)) == 1:
            leading = [-1 if size is None else size for size in scores.shape[:-1]]
            return [tf.reshape(scores, [*leading, len(counts), counts[0]])]
        for group in self._groups:
            codes = np.arange(counts[group].max())
            exists = codes < counts[group, None]
            places = np.where(exists, (np.cumsum(counts) - counts)[group, None] + codes, 0)
            parts.append(tf.where(exists, tf.gather(scores, places.astype(np.int32), axis=-1), padding))
        return parts

    def join(self, parts: list[tf.Tensor]) -> tf.Tensor:
        """One value for each decision of each part of `split` -> [..., decisions], in the action's own order."""
        if len(self.choices) == 1:
            return tf.expand_dims(parts[0], -1)
        if len(parts) == 1:
            return parts[0]
        return tf.gather(tf.concat(parts, -1), np.argsort(np.concatenate(self._groups)).astype(np.int32), axis=-1)

    def grouped(self, chosen: tf.Tensor) -> list[tf.Tensor]:
        """The reverse of `join`."""
        if len(self.choices) == 1:
            return [tf.squeeze(chosen, -1)]
        return [tf.gather(chosen, group, axis=-1) for group in self._groups] if self._groups[1:] else [chosen]

    def decode(self, continuous: tf.Tensor | None, chosen: list[tf.Tensor]) -> Tensors:
        """[batch, (agents,) continuous_size] and the indices chosen in each part of `split` -> named actions."""
        actions, used, decided = {}, 0, 0
        indices = self.join(chosen) if len(self.choices) > 1 else None
        for name, leaf in self._spec.action_leaves.items():
            size = flat_size(self._spec, leaf)
            if leaf.discrete:
                index = _shaped(chosen[0] if indices is None else indices[..., decided : decided + size], leaf)
                decided += size
                actions[name] = index + leaf.low.astype(np.int64) if leaf.low.any() else index
            else:
                assert continuous is not None
                unit = continuous if size == self.continuous_size else continuous[..., used : used + size]
                actions[name] = _rescale(_shaped(unit, leaf), leaf)
                used += size
        return actions


class ActionVector:
    """Sees one agent's action as float32 elements in the environment's units. A discrete code counts from 0."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec, leaves = spec, spec.action_leaves.values()
        self._sizes = [flat_size(spec, leaf) for leaf in leaves]
        self.size, self.is_discrete = sum(self._sizes), per_element(spec, lambda leaf: leaf.discrete)
        low, high = action_bounds(spec)
        self._start = np.where(self.is_discrete, low, 0)  # float32 would round large codes
        low, high = np.maximum(low - self._start, -UNBOUNDED), np.minimum(high - self._start, UNBOUNDED)
        self.is_bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
        self._bounds = _inwards(low, high), _inwards(high, low)
        self.middle, self._half_range = (np.float32(part) for part in centre_and_half_range(low, high))

    def join(self, action: Tensors) -> tf.Tensor:
        """Named actions -> [batch, (agents,) size]."""
        parts = []
        for (name, leaf), size in zip(self._spec.action_leaves.items(), self._sizes, strict=True):
            values = action[name] - leaf.low.astype(np.int64) if leaf.discrete and leaf.low.any() else action[name]
            parts.append(tf.reshape(tf.cast(values, tf.float32), [-1, *self._spec.team_shape, size]))
        return tf.concat(parts, -1)

    def split(self, vector: tf.Tensor) -> Tensors:
        """The reverse of `join`."""
        action, used = {}, 0
        for (name, leaf), size in zip(self._spec.action_leaves.items(), self._sizes, strict=True):
            values, used = _shaped(vector[..., used : used + size], leaf), used + size
            values = tf.cast(values, self._spec.action_outputs[name].dtype)
            action[name] = values + leaf.low.astype(np.int64) if leaf.discrete and leaf.low.any() else values
        return action

    def from_values(self, values: np.ndarray) -> np.ndarray:
        """The vector for elements as the environment counts them."""
        return np.clip(values - self._start, *self._bounds).astype(np.float32)

    def clipped(self, vector: tf.Tensor) -> tf.Tensor:
        return tf.maximum(tf.minimum(vector, self._bounds[1]), self._bounds[0])

    def from_unit(self, unit: tf.Tensor) -> tf.Tensor:
        return self.clipped(unit * self._half_range + self.middle)

    def to_unit(self, vector: tf.Tensor) -> tf.Tensor:
        """On the scale where -1 to 1 spans the bounds."""
        return (vector - self.middle) * (1 / np.where(self._half_range > 0, self._half_range, np.float32(1)))


def mask_scores(scores: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    return scores if legal is None else tf.where(legal, scores, ILLEGAL_SCORE)


def epsilon_greedy(
    values: tf.Tensor, legal: tf.Tensor | None, epsilon: tf.Tensor | float, seed: tf.Tensor
) -> tf.Tensor:
    """Each row tosses its own coin, and breaks ties at random. [..., N] -> int64 [...]."""
    explores = seeds.uniform([*values.shape[:-1], 1], seeds.fold(seed, 0)) < epsilon
    values = mask_scores(values, legal)
    candidate = explores | (values >= tf.reduce_max(values, -1, keepdims=True))
    lots = tf.where(candidate, seeds.uniform(values.shape, seeds.fold(seed, 1)), -1.0)
    return tf.argmax(mask_scores(lots, legal), axis=-1)


def _shaped(values: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    return values if values.shape[1:] == leaf.shape else tf.reshape(values, [-1, *leaf.shape])


def _rescale(unit: tf.Tensor, leaf: Leaf) -> tf.Tensor:
    """Maps [-1, 1] onto the bounds and clips. An element that lacks a bound keeps its scale."""
    low, high = np.maximum(leaf.low, -UNBOUNDED), np.minimum(leaf.high, UNBOUNDED)
    centre, half_range = centre_and_half_range(low, high)
    # Where the bounds are equal, LiteRT's converter would make the product with 0 a constant of one row.
    value = unit * as_constant(np.where(half_range == 0, 1, half_range)) + as_constant(centre)
    value = tf.maximum(tf.minimum(value, as_constant(_inwards(high, low))), as_constant(_inwards(low, high)))
    return value if leaf.dtype.kind == "f" else tf.cast(tf.floor(value + 0.5), tf.int64)


def _inwards(bound: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The nearest float32 that does not lie outside `bound`."""
    rounded = bound.astype(np.float32)
    outside = (rounded - bound) * (other - bound) < 0
    return np.where(outside, np.nextafter(rounded, other.astype(np.float32)), rounded)


def as_constant(values: np.ndarray) -> tf.Tensor:
    """A scalar where possible, which lets converters fuse or drop the operation."""
    return tf.constant(values.flat[0] if (values == values.flat[0]).all() else values, tf.float32)
