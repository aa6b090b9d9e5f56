"""Spaces as trees of arrays, and the flat tensor names that their leaves take."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfrl.support.errors import InputError

Arrays: TypeAlias = dict[str, np.ndarray]
KeyPath: TypeAlias = tuple[str | int, ...]


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array of a space, between inclusive bounds. Discrete, MultiDiscrete and MultiBinary are `discrete`."""

    low: np.ndarray
    high: np.ndarray
    dtype: np.dtype  # the environment's own; tensors may use another
    discrete: bool = False
    padded_counts: tuple[int, ...] = ()  # for one member cut from a team, the sizes that the whole team needs

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    def cast(self, values: np.ndarray) -> np.ndarray:
        """A copy in the environment's type. Bounds of float64 may be so close that no float32 lies between them."""
        values = np.array(values, self.dtype)
        return values.clip(self.low, self.high, out=values) if self.dtype == np.float64 else values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Leaf) and to_json(self) == to_json(other)


Space: TypeAlias = "Leaf | dict[str, Space] | tuple[Space, ...]"


def box(low: ArrayLike, high: ArrayLike, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Leaf:
    return Leaf(np.full(shape, low, np.float64), np.full(shape, high, np.float64), np.dtype(dtype))


def discrete(count: ArrayLike, start: ArrayLike = 0, dtype: DTypeLike = np.int64) -> Leaf:
    low = np.full(np.shape(count), start, np.float64)
    return Leaf(low, np.asarray(low + np.asarray(count) - 1), np.dtype(dtype), discrete=True)


def span_between(low: np.ndarray, high: np.ndarray, otherwise: float) -> np.ndarray:
    """The width of the bounds. Environments often write float32's largest value where there is none."""
    span = np.subtract(high, low, dtype=np.float64)
    return np.where(span < 2e17, span, otherwise)


def row_count(batch: Arrays) -> int:
    return len(next(iter(batch.values())))


def rows_of(batch: Arrays, index: int | slice | np.ndarray) -> Arrays:
    return {name: values[index] for name, values in batch.items()}


def copied(batch: Arrays) -> Arrays:
    return {name: np.array(values) for name, values in batch.items()}


def stacked(rows: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def joined(batches: list[Arrays]) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


@cache
def tensor_name(prefix: str, path: KeyPath) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", "_".join([prefix, *map(str, path)]))


def _walk(space: Space, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Leaf]]:
    if isinstance(space, Leaf):
        yield path, space
    elif isinstance(space, dict):
        for key in sorted(space):
            yield from _walk(space[key], (*path, key))
    else:
        for index, child in enumerate(space):
            yield from _walk(child, (*path, index))


def named_leaves(space: Space, prefix: str) -> dict[str, tuple[KeyPath, Leaf]]:
    """Each leaf under its tensor name, in an order that does not depend on how a Dict was written."""
    named: dict[str, tuple[KeyPath, Leaf]] = {}
    used = {"action_mask"}
    for path, leaf in _walk(space):
        name = tensor_name(prefix, path)
        # TensorFlow folds the case of input names.
        if name.lower() in used:
            raise InputError(f"The {prefix} entry {list(path)} would take the used tensor name {name!r}. Rename it.")
        named[name] = path, leaf
        used.add(name.lower())
    return named


def rebuild(space: Space, prefix: str, value_of: Callable[[str, Leaf], Any], path: KeyPath = ()) -> Any:
    """The structure of `space`, with `value_of(tensor name, leaf)` in the place of each leaf."""
    if isinstance(space, Leaf):
        return value_of(tensor_name(prefix, path), space)
    if isinstance(space, dict):
        return {key: rebuild(child, prefix, value_of, (*path, key)) for key, child in space.items()}
    return tuple(rebuild(child, prefix, value_of, (*path, index)) for index, child in enumerate(space))


def pick(value: Any, path: KeyPath) -> Any:
    """The entry of a nested observation at `path`."""
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError) as error:
        raise InputError(f"The observation has no entry {list(path)}, which its space declares.") from error
    return value


def split_mask(observation: Any) -> tuple[Any, Any]:
    """Takes the `action_mask` entry out of a Dict observation or space. A lone `observation` entry is unwrapped."""
    if not isinstance(observation, Mapping) or "action_mask" not in observation:
        return observation, None
    rest = {key: value for key, value in observation.items() if key != "action_mask"}
    return rest["observation"] if set(rest) == {"observation"} else rest, observation["action_mask"]


def bound_to_json(bound: np.ndarray) -> Any:
    values = [None if math.isinf(value) else value for value in bound.ravel().tolist()]
    return values[0] if len(set(values)) == 1 else values


def bounds_text(leaf: Leaf) -> str:
    return f"{bound_to_json(leaf.low)} to {bound_to_json(leaf.high)}"


def bound_from_json(stored: Any, shape: tuple[int, ...], unbounded: float) -> np.ndarray:
    values = np.array(stored, np.float64)  # null becomes NaN
    values = np.where(np.isnan(values), unbounded, values)
    return values.reshape(shape) if values.ndim else np.broadcast_to(values, shape)


def to_json(space: Space) -> dict[str, Any]:
    """Bounds are one number or a flat list, with null for none."""
    if isinstance(space, dict):
        return {"type": "dict", "spaces": {key: to_json(space[key]) for key in sorted(space)}}
    if isinstance(space, tuple):
        return {"type": "tuple", "spaces": [to_json(child) for child in space]}
    return {
        "type": "discrete" if space.discrete else "box",
        "shape": list(space.shape),
        "dtype": space.dtype.name,
        "low": bound_to_json(space.low),
        "high": bound_to_json(space.high),
    }


def from_json(stored: Mapping[str, Any]) -> Space:
    if stored["type"] == "dict":
        return {key: from_json(child) for key, child in stored["spaces"].items()}
    if stored["type"] == "tuple":
        return tuple(from_json(child) for child in stored["spaces"])
    shape = tuple(stored["shape"])
    low, high = bound_from_json(stored["low"], shape, -np.inf), bound_from_json(stored["high"], shape, np.inf)
    return Leaf(low, high, np.dtype(stored["dtype"]), stored["type"] == "discrete")
