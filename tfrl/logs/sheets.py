"""Finds the cells of each column in a CSV log, which has a row for each step, or a row for each tag at each time."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.logs.clock import Clock, read_clock, usual_step
from tfrl.logs.columns import CONTROLLER, EPISODE, STEP, Column
from tfrl.support.errors import InputError, unknown
from tfrl.support.tables import MissingColumns, Table, folded, open_table
from tfrl.support.text import say

_TIME, _DATE, _TAG, _VALUE, _QUALITY = "time", "date", "tag", "value", "quality"
ROLES = (EPISODE, _TIME, _DATE, _TAG, _VALUE, _QUALITY)  # the keys of `log_columns` that name no reading or action
_ROOM = 10  # times the size of other tables
_TIME_HEADING = re.compile(r"((time|t)[ _]?stamp|date[ _/]?time|time)( ?[(\[].*|_\w{1,3}| utc)?")  # as in "time (s)"
_TIME_OF_DAY = re.compile(r"time( ?[(\[](utc|local|hh.*)[)\]])?")  # which a column of dates completes
_TAG_HEADINGS = (_TAG, "tagname", "tag name", "name")
_LOOKS_LIKE_A_TIME = re.compile(r"\b\d\d?:\d\d\b|^\d{1,4}([-/.])\d\d?\1\d{2,4}$|\dT\d\d:")
_GOOD = re.compile(r"good.*|ok|192|")  # 192 is OPC DA's code. 0 is good in some systems, and bad in others
_NAME_TIME = "Name it, as in --set 'log_columns={time: Zeit}'"
# How much of a step later than the step's time a sample may be stamped. An action follows the readings that it answers.
_LATE_READING, _LATE_ACTION = 0.1, 0.49


class Cells(NamedTuple):
    """One column, with an entry for each step."""

    texts: list[str]
    rows: Sequence[int]  # of the table


class Sheet(NamedTuple):
    table: Table
    cells: dict[str, Cells]  # under tfrl's names, for the columns that the file has
    faults: dict[tuple[str, int], str]  # the quality of each value that is not good, by its column and the table's row
    follows: np.ndarray  # whether each step has the episode's label of the one above it
    clock: Clock | None
    remarks: Mapping[str, list[str]] = {}  # what stands under each column's heading: its unit, or its description


def read_sheet(path: Path, columns: Sequence[Column], given: Mapping[str, str]) -> Sheet:
    """`given` has the file's own headings, for the columns that tfrl names otherwise."""
    named = {key: folded(heading).strip() for key, heading in given.items()}
    headings = {column.name: named.get(column.name, column.name.lower()) for column in columns}
    needed = [headings[column.name] for column in columns if not column.is_optional or column.name in named]
    others = [named[key] for key in (EPISODE, _DATE) if key in named]
    try:
        table = open_table(path, list(dict.fromkeys(needed + others)), room=_ROOM)
    except MissingColumns:
        for tag in [named[_TAG]] if _TAG in named else _TAG_HEADINGS:
            with suppress(MissingColumns):
                table = open_table(path, [tag, named.get(_VALUE, _VALUE), *others], room=_ROOM)
                return _by_tag(table, columns, headings, named | {_TAG: tag})
        raise
    return _by_step(table, headings, named)


def _by_step(table: Table, headings: Mapping[str, str], named: Mapping[str, str]) -> Sheet:
    places = {heading: index for index, heading in enumerate(table.header)}
    used = {name: places[heading] for name, heading in headings.items() if heading in places}
    times = _time_columns(table, named, set(used.values()))
    remarked, table = _split_off_units(table, [*used.values(), *times])
    if CONTROLLER in places and len(controllers := set(table.column(places[CONTROLLER])) - {""}) > 1:
        raise InputError(f"{table.path} mixes the controllers {', '.join(sorted(controllers))}. Keep the rows of one.")
    rows = range(len(table.rows))
    follows = _follows(_labels(table, named))
    clock = read_clock(table, times, rows) if times else None
    if clock:
        _check_times_agree(table, times, clock, follows)
    else:
        say(f"note: {table.path} has no column of times, so its rows are taken as steps, oldest first. {_NAME_TIME}.")
    qualities = _quality_columns(table, named, set(used.values()), times)
    faults = {
        (name, row): quality
        for name, index in used.items()
        for row, quality in _bad_qualities(table, qualities.get(index)).items()
    }
    cells = {name: Cells(table.column(index), rows) for name, index in used.items()}
    return Sheet(table, cells, faults, follows, clock, {name: remarked.column(at) for name, at in used.items()})


def _by_tag(table: Table, columns: Sequence[Column], headings: Mapping[str, str], named: Mapping[str, str]) -> Sheet:
    """The tag with the most evenly spaced samples sets the steps. The others are held between their samples."""
    tag_at, value_at = table.header.index(named[_TAG]), table.header.index(named.get(_VALUE, _VALUE))
    times = _time_columns(table, named, {tag_at, value_at})
    if not times:
        raise InputError(f"{table.place(0)}: no column of this row is known to be its time. {_NAME_TIME}.")
    rows_of = defaultdict(list)
    for row, tag in enumerate(table.column(tag_at)):
        rows_of[folded(tag)].append(row)
    for column in columns:
        if headings[column.name] not in rows_of and (column.name in named or not column.is_optional):
            problem = unknown("tag", headings[column.name], set(table.column(tag_at)))
            raise InputError(f"{table.place(0)} and below: {problem} Name the right one in log_columns.")
    columns = [column for column in columns if headings[column.name] in rows_of]
    samples = {column.name: np.array(rows_of[headings[column.name]]) for column in columns}

    read = np.unique(np.concatenate(list(samples.values())))
    times_by_row = np.full(len(table.rows), np.nan)
    clock = read_clock(table, times, read.tolist())
    times_by_row[read] = clock.times
    labels = _labels(table, named)
    steps = max(samples.values(), key=lambda rows: (_even_steps(times_by_row[rows]), len(rows)))
    chosen = {}
    for column in columns:
        late = _LATE_ACTION if column.is_action else _LATE_READING
        chosen[column.name] = _in_force(table, samples[column.name], steps, times_by_row, labels, late)
    is_complete = np.min(list(chosen.values()), 0) >= 0
    if not is_complete.any():
        raise InputError(f"In {table.path}, there is no time at which every tag has a value. Export them together.")
    if held := [headings[name] for name, own in chosen.items() if not np.array_equal(own, samples[name])]:
        say(f"note: in {table.path}, each value of {', '.join(held)} is held until that tag's next sample.")
    if not is_complete.all():
        say(f"note: {np.sum(~is_complete):,} steps of {table.path} come before a tag's first value, and are left out.")

    values = table.column(value_at)
    bad = _bad_qualities(table, _quality_columns(table, named, {tag_at, value_at}, times).get(value_at))
    rows = {name: own[is_complete].tolist() for name, own in chosen.items()}
    cells = {name: Cells([values[row] for row in own], own) for name, own in rows.items()}
    faults = {(name, row): bad[row] for name, own in rows.items() for row in own if row in bad}
    steps = steps[is_complete]
    return Sheet(table, cells, faults, _follows(labels[steps]), clock.at(np.searchsorted(read, steps)))


def _even_steps(times: np.ndarray) -> int:
    changes = np.diff(times)
    return int(np.isclose(changes, usual_step(changes), rtol=0.25).sum())


def _in_force(
    table: Table, samples: np.ndarray, steps: np.ndarray, times: np.ndarray, labels: np.ndarray, late: float
) -> np.ndarray:
    """For each step, the row of a tag's latest sample, or -1 before its first. `times` and `labels` are by row."""
    if np.array_equal(times[samples], times[steps]) and np.array_equal(labels[samples], labels[steps]):
        return samples
    found = np.full(len(steps), -1)
    samples_in, steps_in = _places_by_label(labels[samples]), _places_by_label(labels[steps])
    for label in steps_in.keys() & samples_in.keys():
        moments = times[steps[steps_in[label]]]
        changes = np.diff(moments)
        if (changes > 0).any() and (changes < 0).any():
            raise InputError(
                f"In {table.path}, the tags have different times, and these are not in order. Sort the rows by time, "
                "and give each time its date."
            )
        own = samples[samples_in[label]]
        own = own[np.argsort(times[own], kind="stable")]
        latest = np.searchsorted(times[own], moments + late * abs(usual_step(changes)), "right") - 1
        found[steps_in[label]] = np.where(latest >= 0, own[latest], -1)
    return found


def _places_by_label(labels: np.ndarray) -> dict[int, list[int]]:
    places = defaultdict(list)
    for place, label in enumerate(labels.tolist()):
        places[label].append(place)
    return places


def _labels(table: Table, named: Mapping[str, str]) -> np.ndarray:
    """A number for each row's episode. A label may stand in its episode's first row alone."""
    heading = named.get(EPISODE, EPISODE)
    numbers: dict[str, int] = {}
    labels, current = np.zeros(len(table.rows), int), ""
    if heading in table.header:
        for row, label in enumerate(table.column(table.header.index(heading))):
            current = label or current
            labels[row] = numbers.setdefault(current, len(numbers))
    return labels


def _follows(labels: np.ndarray) -> np.ndarray:
    return np.append(False, labels[1:] == labels[:-1])


def _split_off_units(table: Table, columns: Sequence[int]) -> tuple[Table, Table]:
    """Up to two lines under the header may give each column's units or description. Those, and the rest."""

    def has_number(cells: list[str]) -> bool:
        return any(re.match(r"[-+]?\.?\d|nan$", cells[index].lower()) for index in columns if index < len(cells))

    start = next((start for start, cells in enumerate(table.rows[:3]) if has_number(cells)), 0)
    above, below = (
        table._replace(lines=table.lines[part], rows=table.rows[part]) for part in (slice(start), slice(start, None))
    )
    return above, below


def _time_columns(table: Table, named: Mapping[str, str], used: set[int]) -> list[int]:
    """One column, or the date's and then the time of day's, or none."""
    header = table.header
    time = named.get(_TIME) or next(filter(_TIME_HEADING.fullmatch, header), None)
    if time and time not in header:
        raise InputError(f"{table.path}: {unknown('heading', time, header)} Correct time in log_columns.")
    date = named.get(_DATE, _DATE)
    if date in header and (_DATE in named or time is None or _TIME_OF_DAY.fullmatch(time)):
        return [header.index(date), header.index(time)] if time else [header.index(date)]
    if time:
        return [header.index(time)]
    first_rows = table._replace(rows=table.rows[:20])
    for index, heading in enumerate(header):
        stamps = set() if index in used else set(filter(_LOOKS_LIKE_A_TIME.search, first_rows.column(index)))
        if len(stamps) > 1 and heading != named.get(EPISODE, EPISODE):
            raise InputError(
                f"{table.path}: the column {heading!r} seems to hold times, which decide the rows' order. Name it, as "
                f"in --set 'log_columns={{time: {heading}}}', with date for a column of dates. Or else remove it."
            )
    return [header.index(STEP)] if STEP in header else []


def _check_times_agree(table: Table, times: Sequence[int], clock: Clock, follows: np.ndarray) -> None:
    """A historian may write a time beside each tag, under one heading."""
    *date, first = times
    tolerance = abs(usual_step(np.diff(clock.times)[follows[1:]])) / 2
    for index in range(first + 1, len(table.header)):
        if table.header[index] == table.header[first] and table.column(index) != table.column(first):
            other = read_clock(table, [*date, index], clock.rows)
            differs = np.abs(other.times - clock.times) > tolerance
            if differs.any():
                row = int(differs.argmax())
                raise InputError(
                    f"{table.place(row)} has the times {clock.texts[row]} and {other.texts[row]}. Export every tag at "
                    "the same times, or with a row for each tag and time."
                )


def _quality_columns(table: Table, named: Mapping[str, str], used: set[int], times: Sequence[int]) -> dict[int, int]:
    """For each used column that has a quality, the column which holds that."""
    word, header = named.get(_QUALITY, _QUALITY), table.header
    places = {heading: index for index, heading in enumerate(header) if index not in used}
    bare = [index for index, heading in enumerate(header) if heading == word and index not in used]
    if _QUALITY in named and not any(heading.endswith(word) for heading in places):
        raise InputError(f"{table.path}: {unknown('heading', word, header)} Correct quality in log_columns.")
    found = dict.fromkeys(used, bare[0]) if len(bare) == 1 else {}
    if len(bare) > 1:  # one stands beside each tag: after it, unless the table starts with one
        skipped = {word, EPISODE, STEP, *(header[index] for index in times)}
        tags = [index for index, heading in enumerate(header) if heading not in skipped]
        is_before = not tags or bare[0] < tags[0]
        for index, after in zip(bare, np.searchsorted(tags, bare).tolist(), strict=True):
            owner = after if is_before else after - 1
            if owner < len(tags):
                found[tags[owner]] = index
    for index in used:
        for joint in " _.":
            if (own := f"{header[index]}{joint}{word}") in places:
                found[index] = places[own]
    return found


def _bad_qualities(table: Table, index: int | None) -> dict[int, str]:
    """By row."""
    if index is None:
        return {}
    qualities = table.column(index)
    bad = {quality for quality in set(qualities) if not _GOOD.fullmatch(folded(quality))}
    return {row: quality for row, quality in enumerate(qualities) if quality in bad}
