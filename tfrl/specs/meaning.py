"""Whether two descriptions of the same tensors mean the same by them."""

import math

import numpy as np

from tfrl.specs import spaces, teams
from tfrl.specs.about import About
from tfrl.specs.elements import element_names, observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.specs.ranges import Ranges, boxes_of


def changes_of_description(before: EnvSpec, after: EnvSpec) -> list[str]:
    """In the names, the units and the length of a step. What only one of the two declares is no change."""
    old, new = before.about or About(), after.about or About()
    changes = [
        f"the {part} of {element} from {earlier[element]} to {later[element]}"
        for part, earlier, later in (("name", old.names, new.names), ("unit", old.units, new.units))
        for element in earlier
        if later.get(element, earlier[element]) != earlier[element]
    ]
    if old.step_seconds and new.step_seconds and not math.isclose(old.step_seconds, new.step_seconds, rel_tol=1e-6):
        changes.append(f"its step from {old.step_seconds:g} s to {new.step_seconds:g} s")
    return changes


def changes_of_bounds(before: EnvSpec, after: EnvSpec) -> list[str]:
    """Other bounds may be other units, or another order, unless both declare a unit for every element."""
    changes, earlier = [], observed_leaves(before)
    for name, leaf in observed_leaves(after).items():
        if name in earlier and leaf.shape == earlier[name].shape:
            elements = element_names({name: observed_leaves(teams.any_member(after))[name]})
            has_units = all(spec.about and set(elements) <= spec.about.units.keys() for spec in (before, after))
            old, new = spaces.bounds_text(earlier[name]), spaces.bounds_text(leaf)
            if old != new and not has_units:
                changes.append(f"the bounds of {name} from {old[:80]} to {new[:80]}")
    return changes


def changes_of_range(spec: EnvSpec, before: Ranges, after: Ranges) -> list[str]:
    """Readings that varied in both trainings, over ranges further apart than either is wide."""
    changes = []
    for name in (name for name in after if name in before and before[name].shape == after[name].shape):
        (old_low, old_high), (low, high) = (ends[name].reshape(2, -1).astype(np.float64) for ends in (before, after))
        with np.errstate(invalid="ignore"):
            spans = np.array([old_high - old_low, high - low])
            is_far = (spans > 0).all(0) & (np.maximum(low - old_high, old_low - high) > spans.max(0))
        if is_far.any():
            at = is_far.argmax()
            changes.append(
                f"the trained range of {element_names({name: boxes_of(spec)[name]})[at]} from {old_low[at]:.4g} to "
                f"{old_high[at]:.4g}, to {low[at]:.4g} to {high[at]:.4g}"
            )
    return changes
