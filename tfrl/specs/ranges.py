"""The lowest and highest value of each Box reading: those that training saw, and those that count as valid."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tfrl.specs import spaces, teams
from tfrl.specs.elements import observed_leaves
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.spaces import Arrays, Leaf

# Float32 [2, *shape] for each Box of the observation. Where nothing has been seen, the two are +inf and -inf.
Ranges: TypeAlias = Arrays

MARGIN = 0.02  # of a range, by which a reading may pass it and still be valid
_MOST_ELEMENTS = 512  # a larger array, such as an image, has one range for all its elements
_OVERSHOOT = 3  # a bound that training passed moves out by so many times as far


def boxes_of(spec: EnvSpec) -> dict[str, Leaf]:
    return {name: leaf for name, leaf in observed_leaves(spec).items() if not leaf.discrete}


def nothing_seen(spec: EnvSpec) -> Ranges:
    return {
        name: np.stack([np.full(leaf.shape, end, np.float32) for end in (np.inf, -np.inf)])
        for name, leaf in boxes_of(spec).items()
    }


def include(spec: EnvSpec, ranges: Ranges, inputs: Arrays) -> None:
    """Widens `ranges` to hold a batch of inputs. Rows of zeros, which is what an absent member shows, do not count."""
    batch = {name: inputs[name].astype(np.float32, copy=False) for name in ranges}
    own_axes = {name: tuple(range(1 + len(spec.team_shape), values.ndim)) for name, values in batch.items()}
    is_present = np.any([values.any(own_axes[name]) for name, values in batch.items()], 0)
    for name, values in batch.items():
        counts = np.isfinite(values) & np.expand_dims(is_present, own_axes[name])
        ranges[name][0] = np.minimum(ranges[name][0], values.min(0, initial=np.inf, where=counts))
        ranges[name][1] = np.maximum(ranges[name][1], values.max(0, initial=-np.inf, where=counts))


def union(spec: EnvSpec, *parts: Ranges | None, pooled: bool = False) -> Ranges:
    """With `pooled`, a team's members all get the whole team's range."""
    ranges = nothing_seen(spec)
    for name, ends in ranges.items():
        stack = np.stack([ends, *(part[name] for part in parts if part)])
        own_axes = range(1 + len(spec.team_shape), ends.ndim)
        axes = (0, *([1] if pooled and spec.members else []))
        axes += tuple(own_axes) if flat_size(spec, boxes_of(spec)[name]) > _MOST_ELEMENTS else ()
        ends[0], ends[1] = stack[:, 0].min(axes, keepdims=True)[0], stack[:, 1].max(axes, keepdims=True)[0]
    return ranges


def of_member(team: EnvSpec, ranges: Ranges, agent: str) -> Ranges:
    row: tuple[Any, ...] = (slice(None), teams.member_index(team, agent))
    own = boxes_of(team.members[agent])
    return {name: ends[*row, *teams.corner(own[name].shape)] for name, ends in ranges.items()}


def within_bounds(spec: EnvSpec, seen: Ranges) -> Ranges:
    """Each Box with a margin. A bound that training did not keep to moves out, so that normal running stays valid."""
    valid = {}
    for name, leaf in boxes_of(spec).items():
        lowest, highest = seen[name].astype(np.float64)
        low, high = np.where(leaf.low < -1e18, -np.inf, leaf.low), np.where(leaf.high > 1e18, np.inf, leaf.high)
        seen_span = np.where(highest >= lowest, highest - lowest, 0)
        margin = MARGIN * np.where(np.isfinite(high - low), high - low, seen_span)
        below, above = np.maximum(low - lowest, 0), np.maximum(highest - high, 0)
        margin = np.where(_is_padding(spec, leaf), np.inf, margin)
        valid[name] = _as_ranges(low - margin - _OVERSHOOT * below, high + margin + _OVERSHOOT * above)
    return valid


def around(spec: EnvSpec, seen: Ranges) -> Ranges:
    """What training saw, with a margin. For a reading that never varied, that is a share of its size."""
    valid = {}
    for name, bounds in within_bounds(spec, seen).items():
        is_known = (seen[name][0] <= seen[name][1]) & ~_is_padding(spec, boxes_of(spec)[name])
        lowest, highest = np.where(is_known, seen[name], 0).astype(np.float64)
        margin = MARGIN * np.where(highest > lowest, highest - lowest, np.abs(lowest))
        valid[name] = np.where(is_known, _as_ranges(lowest - margin, highest + margin), bounds)
    return valid


def is_outside(ranges: Ranges, inputs: Arrays) -> Arrays:
    """For each Box, whether each of its readings is."""
    return {name: (inputs[name] < low) | (inputs[name] > high) for name, (low, high) in ranges.items()}


def as_text(low: float, high: float) -> str:
    ends = [f"{word} {end:.7g}" for word, end in (("at least", low), ("at most", high)) if abs(end) < 1e30]
    return f"{low:.7g} to {high:.7g}" if len(ends) == 2 else "".join(ends) or "any finite number"


def to_json(ranges: Ranges) -> dict[str, Any]:
    """Each end is one number or a flat list, with null where there is none."""
    return {
        name: {"low": spaces.bound_to_json(low), "high": spaces.bound_to_json(high)}
        for name, (low, high) in ranges.items()
    }


def from_json(spec: EnvSpec, stored: Mapping[str, Any]) -> Ranges:
    def ends(name: str, shape: tuple[int, ...]) -> list[np.ndarray]:
        return [
            spaces.bound_from_json(stored[name][end], shape, no) for end, no in (("low", -np.inf), ("high", np.inf))
        ]

    return {
        name: np.array(ends(name, leaf.shape), np.float32) for name, leaf in boxes_of(spec).items() if name in stored
    }


def _is_padding(spec: EnvSpec, leaf: Leaf) -> np.ndarray:
    """What a smaller member of a team lacks. It is no sensor, and so cannot fail."""
    return (leaf.low == 0) & (leaf.high == 0) & bool(spec.members)


def _as_ranges(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Rounding to float32 keeps the order of numbers, so a reading on a bound stays valid."""
    with np.errstate(over="ignore"):
        return np.array([low, high], np.float32)
