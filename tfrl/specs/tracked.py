"""Which elements of an observation the setting `track` means."""

from collections.abc import Sequence

import numpy as np

from tfrl.specs import teams
from tfrl.specs.elements import element_names, observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Leaf, tensor_name
from tfrl.support.errors import InputError, unknown


def tracked_elements(spec: EnvSpec, track: Sequence[Sequence[int | str]]) -> list[list[int]]:
    """For each loop, the places of its reading and of its set point in the flattened observation.

    A loop with only one place reads its error there.
    """
    loops = []
    for pair in track:
        places = [_places(spec, item) for item in pair]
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


def _places(spec: EnvSpec, item: int | str) -> list[int]:
    leaves = observed_leaves(spec)
    names = element_names(leaves)
    if isinstance(spec.observation, Leaf):
        if not (str(item).isdecimal() and int(item) < len(names)):
            raise InputError(f"track names {item!r}, but the observation's elements are 0 to {len(names) - 1}.")
        return [int(item)]
    name = tensor_name("observation", (item,))
    if name in leaves:
        return [names.index(element) for element in element_names({name: leaves[name]})]
    if name not in names:
        raise unknown("entry in track:", item, {one.removeprefix("observation_") for one in (*leaves, *names)})
    return [names.index(name)]
