"""What tfrl needs of SUMO's files: one signal's lanes and green phases, and when vehicles depart."""

import gzip
import io
import math
import re
import zlib
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.parsers import expat

import numpy as np

from tfrl.simulators.traffic.cityflow import MOST_VEHICLES
from tfrl.simulators.traffic.interface import DECISION_SECONDS
from tfrl.support.errors import InputError, unknown
from tfrl.support.files import MIB, MOST_LEVELS, TOO_DEEP, check_size, read_bytes

GREEN, _YELLOW = "Gg", "yY"
_USUAL_YELLOW = 3
MOST_BYTES = 512 * MIB  # once unpacked
MOST_PHASES = MOST_LINKS = 1000  # of the signal that is controlled
_RATES = ("period", "vehsPerHour", "perHour", "probability")
_TIME = re.compile(r"([0-9]{1,12}:){0,3}([0-9]{1,12}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?0*[0-9])?")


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
        hint = f"Choose one with --env-arg signal=ID, from {', '.join(list(programs)[:12])}"
        hint = hint if programs else "Check that it is the net and not the routes, and add one in netedit"
        raise InputError(f"{path} has {len(programs)} traffic lights. {hint}.")
    if (name := name or next(iter(programs), "")) not in programs:
        # YAML reads an id such as 007 or 1_2 as a number.
        if len(alike := [one for one in programs if one.replace("_", "").lstrip("0") == name]) != 1:
            raise unknown("signal", name, programs)
        name = alike[0]
    try:
        return _signal(net, name, programs[name], path)
    except InputError:
        raise
    except (KeyError, IndexError, ValueError, OverflowError) as error:
        raise InputError(
            f"The traffic light {name} of {path} is incomplete ({error!r}). Correct it, or build the net again from "
            "its sources. netconvert -s FILE names the fault."
        ) from error


def _signal(net: ElementTree.Element, name: str, program: ElementTree.Element, path: Path) -> Signal:
    by_lane: dict[str, list[dict[str, str]]] = {}
    for link in (one.attrib for one in net.iter("connection") if one.get("tl") == name):
        if not link["from"].startswith(":"):  # a pedestrian crossing
            by_lane.setdefault(f"{link['from']}_{link['fromLane']}", []).append(link)
    lanes = list(by_lane.values())
    lane_of_link = {int(link["linkIndex"]): lane for lane, links in enumerate(lanes) for link in links}
    phases = [(phase.attrib["state"], float(phase.attrib["duration"])) for phase in program.iter("phase")]
    if len(phases) > MOST_PHASES or sum(map(len, lanes)) > MOST_LINKS:
        raise InputError(
            f"The traffic light {name} of {path} has over {MOST_PHASES:,} phases or {MOST_LINKS:,} links. Split it."
        )
    if not all(seconds >= 0 for _, seconds in phases):
        raise InputError(f"The traffic light {name} of {path} has a duration that is not 0 or more. Correct it.")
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
    vehicles = 0.0
    for parent in routes.iter():
        for flow in parent.findall("flow"):
            inherited = parent.attrib if parent.tag == "interval" else {}
            given = {key: inherited[key] for key in ("begin", "end", *_RATES) if key in inherited} | flow.attrib
            if not given.keys() & {"end", *_RATES}:
                raise InputError(f"The flow {flow.get('id')} of {path} would be spread over a day. Give it an end.")
            if (vehicles := vehicles + _vehicles_asked(given)) > MOST_VEHICLES:
                raise InputError(
                    f"The flows of {path}, up to {flow.get('id')}, ask for over {MOST_VEHICLES:,} vehicles. "
                    "Check their number, period and vehsPerHour."
                )
            texts += [given.get("begin", "0"), given.get("end", "")]
    times = [seconds for seconds in map(_seconds, texts) if seconds is not None]
    if not times:
        raise InputError(f"{path} has no vehicle, trip or flow with a time of departure. Check the file.")
    return np.array(times)


def _seconds(text: str) -> float | None:
    """None for a word such as `triggered`, and for a mistake, which SUMO reports."""
    if not _TIME.fullmatch(text := text.strip()):
        return None
    return sum(float(part) * unit for part, unit in zip(text.split(":")[::-1], (1, 60, 3600, 86_400), strict=False))


def _vehicles_asked(flow: dict[str, str]) -> float:
    """A flow's number or, where it has a rate, its vehicles in the first hour."""
    try:
        if "number" in flow:
            return abs(float(flow["number"]))
        hourly = 3600 / float(flow["period"]) if "period" in flow else flow.get("vehsPerHour", flow.get("perHour", 0))
        begin, end = _seconds(flow.get("begin", "")) or 0, _seconds(flow.get("end", "")) or math.inf
        return abs(float(hourly)) * min(1, abs(end - begin) / 3600)
    except (ValueError, ZeroDivisionError):  # a distribution, or a mistake that SUMO reports
        return 0


def _parse(path: Path, role: str) -> ElementTree.Element:
    """Drives expat itself, since ElementTree's parser cannot be stopped at an entity or at a depth."""
    builder, parser, depth = ElementTree.TreeBuilder(), expat.ParserCreate(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MOST_LEVELS:
            raise InputError(f"{path}, line {parser.CurrentLineNumber} is {TOO_DEEP}. Check that its tags are closed.")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_declaration(*_: object) -> None:
        raise InputError(
            f"{path}, line {parser.CurrentLineNumber} declares an XML entity or default, which could grow without "
            "bound. Write the values out, and remove the DOCTYPE."
        )

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.EntityDeclHandler = parser.AttlistDeclHandler = refuse_declaration
    try:
        parser.Parse(_unpacked(path), True)
    except InputError:
        raise
    except (OSError, EOFError, LookupError, ValueError, zlib.error, expat.ExpatError) as error:
        raise InputError(f"Cannot read {path} as a SUMO {role} file: {error}. Check the path and the file.") from error
    return builder.close()


def _unpacked(path: Path) -> bytes:
    if (data := read_bytes(path, MOST_BYTES)).startswith(b"\x1f\x8b"):
        with gzip.open(io.BytesIO(data)) as file:
            check_size(file.seek(MOST_BYTES + 1), MOST_BYTES, f"{path}, unpacked,")  # measures, and keeps nothing
        return gzip.decompress(data)
    return data
