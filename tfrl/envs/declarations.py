"""Reads what an environment declares beside its spaces: a safe action, the length of a step, names and units."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.specs import spaces, teams
from tfrl.specs.about import About
from tfrl.specs.elements import element_names
from tfrl.specs.env import EnvSpec
from tfrl.specs.safeguards import checked_action, zero_where_possible
from tfrl.specs.spaces import Leaf, Space
from tfrl.support.errors import InputError, unknown

_LONGEST_TEXT = 80


def read_about(env: Any, spec: EnvSpec) -> About:
    """What lies inside a wrapper that changes observations or actions does not describe those of the policy."""
    member = teams.any_member(spec)
    names: dict[str, str] = {}
    for side, space in (("observation", member.observation), ("action", member.action)):
        names |= _names(_declared(env, f"{side}_names", side), space, side)
    if repeated := [name for name in names.values() if list(names.values()).count(name) > 1]:
        raise InputError(f"The environment gives the name {repeated[0]!r} twice. Give each element a name of its own.")
    about = About(None, _seconds(_declared(env, "step_seconds")), names)
    is_unwrapped = all(len(list(_layers(env, side))) == len(list(_layers(env))) for side in ("observation", "action"))
    units = _units(_declared(env, "units"), member, about, is_unwrapped)
    return replace(about, units=units, safe_action=_safe_action(env, spec.described(about)))


def _layers(env: Any, side: str | None = None) -> Iterator[Any]:
    """The environment and what it wraps, outermost first, up to a wrapper that changes this side."""
    while env is not None:
        yield env
        if side and _changes(env, side):
            return
        attributes = getattr(env, "__dict__", {})
        inner = attributes.get("env") if hasattr(env, "unwrapped") and env.unwrapped is not env else None
        env = inner or next(iter(attributes.get("envs", ()) if isinstance(env, gym.vector.VectorEnv) else ()), None)


def _changes(wrapper: Any, side: str) -> bool:
    kinds = {
        "observation": (gym.ObservationWrapper, gym.vector.VectorObservationWrapper),
        "action": (gym.ActionWrapper, gym.vector.VectorActionWrapper),
    }
    if isinstance(wrapper, gym.wrappers.ClipAction | gym.wrappers.vector.ClipAction):
        return False
    return isinstance(wrapper, kinds[side]) or (
        isinstance(wrapper, gym.Wrapper) and getattr(wrapper, f"{side}_space") != getattr(wrapper.env, f"{side}_space")
    )


def _declared(env: Any, name: str, side: str | None = None) -> Any:
    return next((value for layer in _layers(env, side) if (value := getattr(layer, name, None)) is not None), None)


def _safe_action(env: Any, spec: EnvSpec) -> list[float | None] | None:
    usual, given = zero_where_possible(spec), _declared(env, "safe_action", "action")
    if given is not None and not callable(given):
        named = checked_action(spec, given, "The environment's safe_action")
        return [otherwise if value is None else value for value, otherwise in zip(named, usual, strict=True)]
    *_, wrapper = _layers(env, "action")
    if _changes(wrapper, "action") and not _keeps_zero(wrapper):  # rescaled to -1 to 1, zero may be half power
        return [None] * len(usual)
    return None


def _keeps_zero(wrapper: Any) -> bool:
    if not isinstance(wrapper, gym.ActionWrapper) or not isinstance(wrapper.action_space, gym.spaces.Box):
        return False
    inside = wrapper.action(np.zeros(wrapper.action_space.shape, wrapper.action_space.dtype))
    declared = _declared(wrapper.env, "safe_action")
    return isinstance(inside, np.ndarray) and np.allclose(inside, 0 if declared is None else declared)


def _seconds(given: Any) -> float | None:
    if given is not None and not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise InputError(f"The environment's step_seconds is {given!r}. Make it a number of seconds above zero.")
    return None if given is None else float(given)


def _names(given: Any, space: Space, side: str) -> dict[str, str]:
    """A list for one array, or for a Dict a name or a list for each entry that is to have any."""
    if given is None:
        return {}
    leaves, role = spaces.named_leaves(space, side), f"The environment's {side}_names"
    if isinstance(space, dict) != isinstance(given, Mapping):
        form = "a dict with a list for each entry" if isinstance(space, dict) else "a list with a name for each element"
        raise InputError(f"{role} is {given!r}. Make it {form}.")
    if not isinstance(given, Mapping):
        return _listed(given, {name: leaf for name, (_, leaf) in leaves.items()}, role)
    names: dict[str, str] = {}
    for key, listed in given.items():
        entry = {name: leaf for name, (path, leaf) in leaves.items() if path[0] == key}
        if not entry:
            raise unknown(f"entry in {side}_names:", str(key), [str(path[0]) for path, _ in leaves.values()])
        names |= _listed(listed, entry, f"{role} for {key}")
    return names


def _listed(given: Any, leaves: Mapping[str, Leaf], role: str) -> dict[str, str]:
    elements, names = element_names(leaves), np.array(given, object).ravel().tolist()
    if len(names) != len(elements):
        raise InputError(f"{role} has {len(names)} names for {len(elements)} elements. Give one for each.")
    for name in names:
        if not is_label(name) or name.isdecimal():
            raise InputError(f"{role} has {name!r}. Make each name up to {_LONGEST_TEXT} letters, and no number.")
    return dict(zip(elements, names, strict=True))


def _units(given: Any, spec: EnvSpec, about: About, is_unwrapped: bool) -> dict[str, str]:
    """Its keys are names, or entries of a Dict. Any other use of so common an attribute is not meant for tfrl."""
    if not (isinstance(given, Mapping) and all(isinstance(unit, str) for unit in given.values())):
        return {}
    known = {name: [element] for element, name in about.names.items()}
    if is_unwrapped:
        for side, space in (("observation", spec.observation), ("action", spec.action)):
            for name, (path, leaf) in spaces.named_leaves(space, side).items():
                elements = element_names({name: leaf})
                known = {str(path[-1]) if path else name: elements} | {one: [one] for one in elements} | known
    for name, unit in given.items():
        if not is_label(unit or "-"):
            raise InputError(f"The environment's unit of {name} is {unit!r}. Make it up to {_LONGEST_TEXT} letters.")
    # Other keys may be numbers in `info`, which a limit can name.
    by_element = {element: unit for name, unit in given.items() for element in known.get(name, [str(name)])}
    return {element: unit for element, unit in by_element.items() if unit}


def is_label(given: Any) -> bool:
    return isinstance(given, str) and 0 < len(given) <= _LONGEST_TEXT and given.isprintable()
