"""What tfrl needs of SUMO's files: one signal's lanes and green phases, and when vehicles depart."""

import gzip
import math
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from tfrl.envs.traffic.interface import DECISION_SECONDS
from tfrl.errors import InputError, unknown

GREEN, _YELLOW = "Gg", "yY"
_USUAL_YELLOW = 3


class Signal(NamedTuple):
    name: str
    junction: str
    lanes: list[str]  # that vehicles enter by
    lane_of_link: dict[int, int]
    exits: list[list[str]]  # the lanes that each feeds
    right_turn: np.ndarray  # float [lanes]: serves nothing else
    greens: list[str]  # a letter for each link
    layout: np.ndarray  # float [phases, lanes]
    yellow_seconds: int

    def between(self, old: int, new: int) -> str:
        """Links that lose their green turn yellow, and the others stay as they are."""
        pairs = zip(self.greens[old], self.greens[new], strict=True)
        return "".join("y" if was in GREEN and becomes not in GREEN else was for was, becomes in pairs)


def read_signal(path: Path, name: str | None) -> Signal:
    net = _parse(path, "net")
    programs = {program.get("id", ""): program for program in net.iter("tlLogic")}
    if name is None and len(programs) != 1:
        cure = f"Choose one with signal=ID, from {', '.join(list(programs)[:12])}" if programs else "Add one in netedit"
        raise InputError(f"{path} has {len(programs)} traffic lights. {cure}.")
    if (name := name or next(iter(programs))) not in programs:
        raise unknown("signal", name, programs)
    try:
        return _signal(net, name, programs[name], path)
    except InputError:
        raise
    except (KeyError, IndexError, ValueError) as error:
        raise InputError(
            f"The traffic light {name} of {path} is incomplete ({error!r}). Run netconvert on it."
        ) from error


def _signal(net: ElementTree.Element, name: str, program: ElementTree.Element, path: Path) -> Signal:
    by_lane: dict[str, list[dict[str, str]]] = {}
    for link in (one.attrib for one in net.iter("connection") if one.get("tl") == name):
        if not link["from"].startswith(":"):  # a pedestrian crossing
            by_lane.setdefault(f"{link['from']}_{link['fromLane']}", []).append(link)
    lanes = list(by_lane.values())
    lane_of_link = {int(link["linkIndex"]): lane for lane, links in enumerate(lanes) for link in links}
    phases = [(phase.attrib["state"], float(phase.attrib["duration"])) for phase in program.iter("phase")]
    yellows = {state: seconds for state, seconds in phases if set(state) & set(_YELLOW)}
    served = {
        state: [any(state[int(link["linkIndex"])] in GREEN for link in links) for links in lanes]
        for state, _ in phases
        if state not in yellows
    }
    greens = [state for state, has_green in served.items() if any(has_green)]
    if len(greens) < 2:
        raise InputError(
            f"The traffic light {name} of {path} has fewer than two green phases, so nothing is to choose."
        )
    return Signal(
        name,
        {edge.get("id"): edge for edge in net.iter("edge")}[lanes[0][0]["from"]].attrib["to"],
        list(by_lane),
        lane_of_link,
        [sorted({f"{link['to']}_{link['toLane']}" for link in links}) for links in lanes],
        np.array([all(link["dir"] in "rR" for link in links) for links in lanes], np.float32),
        greens,
        np.array([served[state] for state in greens], np.float32),
        min(math.ceil(max(yellows.values(), default=_USUAL_YELLOW)), DECISION_SECONDS - 1),
    )


def departure_times(path: Path) -> np.ndarray:
    """Of each vehicle, and of each flow's beginning and end."""
    routes = _parse(path, "routes")
    texts = [one.get("depart", "") for tag in ("vehicle", "trip") for one in routes.iter(tag)]
    for parent in routes.iter():
        for flow in parent.findall("flow"):
            given = (parent.attrib if parent.tag == "interval" else {}) | flow.attrib
            if not given.keys() & {"end", "period", "vehsPerHour", "perHour", "probability"}:
                raise InputError(f"The flow {flow.get('id')} of {path} would be spread over a day. Give it an end.")
            texts += [given.get("begin", "0"), given.get("end", "")]
    clocks = [text.split(":")[::-1] for text in texts if re.fullmatch(r"([0-9]+:){0,3}[0-9]+\.?[0-9]*", text)]
    if not clocks:
        raise InputError(f"{path} has no vehicle, trip or flow with a time of departure. Check the file.")
    return np.array([np.dot(list(map(float, parts)), [1, 60, 3600, 86_400][: len(parts)]) for parts in clocks])


def _parse(path: Path, role: str) -> ElementTree.Element:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            return ElementTree.parse(file).getroot()
    except (OSError, EOFError, LookupError, ValueError, ElementTree.ParseError) as error:
        raise InputError(f"Cannot read {path} as a SUMO {role} file: {error}. Check the path and the file.") from error
