"""Turning counts as SUMO's routes, through the user's own junction or through a plain one that fits them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrl.simulators.traffic.counts import Counts
from tfrl.simulators.traffic.sumo import building
from tfrl.simulators.traffic.sumo.building import SIDES, TURNS, Arm, Junction, exit_side
from tfrl.simulators.traffic.sumo.process import SumoProcess
from tfrl.simulators.traffic.sumo.session import Approach, Link, Program
from tfrl.support.errors import InputError
from tfrl.support.text import say_once

_LANE_FLOW, _TURN_LANE_FLOW = 600, 300  # vehicles an hour, beyond which a movement gets a lane more, or its own
_METRES, _SPEED = 250, 13.9
_WORDS = {"W": "west", "S": "south", "E": "east", "N": "north", "R": "right", "T": "through", "L": "left"}
_DIRECTIONS = {"R": "rR", "T": "sLR", "L": "lL", "U": "tT"}  # SUMO's, the likeliest first. Capitals are slight turns


def write_junction(counts: Counts, folder: Path) -> Path:
    counts = counts.with_u_turns_as("L")
    lanes = {side: _lanes(*(counts.peak_flow(side + turn) for turn in TURNS)) for side in SIDES}
    exits = dict.fromkeys(SIDES, 0)
    for side in SIDES:
        for turn in TURNS:
            to = exit_side(side, turn)
            exits[to] = max(exits[to], sum(turn in turns for turns in lanes[side]))
    if not (lanes["W"] + lanes["E"] and lanes["S"] + lanes["N"]):
        raise InputError(f"{counts.path} counts only one street, which needs no light. Add the street that crosses it.")
    arms = {side: Arm(lanes[side], exits[side], _METRES, _SPEED) for side in SIDES if lanes[side] or exits[side]}
    listed = "; ".join(f"from the {_WORDS[side]} {' '.join(own)}" for side, own in lanes.items() if own)
    say_once(f"note: Without a net, the junction is given these lanes, from the kerb: {listed}.")
    return building.write_net([Junction("junction", 0, arms, ("permissive then protected",) * 2)], folder)


def _lanes(right: float, through: float, left: float) -> list[str]:
    has_own_right = right > _TURN_LANE_FLOW or not through
    lanes = ["T"] * math.ceil((through if has_own_right else through + right) / _LANE_FLOW)
    if right:
        lanes = ["R", *lanes] if has_own_right else ["RT", *lanes[1:]]
    return lanes + ["L"] * math.ceil(left / _LANE_FLOW)


class Demand:
    def __init__(self, counts: Counts, programs: Sequence[Program], sumo: SumoProcess) -> None:
        if len(programs) > 1:
            raise InputError(
                f"{counts.path} counts one junction, and the net has {len(programs)} lights. Choose that one with "
                f"--env-arg signal=ID, from {', '.join(program.name for program in programs[:12])}."
            )
        roads: dict[str, list[Link]] = {}
        for link in programs[0].links:
            if not link.from_edge.startswith(":"):
                roads.setdefault(link.from_edge, []).append(link)
        ways = [(sumo.call(Approach, "approach", links[0].from_lane), links) for links in roads.values()]
        # A U-turn that the net lacks becomes the other turn that crosses the oncoming traffic.
        keeps_left = sum(approach.offset for approach, _ in ways) > 0
        turning_back = {
            _side(approach) + "U" for approach, links in ways if any(one.direction in "tT" for one in links)
        }
        self._counts = counts.with_u_turns_as("R" if keeps_left else "L", counts.movements - turning_back)
        self._routes = {name: _route(name, ways, counts.path) for name in self._counts.movements}

    def write(self, rng: np.random.Generator, folder: Path) -> Path:
        """Exactly the vehicles that were counted, each at a random time in its period."""
        trips = [
            (second, self._routes[name])
            for ((start, end), name), count in self._counts.vehicles.items()
            for second in rng.uniform(start, end - 1, count)
        ]
        return building.write_routes(trips, folder)


def _side(approach: Approach) -> str:
    return SIDES[round(approach.heading / 90) % 4]


def _route(name: str, ways: list[tuple[Approach, list[Link]]], path: Path) -> list[str]:
    side, turn = name[0], name[1]
    found = [(approach, links) for approach, links in ways if _side(approach) == side]
    if len(found) != 1:
        raise InputError(
            f"{path} counts traffic from the {_WORDS[side]}, where the light has {len(found)} roads. Check that north "
            "is up in the net, or make routes with SUMO's routeSampler.py and give those."
        )
    ((approach, links),) = found
    for direction in _DIRECTIONS[turn]:
        for link in links:
            if link.direction == direction:
                return [*approach.edges, link.to_edge]
    raise InputError(
        f"{path} counts {_WORDS[turn]} traffic from the {_WORDS[side]}, which the road {approach.edges[-1]} does not "
        "allow. Add that connection in netedit, or leave the movement out of the table."
    )
