"""What a policy promises about unusable input and about the speed of its actions, as its manifest records it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.specs import ranges, spaces
from tfrl.specs.about import About
from tfrl.specs.elements import element_names
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.ranges import Ranges
from tfrl.specs.spaces import Leaf, tensor_name
from tfrl.support.errors import InputError

HOLD = "hold"
TRAINED = "trained"
_HOLD_UNDER_RATE_LIMIT = 3  # steps. A loop that must move slowly should ride out a reading or two


class Safeguards(NamedTuple):
    """By default there are none: an invalid row gives the first legal code, or the middle of its bounds."""

    safe_action: Sequence[float | None] | None = None  # for each element of one agent's action, where it has one
    hold_steps: int | None = 0  # invalid rows in a row that repeat the last action. None is without end
    check_bounds: bool | str = False
    valid_range: Mapping[str, Any] | None = None  # as `ranges.to_json` gives it
    max_action_change: Sequence[float] | None = None

    @staticmethod
    def of(
        spec: EnvSpec,
        fallback: Any = None,
        check_bounds: bool | str = True,
        hold_steps: int | None = None,
        max_action_change: Sequence[float] | None = None,
        seen: Ranges | None = None,
    ) -> "Safeguards":
        """From the values as users give them. No bounds are checked until it is known what training has `seen`."""
        holds = isinstance(fallback, str) and fallback.strip().lower() == HOLD
        if hold_steps is None and not holds:
            hold_steps = _HOLD_UNDER_RATE_LIMIT if max_action_change else 0
        valid = None
        if check_bounds and seen:
            valid = ranges.to_json((ranges.around if check_bounds == TRAINED else ranges.within_bounds)(spec, seen))
        safe_action = _safe_action(spec, None if holds else fallback)
        return Safeguards(safe_action, hold_steps, check_bounds, valid, max_action_change)

    def to_json(self) -> dict[str, Any]:
        is_named = any(value is not None for value in self.safe_action or ())
        return self._asdict() | {
            "fallback": HOLD if self.hold_steps is None else self.safe_action if is_named else None
        }

    @staticmethod
    def from_json(manifest: Mapping[str, Any]) -> "Safeguards":
        return Safeguards(**{name: manifest[name] for name in Safeguards._fields if name in manifest})

    def unnamed(self, spec: EnvSpec) -> list[int]:
        """The elements of the action that lack a safe value. A code needs none, since it has the first legal one."""
        is_code = per_element(spec, lambda leaf: leaf.discrete)
        values = self.safe_action or [None] * len(is_code)
        return [place for place, value in enumerate(values) if value is None and not is_code[place]]


def action_bounds(spec: EnvSpec) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value of each element, as [(agents,) elements]."""
    leaves = spec.action_leaves.values()
    low, high = (np.concatenate([spec.per_agent(getattr(one, side)) for one in leaves], -1) for side in ("low", "high"))
    return low, high


def centre_and_half_range(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What maps -1 to 1 onto the bounds. An element that lacks a bound keeps its scale."""
    low, high = np.maximum(low, -1e18), np.minimum(high, 1e18)
    bounded = (low > -1e18) & (high < 1e18)
    return np.where(bounded, (low + high) / 2, np.clip(0, low + 1, high - 1)), np.where(bounded, (high - low) / 2, 1)


def per_element(spec: EnvSpec, of_leaf: Callable[[Leaf], bool]) -> np.ndarray:
    """Something of each action leaf, repeated for each of one agent's elements."""
    leaves = spec.action_leaves.values()
    return np.repeat([of_leaf(leaf) for leaf in leaves], [flat_size(spec, leaf) for leaf in leaves])


def action_elements(spec: EnvSpec) -> list[str]:
    """The names of the elements of one agent's action, which in a team is as large as the largest member's."""
    shapes = {name: leaf.shape[len(spec.team_shape) :] for name, leaf in spec.action_leaves.items()}
    return element_names({name: spaces.box(0, 0, shape) for name, shape in shapes.items()})


def for_each_element(spec: EnvSpec, given: Any, role: str, allows_gaps: bool = False) -> list[Any]:
    """A number for each element of one agent's action: from one for all, a list, or a dict by entries or names.

    With `allows_gaps`, an element that is left out or null gets None.
    """
    sizes = {name.removeprefix("action_"): flat_size(spec, leaf) for name, leaf in spec.action_leaves.items()}
    own_names = [(spec.about or About()).names.get(element) for element in action_elements(spec)]
    if isinstance(given, Mapping) and given and set(given) <= set(own_names):
        values = [given.get(name) for name in own_names]
        return _repeated(values, len(values), role, allows_gaps)
    if not (
        isinstance(spec.action, dict)
        and (isinstance(given, Mapping) or (len(sizes) > 1 and isinstance(given, list | tuple) and len(given) > 1))
    ):
        return _repeated(given, sum(sizes.values()), role, allows_gaps)
    # A Dict's tensors are in alphabetical order, which may not be the order in which it was written.
    named = {tensor_name("", (key,))[1:]: one for key, one in given.items()} if isinstance(given, Mapping) else {}
    if not named or named.keys() - sizes.keys() or (sizes.keys() - named.keys() and not allows_gaps):
        example = ", ".join(f"{name}: 1" for name in sizes)
        raise InputError(f"{role} cannot be {given!r}. Name each entry of the action, as in '{{{example}}}'.")
    parts = (_repeated(named.get(name), size, f"{role} for {name}", allows_gaps) for name, size in sizes.items())
    return [value for part in parts for value in part]


def _repeated(given: Any, count: int, role: str, allows_gaps: bool) -> list[Any]:
    try:
        values = [None if one is None else float(one) for one in np.array(given, object).ravel()]
    except (TypeError, ValueError):
        values = []
    if len(values) not in (1, count) or not all(allows_gaps if one is None else np.isfinite(one) for one in values):
        several = f", or a list of {count} in square brackets" if count > 1 else ", with a point for decimals"
        raise InputError(f"{role} cannot be {given!r}. Give one number in the action's own units{several}.")
    return values if len(values) == count else values * count


def checked_action(spec: EnvSpec, given: Any, role: str) -> list[float | None]:
    """The elements of an action that a user names. Those that are left out are None."""
    listed, (low, high) = for_each_element(spec, given, role, allows_gaps=True), action_bounds(spec)
    values = np.array(listed, np.float64)
    is_whole = per_element(spec, lambda leaf: leaf.dtype.kind != "f")
    with np.errstate(over="ignore"):
        is_outside = (np.float32(values) < low.astype(np.float32)) | (np.float32(values) > high.astype(np.float32))
    # A smaller member's padding has no room, and is never read.
    is_wrong = (is_outside & (low < high)) | (is_whole & (values % 1 > 0))
    if is_wrong.any():
        place = np.argwhere(is_wrong)[0]
        kind = "a whole number" if is_whole[place[-1]] else "a value"
        raise InputError(
            f"{role} cannot be {values[place[-1]]:g}. Give {kind} from {low[*place]:g} to {high[*place]:g}."
        )
    return listed


def zero_where_possible(spec: EnvSpec) -> list[float | None]:
    """Zero is "off", for each element whose bounds include it or leave no choice. A first code needs no naming."""
    low, high = (np.atleast_2d(bound) for bound in action_bounds(spec))
    is_possible = (((low <= 0) & (high >= 0)) | (low == high)).all(0)
    is_possible &= ~per_element(spec, lambda leaf: leaf.discrete) | ((low < 0) & (high >= 0)).all(0)
    return [0.0 if one else None for one in is_possible]


def _safe_action(spec: EnvSpec, fallback: Any) -> list[float | None]:
    declared = spec.about.safe_action if spec.about else None
    usual = zero_where_possible(spec)
    if declared is not None and len(declared) == len(usual):  # a smaller member of a team has fewer elements
        usual = declared
    if fallback is None:
        return list(usual)
    named = checked_action(spec, fallback, "The fallback")
    return [otherwise if value is None else value for value, otherwise in zip(named, usual, strict=True)]
