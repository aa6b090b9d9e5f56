"""From the environment's arguments to the junctions that its episodes are drawn from."""

import os
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

import numpy as np

from tfrl.simulators.traffic import cityflow
from tfrl.simulators.traffic.counts import CountChoice, departures_of, read_turning_counts
from tfrl.simulators.traffic.interface import Padding, Seconds
from tfrl.simulators.traffic.phases import MOVEMENTS, SETTINGS, Phases, read_phases
from tfrl.support.errors import InputError, unknown
from tfrl.support.limits import check_memory
from tfrl.support.tables import folded, read_table
from tfrl.support.text import say

HOUR = 3600


class Arguments(Padding, frozen=True, kw_only=True):
    roadnet: str | None = None
    flow: str | None = None
    phases: Phases | None = None
    vary_phases: bool = True  # where nothing else gives them
    tasks: str | None = None
    split: str | None = None
    seconds: Seconds | None = None
    right_turns: Literal["refuse", "skip"] = "refuse"
    date: str | int | None = None
    site: str | int | None = None


class Task(NamedTuple):
    layout: np.ndarray  # bool [phases, movements]
    departures: np.ndarray | None  # [draws, seconds, movements], or None where demand is made up afresh


class _Demand(NamedTuple):
    flow: Path
    departures: np.ndarray
    is_used: np.ndarray  # bool [movements]


def tasks_for(given: Arguments) -> list[Task]:
    if given.tasks is not None:
        if given.roadnet or given.flow or given.phases:
            raise InputError("A table of tasks gives the flows and phases. Leave out roadnet, flow and phases.")
        return _listed(Path(given.tasks), given)
    if given.split is not None:
        raise InputError("split picks rows of a table of tasks. Give tasks=FILE too.")
    roadnet = None if given.roadnet is None else cityflow.read_roadnet(Path(given.roadnet))
    if given.vary_phases and given.flow is None and given.phases is None and roadnet is None:
        return [Task(layout, None) for layout in map(read_phases, SETTINGS) if layout.any(0).all()]
    layout = (
        roadnet.layout if roadnet and given.phases is None else read_phases(8 if given.phases is None else given.phases)
    )
    return [_task(layout, None if given.flow is None else _read_demand(Path(given.flow), roadnet, given))]


def _read_demand(flow: Path, roadnet: cityflow.Roadnet | None, given: Arguments) -> _Demand:
    if cityflow.holds_json(flow):
        routes = roadnet.routes if roadnet else cityflow.USUAL_ROUTES
        departures = cityflow.read_flow(flow, routes, given.seconds or HOUR)[None]
    else:
        counts = read_turning_counts(flow, given.seconds, CountChoice(date=given.date, site=given.site))
        departures = departures_of(counts, given.seconds, given.right_turns == "skip")
    if not (is_used := np.asarray(departures.any((0, 1)))).any():
        raise InputError(f"No vehicle of {flow} departs within the episode. Check the file, or raise seconds.")
    return _Demand(flow, departures, is_used)


def _task(layout: np.ndarray, demand: _Demand | None) -> Task:
    for index in np.flatnonzero(~layout.any(0)):
        if demand is None or demand.is_used[index]:
            traffic = f"traffic in {demand.flow.name}" if demand else "traffic"
            say(f"warning: {MOVEMENTS[index]} has {traffic} and no phase, so those vehicles wait to the end.")
    return Task(layout, demand.departures if demand else None)


def _listed(table: Path, given: Arguments) -> list[Task]:
    rows = read_table(table, ("setting", "flow"))
    splits = {folded(row.get("split", "")) for _, row in rows}
    split = folded(given.split or ("train" if any(name.startswith("train") for name in splits) else ""))
    if split and not any(name.startswith(split) for name in splits):
        if not any(splits):
            raise InputError(f"{table} has no splits. Leave split out, or add a column of that name.")
        raise unknown("split", given.split, splits - {""})
    tasks, size, files_in = [], 0, cache(_files_by_lower_case)
    demand_of = cache(lambda flow: _read_demand(flow, None, given))
    for where, row in rows:
        if split and not row.get("split"):  # as merged cells leave it
            say(f"warning: {where} is skipped: its split is empty. Fill it in on every row.")
        elif folded(row.get("split", "")).startswith(split):
            if flow := _find_flow(row["flow"], table.parent, files_in):
                try:
                    layout = read_phases(row["setting"])
                except InputError as error:
                    raise InputError(f"{where}: {error}") from error
                tasks.append(_task(layout, demand := demand_of(flow)))
                size += demand.departures.nbytes
                check_memory(size, f"{where}: the demand up to here", "Use fewer or shorter tasks.")
            else:
                say(f"warning: {where} is skipped: there is no {row['flow']} beside the table or in flows/.")
    if not tasks:
        raise InputError(f"None of the flows that {table} names was found. Put them beside it, or in flows/.")
    return tasks


def _find_flow(name: str, beside: Path, files_in: Callable[[Path], dict[str, Path]]) -> Path | None:
    """A table that was written on Windows may use backslashes, and letter case that the files do not have."""
    places = [
        beside / folder / (spelling + end)
        for spelling in dict.fromkeys((name, name.replace("\\", "/"), PureWindowsPath(name).name))
        for folder in ("", "flows")
        for end in ("", ".json")
    ]
    any_case = (files_in(place.parent).get(place.name.lower()) for place in places)
    # Unlike Path.is_file, this takes a name that is too long for one that is absent.
    return next((place for place in chain(places, any_case) if place and os.path.isfile(place)), None)  # noqa: PTH113


def _files_by_lower_case(folder: Path) -> dict[str, Path]:
    """Leaves out names that differ only in case, since either might be meant."""
    try:
        paths = list(folder.iterdir())
    except (OSError, ValueError):
        return {}
    spellings = Counter(path.name.lower() for path in paths)
    return {path.name.lower(): path for path in paths if spellings[path.name.lower()] == 1}
