"""From the environment's arguments to the junctions that its episodes are drawn from."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from tfrl.envs.traffic import cityflow
from tfrl.envs.traffic.counts import read_counts
from tfrl.envs.traffic.interface import Padding, Seconds
from tfrl.envs.traffic.phases import MOVEMENTS, SETTINGS, Phases, read_phases
from tfrl.errors import InputError, unknown
from tfrl.files import read_text
from tfrl.tables import read_table
from tfrl.text import say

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


class Task(NamedTuple):
    layout: np.ndarray  # bool [phases, movements]
    departures: np.ndarray | None  # [draws, seconds, movements], or None where demand is made up afresh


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
    return [_task(layout, None if given.flow is None else Path(given.flow), roadnet, given)]


def _task(layout: np.ndarray, flow: Path | None, roadnet: cityflow.Roadnet | None, given: Arguments) -> Task:
    departures = None
    if flow and (flow.suffix.lower() == ".json" or read_text(flow).lstrip().startswith(("[", "{"))):
        departures = cityflow.read_flow(
            flow, roadnet.routes if roadnet else cityflow.USUAL_ROUTES, given.seconds or HOUR
        )[None]
    elif flow:
        departures = read_counts(flow, given.seconds, given.right_turns == "skip")
    if departures is not None and not departures.any():
        raise InputError(f"No vehicle of {flow} departs within the episode. Check the file, or raise seconds.")
    for index in np.flatnonzero(~layout.any(0)):
        if departures is None or departures[..., index].any():
            traffic = f"traffic in {flow.name}" if flow else "traffic"
            say(f"warning: {MOVEMENTS[index]} has {traffic} and no phase, so those vehicles wait to the end.")
    return Task(layout, departures)


def _listed(table: Path, given: Arguments) -> list[Task]:
    rows = read_table(table, ("setting", "flow"))
    splits = {row.get("split", "").lower() for _, row in rows}
    split = (given.split or ("train" if any(name.startswith("train") for name in splits) else "")).lower()
    if split and not any(name.startswith(split) for name in splits):
        raise unknown("split", given.split, splits)
    tasks = []
    for where, row in rows:
        if row.get("split", "").lower().startswith(split):
            places = [table.parent / folder / (row["flow"] + end) for folder in ("", "flows") for end in ("", ".json")]
            if flow := next((place for place in places if place.is_file()), None):
                try:
                    layout = read_phases(row["setting"])
                except InputError as error:
                    raise InputError(f"{where}: {error}") from error
                tasks.append(_task(layout, flow, None, given))
            else:
                say(f"warning: {where} is skipped: there is no {row['flow']} beside the table or in flows/.")
    if not tasks:
        raise InputError(f"None of the flows that {table} names was found. Put them beside it, or in flows/.")
    return tasks
