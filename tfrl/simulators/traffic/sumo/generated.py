"""Made-up streets to meta-train on: three or four arms, shared lanes, turns that give way, and close neighbours."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfrl.simulators.traffic.periods import HOUR
from tfrl.simulators.traffic.sumo.building import TURNS, Arm, Junction, Lefts, exit_side, write_net, write_routes

_LONGEST_STREET = 3  # junctions
_BUSIEST_LANE = 450  # vehicles an hour
_LEFTS: dict[Lefts, float] = {
    "permissive": 0.25,
    "permissive then protected": 0.4,
    "one arm protected": 0.15,
    "protected": 0.12,
    "split": 0.08,
}


def write(rng: np.random.Generator, junctions: int, seconds: int, folder: Path) -> tuple[Path, Path]:
    """A net and its routes. Streets run from west to east, and share no traffic."""
    built: list[Junction] = []
    trips: list[tuple[float, list[str]]] = []
    while len(built) < junctions:
        length = min(int(rng.integers(1, _LONGEST_STREET + 1)), junctions - len(built))
        street = _street(rng, [f"J{len(built) + place:02}" for place in range(length)], 1000j * len(built))
        built += street
        trips += _trips(rng, street, seconds)
    vehicle = {"length": rng.uniform(4.3, 5), "minGap": rng.uniform(1.5, 2.5)}
    return write_net(built, folder), write_routes(trips, folder, **vehicle)


def _street(rng: np.random.Generator, names: list[str], place: complex) -> list[Junction]:
    main_lanes, main_speed = int(rng.choice([1, 2, 3], p=[0.35, 0.45, 0.2])), rng.choice([11.1, 13.9, 13.9, 19.4])
    street = []
    for at, name in enumerate(names):
        sides = rng.choice(["WSEN", "WSE", "WEN"], p=[0.6, 0.2, 0.2])
        side_lanes, side_speed = int(rng.integers(1, min(main_lanes, 2) + 1)), rng.choice([8.3, 13.9])
        arms = {}
        for side in sides:
            lanes, speed = (main_lanes, main_speed) if side in "WE" else (side_lanes, side_speed)
            turns = "".join(turn for turn in TURNS if exit_side(side, turn) in sides)
            arms[side] = Arm(_lanes(rng, turns, lanes), lanes, rng.uniform(70, 300), speed)
        lefts = [_lefts(rng, [arms[side] for side in pair if side in arms]) for pair in ("WE", "SN")]
        neighbours = {side: names[to] for side, to in (("W", at - 1), ("E", at + 1)) if 0 <= to < len(names)}
        street.append(Junction(name, place, arms, (lefts[0], lefts[1]), rng.choice([3, 3, 3, 4, 5]), neighbours))
        place += rng.uniform(60, 300)
    return street


def _lanes(rng: np.random.Generator, turns: str, count: int) -> list[str]:
    if count == 1:
        return [turns]
    lanes = ["T" if "T" in turns else ""] * count
    if "R" in turns:
        lanes[0] += "R"
    if "L" in turns:
        lanes[-1] = "L" if rng.random() < 0.5 else lanes[-1] + "L"
    return lanes


def _lefts(rng: np.random.Generator, arms: list[Arm]) -> Lefts:
    lefts = list(_LEFTS)[rng.choice(len(_LEFTS), p=list(_LEFTS.values()))]
    is_shared = any("L" in turns and turns != "L" for arm in arms for turns in arm.lanes)
    return "permissive then protected" if lefts == "protected" and is_shared else lefts


def _trips(rng: np.random.Generator, street: list[Junction], seconds: int) -> Iterator[tuple[float, list[str]]]:
    by_name, busiest = {junction.name: junction for junction in street}, _BUSIEST_LANE * rng.uniform(0.2, 1)
    shares = {}
    for junction in street:
        for side, arm in junction.arms.items():
            is_allowed = np.isin([*TURNS], [*"".join(arm.lanes)])
            weights = is_allowed * [rng.uniform(0.05, 0.5), 1, rng.uniform(0.05, 0.6)]
            shares[junction.name, side] = np.cumsum(weights / weights.sum())

    def route(junction: Junction, side: str) -> list[str]:
        out = exit_side(side, TURNS[np.searchsorted(shares[junction.name, side], rng.random())])
        if out in junction.neighbours:
            return [junction.road_in(side), *route(by_name[junction.neighbours[out]], exit_side(out, "T"))]
        return [junction.road_in(side), junction.road_out(out)]

    for junction in street:
        for side in junction.arms:
            if side in junction.neighbours:
                continue
            rate = busiest / HOUR * len(junction.arms[side].lanes) * rng.uniform(0.4 if side in "WE" else 0.1, 1)
            for second in rng.uniform(0, seconds, rng.poisson(rate * seconds)):
                yield second, route(junction, side)
