"""Reads a controller's episodes from CSV: a row for each step, or a row for each tag at each time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tfrl.specs.elements import element_bounds, element_names, from_columns, observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays, Leaf
from tfrl.support.errors import InputError, unknown
from tfrl.support.tables import MissingColumns, folded, read_table
from tfrl.support.text import say
from tfrl.training.imitation.demonstrations import as_actions, is_near_bounds
from tfrl.training.imitation.historian import read_numbers, read_times
from tfrl.training.traces import CONTROLLER, EPISODE, STEP, read_leaves

_ROOM = 10  # times the size of other tables
_DAY = 86_400  # seconds
_TIME, _DATE, _TAG = "time", "date", "tag"  # keys of `log_columns`
_TIME_HEADING = re.compile(r"(time|t)[ _]?stamp|date[ _/]?time|time( ?[(\[].*|_\w{1,3})?")  # the last, as in "time (s)"
_TAG_HEADINGS = (_TAG, "tagname", "tag name", "name")
_NAME_TIME = "Name it, as in --set 'log_columns={time: Zeit}'"
_SPLIT = "or pass --set log_gaps=split, to end an episode at each such place"
_Rows: TypeAlias = list[tuple[str, dict[str, str]]]  # each row's place, and its cells


def read_csv(path: Path, spec: EnvSpec, headings: Mapping[str, str], splits: bool) -> list[tuple[Arrays, Arrays]]:
    """Each episode's inputs and actions. `headings` are the file's own, for the columns that tfrl names otherwise."""
    leaves = read_leaves(spec) | spec.action_leaves
    keys = [*element_names(leaves), EPISODE, _TIME, _DATE, _TAG]
    for name in headings.keys() - set(keys):
        raise unknown("key of log_columns:", name, keys)
    named = {name: folded(heading).strip() for name, heading in headings.items()}
    needed = [named.get(name, name.lower()) for name in element_names(observed_leaves(spec) | spec.action_leaves)]
    rows = _rows(path, list(dict.fromkeys([*needed, *(named[key] for key in named if key != _TAG)])), named)
    if len(controllers := {row[CONTROLLER] for _, row in rows if CONTROLLER in row}) > 1:
        raise InputError(f"{path} mixes the controllers {', '.join(sorted(controllers))}. Keep the rows of one.")
    columns = [named.get(name, name.lower()) for name in element_names(leaves)]
    # Only a mask's columns may be absent, and then every action was legal.
    cells = [[row[column] if column in needed else row.get(column, "1") for column in columns] for _, row in rows]
    values = read_numbers(cells, path)
    # The lines that give each column's units or description, under the header.
    start = next((at for at, (_, row) in enumerate(rows[:3]) if _is_data(row, needed, named)), 0)
    rows, values = rows[start:], values[start:]
    order, follows = _in_order(path, rows, named, splits)
    is_usable = _usable(spec, leaves, values)
    for at, column in np.argwhere(~is_usable)[: 0 if splits else 1]:
        name, low, high = element_names(leaves)[column], *(side[column] for side in element_bounds(leaves))
        found = rows[at][1][columns[column]]
        problem = f"is {found}, and {name} takes {low:g} to {high:g}" if np.isfinite(values[at, column]) else None
        problem = problem or (f"is {found!r}, which is no number" if found else "is empty")
        raise InputError(f"{rows[at][0]}: {headings.get(name, name)} {problem}. Correct it, {_SPLIT}.")
    _warn_of_readings_outside(spec, rows, values)
    episodes = list(_episodes(spec, leaves, values[order], follows, is_usable[order].min(1)))
    if not episodes:
        raise InputError(f"{path} has no row in which every column is usable. Run without log_gaps=split, to see why.")
    if splits:
        say(f"{path}: {np.sum(~is_usable.all(1)):,} unusable rows were left out, and {len(episodes):,} episodes remain")
    return episodes


def _rows(path: Path, columns: list[str], named: Mapping[str, str]) -> _Rows:
    try:
        rows = read_table(path, columns, room=_ROOM)
    except MissingColumns as error:
        for tag in [named[_TAG]] if _TAG in named else _TAG_HEADINGS:
            with suppress(MissingColumns):
                return _by_time(read_table(path, [tag, "value"], room=_ROOM), tag, columns, named)
        raise InputError(
            f"{error.problem} Say which of its columns each one is, as in "
            "--set 'log_columns={observation_0: TT101.PV, action_0: EY101.OUT}'."
        ) from error
    for _, row in rows:
        for column in columns:
            qualities = (row.get(f"{start}quality") for start in (f"{column} ", f"{column}_", f"{column}.", ""))
            row[column] = _unless_bad(row[column], next(filter(None, qualities), ""))
    return rows


def _by_time(rows: _Rows, tag: str, columns: list[str], named: Mapping[str, str]) -> _Rows:
    """From a row for each tag and time to a row for each time."""
    merged: dict[tuple[str, ...], tuple[str, dict[str, str]]] = {}
    if not (keys := _time_headings(rows[0][1], named)):
        raise InputError(f"{rows[0][0]}: no column of this row is known to be its time. {_NAME_TIME}.")
    keys.append(named.get(EPISODE, EPISODE))
    for place, row in (one for one in rows if folded(one[1][tag]) in columns):
        moment = {key: row[key] for key in keys if key in row}
        cells = merged.setdefault(tuple(moment.values()), (place, defaultdict(str, moment)))[1]
        if (name := folded(row[tag])) in cells:
            raise InputError(f"{place}: {row[tag]} has a second value for one time. Give each its time, and keep one.")
        cells[name] = _unless_bad(row["value"], row.get("quality", ""))
    for column in (name for name in columns if not any(name in cells for _, cells in merged.values())):
        tags = sorted({row[tag] for _, row in rows})
        raise InputError(f"{rows[0][0]} and below: {unknown('tag', column, tags)} Name the right one in log_columns.")
    return list(merged.values())


def _unless_bad(cell: str, quality: str) -> str:
    return f"{cell} of {quality} quality" if folded(quality).startswith("bad") else cell


def _is_data(row: Mapping[str, str], needed: Sequence[str], named: Mapping[str, str]) -> bool:
    cells = (row.get(heading, "").lower() for heading in (*_time_headings(row, named), *needed))
    return any(re.match(r"[-+]?\.?\d|nan$", cell) for cell in cells)


def _time_headings(row: Mapping[str, str], named: Mapping[str, str]) -> list[str]:
    """Of one column, or of the date's and the time of day's."""
    time = named.get(_TIME) or next(filter(_TIME_HEADING.fullmatch, row), None)
    date = named.get(_DATE, _DATE)
    if date in row and (_DATE in named or time in (None, _TIME)):
        return [date, time] if time else [date]
    return [time] if time else [STEP] if STEP in row else []


def _in_order(path: Path, rows: _Rows, named: Mapping[str, str], splits: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows' numbers from the oldest to the newest, and whether each then is the step after the one before."""
    labels = [row.get(named.get(EPISODE, EPISODE), "") for _, row in rows]
    for at in range(1, len(labels)):  # a label may stand in its episode's first row alone
        labels[at] = labels[at] or labels[at - 1]
    episode = np.array(labels)
    order, follows = np.arange(len(rows)), np.append(False, episode[1:] == episode[:-1])
    if not (headings := _time_headings(rows[0][1], named)):
        say(f"note: {path} has no known column of times, so its rows are taken as steps, oldest first. {_NAME_TIME}.")
    if not (headings and follows.any()):
        return order, follows
    cells = [" ".join(row[heading] for heading in headings) for _, row in rows]
    times = read_times(cells, path)
    for at in np.flatnonzero(np.isnan(times))[:1]:
        raise InputError(f"{rows[at][0]}: {cells[at]!r} is no time. Correct it, or remove the row or the column.")
    period = np.median(np.diff(times)[follows[1:]])
    if period == 0:
        raise InputError(f"In {path}, most rows have the time of the row before. Export finer times, or no times.")
    if period < 0:
        order, times, period, follows = order[::-1], times[::-1], -period, np.append(False, follows[:0:-1])
    steps = np.diff(times, prepend=times[0])
    steps[np.abs(steps + _DAY - period) < period / 2] = period  # a time of day, at midnight
    follows &= (steps >= 0) | ((times != times[0]) & (times != 0))  # a clock that starts again marks a new episode
    is_gap = follows & (np.abs(steps - period) > period / 2)
    for at in np.flatnonzero(is_gap)[: 0 if splits else 1]:
        raise InputError(
            f"{rows[order[at]][0]}: there is a gap, since the time goes from {cells[order[at - 1]]} to "
            f"{cells[order[at]]}, where a step is {period:g}. Fill it, {_SPLIT}."
        )
    return order, follows & ~is_gap


def _usable(spec: EnvSpec, leaves: Mapping[str, Leaf], values: np.ndarray) -> np.ndarray:
    """For each cell, whether it is finite, and a code of its space or an action within the bounds."""
    parts = []
    for (name, leaf), own in zip(leaves.items(), from_columns(leaves, values).values(), strict=True):
        is_usable = np.abs(own) <= np.finfo(np.float32).max
        if leaf.discrete or leaf.dtype == np.uint8:
            is_usable &= own == own.round().clip(leaf.low, leaf.high)
        elif name in spec.action_leaves:
            is_usable &= is_near_bounds(leaf, own)
        parts.append(is_usable.reshape(len(values), -1))
    return np.concatenate(parts, 1)


def _warn_of_readings_outside(spec: EnvSpec, rows: _Rows, values: np.ndarray) -> None:
    names, (low, high) = element_names(observed_leaves(spec)), element_bounds(observed_leaves(spec))
    with np.errstate(over="ignore"):
        readings = values[:, : len(names)].astype(np.float32)
    is_outside = (readings < low) | (readings > high)
    for at, column in np.argwhere(is_outside)[:1]:
        say(
            f"warning: {rows[at][0]}: {names[column]} is {readings[at, column]:g}, outside {low[column]:g} to "
            f"{high[column]:g}, and {is_outside.any(1).sum():,} rows have such a reading. Check their units."
        )


def _episodes(
    spec: EnvSpec, leaves: Mapping[str, Leaf], values: np.ndarray, follows: np.ndarray, is_usable: np.ndarray
) -> Iterator[tuple[Arrays, Arrays]]:
    starts = np.flatnonzero(~(follows & is_usable & np.roll(is_usable, 1)))
    for start, rows in zip(starts, np.split(values, starts[1:]), strict=True):
        if is_usable[start]:
            arrays = from_columns(leaves, rows)
            inputs = {name: arrays[name].astype(info.dtype) for name, info in spec.policy_inputs.items()}
            yield inputs, as_actions(spec, arrays)
