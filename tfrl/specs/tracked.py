"""Which elements of an observation the setting `track` means, and what its integrals do on a failed sensor."""

from collections.abc import Sequence

import numpy as np

from tfrl.specs import teams
from tfrl.specs.about import About
from tfrl.specs.elements import element_names, observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Leaf, tensor_name
from tfrl.support.errors import InputError, unknown

INTEGRAL = "integral"  # a slice of `state`
# The share of it that outlasts a step of the safe action. That lets the plant drift off, and the way back winds an
# integral up as an episode's start does, so one that is still full would overshoot. A glitch leaves most of it.
KEPT_ON_FALLBACK = 0.75


def tracked_elements(spec: EnvSpec, track: Sequence[Sequence[int | str]]) -> list[list[int]]:
    """For each loop, the places of its reading and of its set point in the flattened observation.

    A loop with only one place reads its error there.
    """
    loops = []
    for pair in track:
        places = [places_of(spec, item, "track") for item in pair]
        if len(places) == 2 and (len(places[0]) != len(places[1]) or places[0] == places[1]):
            raise InputError(
                f"track pairs {pair[0]} with {pair[1]}. Name a reading and its set point, which must be two different "
                "parts of the observation, of one size."
            )
        loops += [list(loop) for loop in zip(*places, strict=True)]
    return loops


def tracked_names(spec: EnvSpec, track: Sequence[Sequence[int | str]]) -> list[list[str]]:
    """The same loops by their elements' names. A team has them once for each member."""
    loops, leaves = tracked_elements(teams.any_member(spec), track), observed_leaves(spec)
    by_agent = [spec.per_agent(np.array(element_names({name: leaf}))) for name, leaf in leaves.items()]
    return [names[loop].tolist() for names in np.atleast_2d(np.concatenate(by_agent, -1)) for loop in loops]


def places_of(spec: EnvSpec, item: int | str, role: str) -> list[int]:
    """Where an index, a name or an entry lies in the flattened observation."""
    leaves = observed_leaves(spec)
    names, about = element_names(leaves), spec.about or About()
    if (element := about.element(str(item))) in names:
        return [names.index(element)]
    if isinstance(spec.observation, Leaf):
        if not (str(item).isdecimal() and int(item) < len(names)):
            own = "".join(f", {about.names[one]}" for one in names if one in about.names)
            raise InputError(f"{role} names {item!r}, but the observation's elements are 0 to {len(names) - 1}{own}.")
        return [int(item)]
    name = tensor_name("observation", (item,))
    if name in leaves:
        return [names.index(element) for element in element_names({name: leaves[name]})]
    if name not in names:
        raise unknown(
            f"entry in {role}:", item, {about.name(one).removeprefix("observation_") for one in (*leaves, *names)}
        )
    return [names.index(name)]
