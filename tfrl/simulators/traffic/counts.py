"""Reads turning counts: a table of period, approach, movement and vehicles."""

import itertools
import math
import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from tfrl.simulators.traffic.interface import DECISION_SECONDS, USE_SUMO
from tfrl.simulators.traffic.phases import MOVEMENTS
from tfrl.support.errors import InputError
from tfrl.support.tables import folded, read_table
from tfrl.support.text import say

COLUMNS = ("period", "approach", "movement", "vehicles")
DRAWS = 32  # counts do not say when in a period each vehicle came, so episodes take one of this many guesses
_SHORTEST = 300  # of a period in plain numbers. Less may be hours, minutes or a time without its colon
_HOUR, _DAY, _MOST_VEHICLES = 3600, 86_400, 100_000

# Northbound traffic comes from the south.
_APPROACHES = {
    word: origin
    for origin, side, heading in zip(
        "WSEN", ("west", "south", "east", "north"), ("east", "north", "west", "south"), strict=True
    )
    for word in (side, side[0], f"{heading}bound", f"{heading[0]}b")
}
_TURNS = {"l": "L", "left": "L", "r": "R", "right": "R"} | dict.fromkeys(("t", "through", "thru", "straight"), "T")
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d))?\s*(?:([ap])\.?m\.?)?")
_TOTAL = re.compile(r"\b(?:(?:sub)?totals?|sum|all)\b")
_NUMBER = re.compile(r"\+?[0-9]{1,9}(?:[.,][0-9]{0,20})?(?:e[-+]?[0-9]{1,2})?")
_GROUPED = re.compile(r"([1-9][0-9]{0,2})([ '\u2019.,])([0-9]{3})(?:(?!\2)([.,][0-9]+))?")

_Rows = list[tuple[str, dict[str, str]]]


def read_counts(path: Path, seconds: int | None, skip_right_turns: bool) -> np.ndarray:
    """Departures [DRAWS, seconds, movements], each draw with exactly the vehicles counted."""
    table = [(where, {name: folded(row[name]) for name in COLUMNS}) for where, row in read_table(path, COLUMNS)]
    rows = _without_totals(table)
    spans = _spans({row["period"]: where for where, row in reversed(rows)}, seconds or _HOUR, path)
    length = DECISION_SECONDS * math.ceil(max(end for _, end in spans.values()) / DECISION_SECONDS)
    departures = np.zeros((DRAWS, max(length, seconds or 0), len(MOVEMENTS)), np.int32)
    counts: dict[tuple[tuple[int, int], str], int] = {}
    for where, row in rows:
        name = _word(row, "approach", _APPROACHES, where) + _word(row, "movement", _TURNS, where)
        if (key := (spans[row["period"]], name)) in counts:
            raise InputError(f"{where}: {name} is counted twice in the period {row['period']}. Add the rows up.")
        counts[key] = _vehicles(row["vehicles"], where)
        if name not in MOVEMENTS and counts[key] and not skip_right_turns:
            raise InputError(f"{where} counts right turns. {USE_SUMO} If they ignore the signal, set right_turns=skip.")
    rng = np.random.default_rng(0)
    for ((start, end), name), count in sorted(counts.items()):
        if name in MOVEMENTS:
            chances = np.full(end - start, 1 / (end - start))
            departures[:, start:end, MOVEMENTS.index(name)] += rng.multinomial(count, chances, DRAWS)
    if skipped := sum(count for (_, name), count in counts.items() if name not in MOVEMENTS):
        say(f"warning: the {skipped:,} right turns of {path} are left out.")
    if seconds and departures[:, seconds:].any():
        say(f"warning: the counts of {path} go on after the episode's {seconds:,} s. Raise seconds to keep them.")
    return departures[:, :seconds]


def _without_totals(table: _Rows) -> _Rows:
    """A total repeats other rows. One that repeats none holds vehicles whose time or movement is not known."""
    rows: _Rows = []
    totals: _Rows = []
    for where, row in table:
        (totals if any(_TOTAL.search(row[name]) for name in COLUMNS[:3]) else rows).append((where, row))
    if totals:
        covered = {key for one in rows for key in itertools.product(*((part, None) for part in _subject(*one)))}
        for where, row in totals:
            if _subject(where, row) not in covered:
                raise InputError(f"{where} is a total of rows that the table lacks. Count each movement and period.")
    return rows


def _subject(where: str, row: dict[str, str]) -> tuple[int | str | None, ...]:
    """A row's start, approach and movement, with None for each that it adds up over."""
    period, approach, movement = (row[name] and not _TOTAL.search(row[name]) for name in COLUMNS[:3])
    return (
        _bounds(row["period"], where)[0] if period else None,
        _word(row, "approach", _APPROACHES, where) if approach else None,
        _word(row, "movement", _TURNS, where) if movement else None,
    )


def _word(row: dict[str, str], column: str, meanings: dict[str, str], where: str) -> str:
    word = re.sub(r"[\s_-]|turn$", "", row[column])
    if word not in meanings:
        raise InputError(f"{where}: the {column} is {row[column]!r}. Use one of: {', '.join(meanings)}.")
    return meanings[word]


def _vehicles(text: str, where: str) -> int:
    plain = text
    if grouped := _GROUPED.fullmatch(text):
        thousands, mark, units, decimals = grouped.groups("")
        if mark in ".," and not decimals:
            raise InputError(
                f"{where}: vehicles is {text!r}, where {mark!r} may mark thousands or decimals. "
                f"Write {thousands}{units} or {thousands}, with no separator."
            )
        plain = thousands + units + decimals
    count = Decimal(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else None
    if count is None or count > _MOST_VEHICLES or count != int(count):
        raise InputError(f"{where}: vehicles is {text!r}. Give a whole number from 0 to {_MOST_VEHICLES}.")
    return int(count)


def _spans(periods: dict[str, str], seconds: int, path: Path) -> dict[str, tuple[int, int]]:
    """Each period's start and end, in seconds from the first. One with no end lasts as long as the shortest gap."""
    bounds = {text: _bounds(text, where) for text, where in periods.items()}
    if len({bool(_CLOCK.match(text)) for text in periods}) > 1:
        raise InputError(f"{path} has clock times and plain numbers as periods. Write them all like 07:15.")
    first = min(times[0] for times in bounds.values())
    gap = min(np.diff(sorted({times[0] for times in bounds.values()})).tolist(), default=seconds)
    spans = {text: (times[0] - first, [*times, times[0] + gap][1] - first) for text, times in bounds.items()}
    if min(end - start for start, end in spans.values()) < _SHORTEST and not _CLOCK.match(next(iter(periods))):
        raise InputError(f"The periods of {path} are too short to be seconds. Write them as clock times, like 07:15.")
    ordered = sorted(set(spans.values()))
    if any(end <= start for start, end in ordered) or any(a[1] > b[0] for a, b in itertools.pairwise(ordered)):
        raise InputError(f"{path} has periods that overlap or are empty. Give each stretch of time once.")
    if ordered[-1][1] > _DAY:
        raise InputError(f"{path} spans more than a day, or runs past midnight. Keep the hours that matter.")
    if any(a[1] < b[0] for a, b in itertools.pairwise(ordered)):
        say(f"warning: there are gaps between the periods of {path}, in which no vehicle departs.")
    return spans


def _bounds(text: str, where: str) -> list[int]:
    times, halves = [], []
    for part in map(str.strip, re.split(r"[-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}]|\bto\b", text)):
        if clock := _CLOCK.fullmatch(part):
            hours = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1])
            times.append(_HOUR * hours + 60 * int(clock[2]) + int(clock[3] or 0))
            halves.append(clock[4])
        elif number := re.fullmatch(r"(0|[1-9][0-9]{0,5})([.,]0+)?", part):
            times.append(int(number[1]))
        else:
            times = []
            break
    if not 1 <= len(times) <= 2:
        raise InputError(f"{where}: the period is {text!r}. Write it like 07:15-07:30, 07:15, or 900-1800 in seconds.")
    if times[1:] == [0]:
        times[1] = _DAY
    if len(halves) == 2 and halves[1] and not halves[0]:  # 4:00-5:00 PM
        times[0] = times[1] - (times[1] - times[0]) % (_DAY // 2)
    return times
