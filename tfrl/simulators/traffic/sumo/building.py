"""Builds plain junctions with SUMO's netconvert, and writes vehicles for them."""

import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, ElementTree, SubElement

from tfrl.simulators.traffic.sumo.intergreens import USUAL_YELLOW, right_of_way
from tfrl.simulators.traffic.sumo.process import sumo_program

SIDES = "WSEN"  # anticlockwise
TURNS = "RTL"  # from the kerb
_MAIN_SECONDS, _TURN_SECONDS = 30, 8

# How left turns from opposite arms are served.
Lefts = Literal["permissive", "permissive then protected", "one arm protected", "protected", "split"]


class Arm(NamedTuple):
    lanes: list[str]  # the turns that each lane in allows, from the kerb
    exits: int  # lanes out
    metres: float
    speed: float


class Junction(NamedTuple):
    name: str
    place: complex
    arms: Mapping[str, Arm]  # by side
    lefts: tuple[Lefts, Lefts]  # west and east, then south and north
    yellow_seconds: int = USUAL_YELLOW
    neighbours: Mapping[str, str] = {}  # the junction at the far end of an arm

    def far_end(self, side: str) -> str:
        return self.neighbours.get(side, f"{self.name}{side}")

    def road_in(self, side: str) -> str:
        return f"{self.far_end(side)}-{self.name}"

    def road_out(self, side: str) -> str:
        return f"{self.name}-{self.far_end(side)}"


def exit_side(side: str, turn: str) -> str:
    return SIDES[(SIDES.index(side) + 1 + TURNS.index(turn)) % 4]


def write_net(junctions: Sequence[Junction], folder: Path) -> Path:
    roots = {name: Element(name) for name in ("nodes", "edges", "connections", "tlLogics")}
    for junction in junctions:
        _add_roads(junction, roots["nodes"], roots["edges"])
        _add_light(junction, roots["connections"], roots["tlLogics"])
    for name, root in roots.items():
        ElementTree(root).write(folder / f"{name}.xml")
    program, variables = sumo_program("netconvert")
    files = ["-n", "nodes.xml", "-e", "edges.xml", "-x", "connections.xml", "-i", "tlLogics.xml"]
    command = [program, *files, "--no-turnarounds", "--xml-validation=never", "-o", "built.net.xml"]
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return folder / "built.net.xml"


def write_routes(trips: Iterable[tuple[float, Sequence[str]]], folder: Path, **vehicle_type: float) -> Path:
    """`trips` are times of departure, each with its edges."""
    root = Element("routes")
    _add(root, "vType", id="car", **vehicle_type)
    for number, (second, edges) in enumerate(sorted(trips)):
        start = {"depart": f"{second:.1f}", "departLane": "best", "departSpeed": "max"}
        _add(_add(root, "vehicle", id=number, type="car", **start), "route", edges=" ".join(edges))
    ElementTree(root).write(path := folder / "built.rou.xml", "utf-8")
    return path


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return SubElement(parent, tag, {name.rstrip("_"): str(value) for name, value in attributes.items()})


def _add_roads(junction: Junction, nodes: Element, edges: Element) -> None:
    name, place = junction.name, junction.place
    _add(nodes, "node", id=name, x=place.real, y=place.imag, type="traffic_light")
    for side, arm in junction.arms.items():
        far_end = junction.far_end(side)
        roads = [(junction.road_in(side), far_end, name, len(arm.lanes))]
        if side not in junction.neighbours:  # which adds the road out as one of its own
            end = place - arm.metres * 1j ** SIDES.index(side)
            _add(nodes, "node", id=far_end, x=end.real, y=end.imag)
            roads.append((junction.road_out(side), name, far_end, arm.exits))
        for road, start, stop, lanes in roads:
            if lanes:
                _add(edges, "edge", id=road, from_=start, to=stop, numLanes=lanes, speed=arm.speed)


def _add_light(junction: Junction, connections: Element, programs: Element) -> None:
    program = _add(programs, "tlLogic", id=junction.name, type="static", programID=0, offset=0)
    links: list[str] = []
    for side, arm in junction.arms.items():
        for turn in TURNS:
            lanes = [lane for lane, turns in enumerate(arm.lanes) if turn in turns]
            for order, lane in enumerate(lanes):
                exits = junction.arms[to := exit_side(side, turn)].exits
                to_lane = max(exits - len(lanes) + order, 0) if turn == "L" else min(order, exits - 1)
                way = {"from": junction.road_in(side), "to": junction.road_out(to), "fromLane": lane, "toLane": to_lane}
                _add(connections, "connection", **way)
                _add(programs, "connection", **way, tl=junction.name, linkIndex=len(links))
                links.append(side + turn)
    greens: dict[str, int] = {}
    for letters, seconds in _phases(junction, set(links)):
        if set(state := "".join(letters.get(link, "r") for link in links)) != {"r"}:
            greens.setdefault(state, seconds)
    states = list(greens)
    for state, following in zip(states, states[1:] + states[:1], strict=True):
        _add(program, "phase", duration=greens[state], state=state)
        pairs = zip(state, following, strict=True)
        if (yellow := "".join("y" if right_of_way(new) < right_of_way(old) else old for old, new in pairs)) != state:
            _add(program, "phase", duration=junction.yellow_seconds, state=yellow)


def _phases(junction: Junction, links: set[str]) -> Iterator[tuple[dict[str, str], int]]:
    """Each one's letters by side and turn, and its seconds in the junction's own plan."""
    for pair, lefts in zip(("WE", "SN"), junction.lefts, strict=True):
        alone = [dict.fromkeys((side + turn for turn in TURNS), "G") for side in pair]
        if lefts == "split" or not all(links & own.keys() for own in alone):
            yield from ((own, _MAIN_SECONDS) for own in alone)
            continue
        turning = [f"{side}L" for side in pair]
        yield alone[0] | alone[1] | dict.fromkeys(turning, "r" if lefts == "protected" else "g"), _MAIN_SECONDS
        if lefts == "one arm protected":
            yield alone[turning[0] not in links], _TURN_SECONDS
        elif lefts != "permissive":
            yield dict.fromkeys(turning, "G"), _TURN_SECONDS
