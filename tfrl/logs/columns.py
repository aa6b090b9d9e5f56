"""The columns of a trace or a log: one for each number that a controller is shown, and for each that it chooses."""

from typing import NamedTuple

import numpy as np

from tfrl.specs import spaces, teams
from tfrl.specs.elements import element_bounds, element_names, observed_leaves
from tfrl.specs.env import ALIVE, MASK, EnvSpec
from tfrl.specs.spaces import Leaf

CONTROLLER, EPISODE, STEP = "controller", "episode", "step"  # a trace's first columns


class Column(NamedTuple):
    name: str
    low: float
    high: float
    is_whole: bool  # it holds codes or pixels
    is_action: bool
    is_optional: bool  # without it, every action was legal, or every member alive
    agent: int | None  # the member whose column it is, which means nothing while that member is not alive
    is_padding: bool  # its member is smaller than the team's largest, so it is always zero


def as_cell(text: str) -> str:
    """A spreadsheet would take some text for a formula."""
    return f"'{text}" if text[:1] in "=+-@" else text


def shown_leaves(spec: EnvSpec) -> dict[str, Leaf]:
    """All that a controller is shown."""
    leaves = observed_leaves(spec)
    if spec.masked:
        leaves[MASK] = spaces.discrete(np.full(spec.policy_inputs[MASK].shape, 2))
    if spec.members:
        leaves[ALIVE] = spaces.discrete(np.full(spec.team_shape, 2))
    return leaves


def logged_leaves(spec: EnvSpec) -> dict[str, Leaf]:
    return shown_leaves(spec) | spec.action_leaves


def columns_of(spec: EnvSpec) -> list[Column]:
    """In the order of `logged_leaves`."""
    members = [logged_leaves(member) for member in spec.members.values()]
    columns = []
    for key, leaf in logged_leaves(spec).items():
        has_agents = bool(members) and key != ALIVE
        is_padding = np.full(leaf.shape, has_agents)
        if has_agents:
            for agent, own in enumerate(members):
                is_padding[(agent, *teams.corner(own[key].shape))] = False
        names, (lows, highs) = element_names({key: leaf}), element_bounds({key: leaf})
        columns += [
            Column(
                name,
                float(low),
                float(high),
                is_whole=leaf.discrete or leaf.dtype == np.uint8,
                is_action=key in spec.action_leaves,
                is_optional=key in (MASK, ALIVE),
                agent=index[0] if has_agents else None,
                is_padding=bool(is_padding[index]),
            )
            for name, low, high, index in zip(names, lows, highs, np.ndindex(leaf.shape), strict=True)
        ]
    return columns
