"""What a policy promises about unusable input and about the speed of its actions, as its manifest records it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.specs.elements import observed_leaves
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.spaces import Leaf, tensor_name
from tfrl.support.errors import InputError

HOLD = "hold"


class Safeguards(NamedTuple):
    fallback: str | Sequence[float] | None = None  # HOLD, or a value for each element of one agent's action
    check_bounds: bool = False
    max_action_change: list[float] | None = None


def action_bounds(spec: EnvSpec) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value of each element, as [(agents,) elements]."""
    leaves = spec.action_leaves.values()
    low, high = (np.concatenate([spec.per_agent(getattr(one, side)) for one in leaves], -1) for side in ("low", "high"))
    return low, high


def per_element(spec: EnvSpec, of_leaf: Callable[[Leaf], bool]) -> np.ndarray:
    """Something of each action leaf, repeated for each of one agent's elements."""
    leaves = spec.action_leaves.values()
    return np.repeat([of_leaf(leaf) for leaf in leaves], [flat_size(spec, leaf) for leaf in leaves])


def for_each_element(spec: EnvSpec, given: Any, role: str) -> list[float]:
    """A number for each element of one agent's action: from one for all, a list, or a dict by the action's entries."""
    sizes = {name.removeprefix("action_"): flat_size(spec, leaf) for name, leaf in spec.action_leaves.items()}
    if not (
        isinstance(spec.action, dict)
        and (isinstance(given, Mapping) or (len(sizes) > 1 and isinstance(given, list | tuple) and len(given) > 1))
    ):
        return _repeated(given, sum(sizes.values()), role)
    # A Dict's tensors are in alphabetical order, which may not be the order in which it was written.
    named = {tensor_name("", (key,))[1:]: one for key, one in given.items()} if isinstance(given, Mapping) else {}
    if named.keys() != sizes.keys():
        example = ", ".join(f"{name}: 1" for name in sizes)
        raise InputError(f"{role} cannot be {given!r}. Name each entry of the action, as in '{{{example}}}'.")
    return [value for name, size in sizes.items() for value in _repeated(named[name], size, f"{role} for {name}")]


def _repeated(given: Any, count: int, role: str) -> list[float]:
    try:
        values = np.array(given, np.float64).ravel()
    except (TypeError, ValueError):
        values = np.array([])
    if len(values) not in (1, count) or not np.isfinite(values).all():
        several = f", or a list of {count} in square brackets" if count > 1 else ", with a point for decimals"
        raise InputError(f"{role} cannot be {given!r}. Give one number in the action's own units{several}.")
    return np.broadcast_to(values, count).tolist()


def checked_fallback(spec: EnvSpec, given: Any) -> str | list[float] | None:
    if given is None or (isinstance(given, str) and given.strip().lower() == HOLD):
        return given and HOLD
    values, (low, high) = (
        np.array(for_each_element(spec, given, "The fallback, if it is not hold,")),
        action_bounds(spec),
    )
    is_whole = per_element(spec, lambda leaf: leaf.dtype.kind != "f")
    is_outside = (np.float32(values) < low.astype(np.float32)) | (np.float32(values) > high.astype(np.float32))
    # A smaller member's padding has no room, and is never read.
    for place in np.argwhere((is_outside & (low < high)) | (is_whole & (values % 1 != 0)))[:1]:
        kind = "a whole number" if is_whole[place[-1]] else "a value"
        raise InputError(
            f"The fallback cannot be {values[place[-1]]:g}. Give {kind} from {low[*place]:g} to {high[*place]:g}."
        )
    return values.tolist()


def check_has_bounds(spec: EnvSpec) -> None:
    boxes = [leaf for leaf in observed_leaves(spec).values() if not leaf.discrete]
    if boxes and not any((np.abs([leaf.low, leaf.high]) < 1e18).any() for leaf in boxes):
        raise InputError(
            "--check-bounds would check nothing, since the observation space has no bounds. Give its Box the range "
            "of each sensor and train again, or drop the flag."
        )
