"""A made-up file of each kind, in any size, and its reader."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.config import yamlfile
from tfrl.runtime.manifest import Manifest, describe
from tfrl.simulators.pinball.maps import read_map
from tfrl.simulators.traffic.cityflow import USUAL_ROUTES, VEHICLE, read_flow, read_roadnet
from tfrl.simulators.traffic.counts import CountChoice, departures_of, read_turning_counts
from tfrl.simulators.traffic.tasks import HOUR, Arguments, tasks_for
from tfrl.specs import spaces
from tfrl.specs.contract import Contract
from tfrl.specs.env import EnvSpec
from tfrl.support.files import read_text

TASKS_FLOW = "tasks-flow.json"  # what a made-up table of tasks expects beside it


def config(settings: int) -> str:
    lines = (f"  name_{number}: [0.5, 1e-3, café]\n" for number in range(settings))
    return "algo: ppo\nenv_args:\n" + "".join(lines)


def pinball_map(polygons: int) -> str:
    return "ball 0.02\ntarget 0.9 0.2 0.04\nstart 0.2 0.9\n" + "polygon 0.4 0.4 0.6 0.4 0.5 0.6\n" * polygons


def roadnet(points: int) -> str:
    """Two approaches, whose roads are drawn with this many points."""
    ends = {"W": (-300, 0), "S": (0, -300), "E": (300, 0), "N": (0, 300)}
    roads = [
        {"id": name, "points": [{"x": x, "y": y} for x, y in np.linspace(end, (0, 0), points).tolist()]}
        | {"lanes": [{"maxSpeed": VEHICLE["maxSpeed"]}] * 2}
        for name, end in ends.items()
    ]
    links = [
        {"type": "go_straight", "startRoad": start, "endRoad": end, "laneLinks": [{"startLaneIndex": 1}]}
        for start, end in (("W", "E"), ("S", "N"))
    ]
    light = {"lightphases": [{"availableRoadLinks": [index]} for index in range(2)]}
    junction = {"virtual": False, "width": 10, "roadLinks": links, "trafficLight": light}
    return json.dumps({"intersections": [junction], "roads": roads}, indent=1)


def flow(vehicles: int) -> str:
    routes = list(USUAL_ROUTES)
    timings = ({"interval": 5, "startTime": number % HOUR, "endTime": number % HOUR} for number in range(vehicles))
    entries = [{"vehicle": VEHICLE, "route": routes[number % 8], **timing} for number, timing in enumerate(timings)]
    return json.dumps(entries, indent=1)


def counts(quarters: int) -> str:
    rows = (
        f"{quarter // 4}:{quarter % 4 * 15:02},{approach},{movement},{40 + quarter}\n"
        for quarter in range(quarters)
        for approach in "WSEN"
        for movement in "TL"
    )
    return "period,approach,movement,vehicles\n" + "".join(rows)


def tasks(rows: int) -> str:
    return "split,setting,flow\n" + f"train,8,{TASKS_FLOW}\n" * rows


def manifest(values: int) -> str:
    bound = np.arange(1, values + 1)
    contract = Contract(EnvSpec(spaces.box(-bound, bound, (values,)), spaces.discrete(3), masked=True), {"memory": 4})
    return json.dumps(describe(contract, None, {"formats": ["onnx"]}), indent=1)


class Reader(NamedTuple):
    make: Callable[[int], str]
    read: Callable[[Path], object]


READERS = {
    "config": Reader(config, lambda path: yamlfile.parse(read_text(path), path)),
    "map": Reader(pinball_map, read_map),
    "roadnet": Reader(roadnet, read_roadnet),
    "flow": Reader(flow, lambda path: read_flow(path, USUAL_ROUTES, HOUR)),
    "counts": Reader(counts, lambda path: departures_of(read_turning_counts(path, None, CountChoice()), None, False)),
    "tasks": Reader(tasks, lambda path: tasks_for(Arguments(tasks=str(path)))),
    "manifest": Reader(manifest, lambda path: Manifest(read_text(path), path).contract),
}
