"""Reads CityFlow's roadnet and flow files, and refuses what the built-in simulator would get wrong."""

import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import msgspec
import numpy as np

from tfrl.simulators.traffic.interface import USE_SUMO
from tfrl.simulators.traffic.phases import HEADING, MOVEMENTS, layout_of
from tfrl.support.errors import InputError
from tfrl.support.files import MIB, parse_json, read_text
from tfrl.support.text import say

Routes = dict[tuple[str, ...], int]  # the movement of each pair of roads
_Parsed = TypeVar("_Parsed")
_Time = Annotated[float, msgspec.Meta(ge=-1, le=1e12)]
_Metres = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]  # bounds also keep out NaN

MOST_BYTES = 64 * MIB
MOST_VEHICLES = 10_000_000
_TITLE = re.compile(r'(?:[^\[\]{}"\n]*+\n)*+(?=[ \t]*[\[{])')  # the lines above the first bracket

VEHICLE = {
    **{"length": 5.0, "maxSpeed": 11.11, "minGap": 2.5, "headwayTime": 2.0},
    **{"maxPosAcc": 2.0, "usualPosAcc": 2.0, "maxNegAcc": 4.5, "usualNegAcc": 4.5},
}
_ROAD_LENGTH, _JUNCTION_WIDTH = 300, 10
_TURNS = {"go_straight": ("T", 1), "turn_left": ("L", 0)}  # and the lane that each starts from

# The movement of each route, with the road names of CityFlow's own generator.
_ENTRIES = ("road_0_1_0", "road_1_0_1", "road_2_1_2", "road_1_2_3")
USUAL_ROUTES: Routes = {(_ENTRIES[index // 2], f"road_1_1_{HEADING[index]}"): index for index in range(len(MOVEMENTS))}


class _Record(msgspec.Struct, rename="camel"): ...


class _Point(_Record):
    x: _Metres
    y: _Metres


class _Lane(_Record):
    max_speed: float


class _Road(_Record):
    id: str
    points: Annotated[list[_Point], msgspec.Meta(min_length=2)]
    lanes: list[_Lane]


class _LaneLink(_Record):
    start_lane_index: int


class _Link(_Record):
    type: str
    start_road: str
    end_road: str
    lane_links: list[_LaneLink]


class _Phase(_Record):
    available_road_links: list[Annotated[int, msgspec.Meta(ge=0)]]


class _Light(_Record):
    lightphases: list[_Phase] = []


class _Intersection(_Record):
    virtual: bool
    width: float = 0
    road_links: list[_Link] = []
    traffic_light: _Light | None = None


class _Roadnet(_Record):
    intersections: list[_Intersection]
    roads: list[_Road]


class _Flow(_Record):
    vehicle: dict[str, float]
    route: tuple[str, ...]
    interval: Annotated[float, msgspec.Meta(ge=0.1, le=1e12)] = 1
    start_time: Annotated[float, msgspec.Meta(ge=0, le=1e12)] = 0
    end_time: _Time = -1


_KEYS = {
    key.lower(): key
    for keys in (VEHICLE, *(kind.__struct_encode_fields__ for kind in _Record.__subclasses__()))
    for key in keys
}


class Roadnet(NamedTuple):
    layout: np.ndarray  # bool [phases, movements]
    routes: Routes


def read_roadnet(path: Path) -> Roadnet:
    net = _parse(path, _Roadnet, "roadnet")
    junctions, roads = [one for one in net.intersections if not one.virtual], {road.id: road for road in net.roads}
    if len(junctions) != 1:
        raise InputError(f"{path} has {len(junctions)} junctions, and tfrl controls one. {USE_SUMO}")
    if len(links := junctions[0].road_links) > 4 * len(MOVEMENTS):  # fewer get a more telling refusal below
        raise InputError(f"{path} has {len(links):,} road links, for {len(MOVEMENTS)} movements. {USE_SUMO}")
    names = [_movement_of(link, roads, path) for link in links]
    if not math.isclose(junctions[0].width, _JUNCTION_WIDTH):
        raise InputError(f"{path}: the junction's width is {junctions[0].width:g}, not {_JUNCTION_WIDTH}. {USE_SUMO}")
    if len(set(names)) < len(names):
        raise InputError(f"{path} has two road links for one movement, as with a fifth arm. {USE_SUMO}")
    phases = [phase.available_road_links for phase in (junctions[0].traffic_light or _Light()).lightphases]
    if any(index >= len(links) for phase in phases for index in phase):
        raise InputError(f"{path}: a light phase names a road link beyond the {len(links)} that exist. Correct it.")
    if not any(phases):
        raise InputError(f"{path}: the junction has no light phases. Add them under trafficLight, as lightphases.")
    layout = layout_of([[names[index] for index in phase] for phase in phases if phase], path)
    routes: Routes = {
        (link.start_road, link.end_road): MOVEMENTS.index(name) for link, name in zip(links, names, strict=True)
    }
    return Roadnet(layout, routes)


def _movement_of(link: _Link, roads: dict[str, _Road], path: Path) -> str:
    if (kind := link.type.strip().lower()) not in _TURNS:
        raise InputError(f"{path}: {link.start_road} has a link of the type {link.type}. {USE_SUMO}")
    turn, lane = _TURNS[kind]
    for name in (link.start_road, link.end_road):
        if name not in roads:
            raise InputError(f"{path}: a road link names {name}, which is not among the roads. Correct it.")
        road = roads[name]
        length = np.hypot(*np.diff([(point.x, point.y) for point in road.points], axis=0).T).sum()
        facts = [("lane count", len(road.lanes), 2), ("length", length, _ROAD_LENGTH)]
        for fact, found, covered in facts + [("maxSpeed", one.max_speed, VEHICLE["maxSpeed"]) for one in road.lanes]:
            if not math.isclose(found, covered, rel_tol=1e-3):
                raise InputError(f"{path}: {name} has a {fact} of {found:g}, not {covered:g}. {USE_SUMO}")
    if {one.start_lane_index for one in link.lane_links} != {lane}:
        raise InputError(f"{path}: {link.type} from {link.start_road} does not have lane {lane} alone. {USE_SUMO}")
    before, end = roads[link.start_road].points[-2:]
    return "WSEN"[round(math.atan2(end.y - before.y, end.x - before.x) / (math.pi / 2)) % 4] + turn


def read_flow(path: Path, routes: Routes, seconds: int) -> np.ndarray:
    """The departures [seconds, movements]."""
    departures, vehicles, late = np.zeros((seconds, len(MOVEMENTS)), np.int64), 0, 0
    any_case = {_folded(route): movement for route, movement in routes.items()}
    for number, entry in enumerate(_parse(path, list[_Flow], "flow"), 1):
        where = f"{path}, entry {number}"
        for name, covered in VEHICLE.items():
            if not math.isclose(entry.vehicle.get(name, math.nan), covered, rel_tol=1e-3):
                raise InputError(
                    f"{where}: the vehicle's {name} is {entry.vehicle.get(name)}, not {covered}. {USE_SUMO}"
                )
        if (movement := routes.get(entry.route, any_case.get(_folded(entry.route)))) is None:
            raise InputError(
                f"{where}: the route {' > '.join(entry.route)} is no left turn or through movement of this junction. "
                f"Give the flow with its own roadnet, and without tasks. If it is a right turn: {USE_SUMO}"
            )
        if entry.end_time != -1 and entry.end_time < entry.start_time:
            raise InputError(f"{where}: endTime is before startTime. Correct it, or use -1 for no end.")
        total, within = (
            max(0, math.floor((end - entry.start_time) / entry.interval + 1e-9) + 1)
            for end in (seconds - 1 if entry.end_time == -1 else entry.end_time, seconds - 1)
        )
        if (vehicles := vehicles + min(total, within)) > MOST_VEHICLES:
            raise InputError(f"{where}: over {MOST_VEHICLES:,} vehicles depart by here. Check interval and endTime.")
        times = np.ceil(entry.start_time + entry.interval * np.arange(min(total, within)) - 1e-6).astype(int)
        np.add.at(departures[:, movement], times, 1)
        late += total - len(times)
    if late:
        say(f"warning: {late:,} vehicles of {path} depart after {seconds:,} s. Raise seconds to keep them.")
    return departures


def holds_json(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return True
    title = _TITLE.match(text := read_text(path, MOST_BYTES))
    # A table may have a line such as [Main Street] above its header.
    return bool(title and re.compile(r"\s*+(?:\{|\[\s*+[{\]])").match(text, title.end()))


def _folded(route: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(road.strip().lower() for road in route)


@lru_cache(1024)
def _usual_key(key: str) -> str:
    """`startTime` for `StartTime` or `start_time`, which would otherwise give way to the default unnoticed."""
    return _KEYS.get(re.sub(r"[\s_-]", "", key.lower()), key)


def _parse(path: Path, kind: type[_Parsed], role: str) -> _Parsed:
    text = read_text(path, MOST_BYTES)
    if title := _TITLE.match(text):
        text = "\n" * title[0].count("\n") + text[title.end() :]  # messages keep their line numbers
    try:
        return msgspec.convert(parse_json(text, path, _usual_key), kind, strict=False)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(f"{path} is not a CityFlow {role} file: {error}. Check the file, and the argument.") from error
