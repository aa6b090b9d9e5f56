"""Reads turning counts: a table of period, approach, movement and vehicles."""

import itertools
import math
import re
from decimal import Decimal
from pathlib import Path

import numpy as np

from tfrl.simulators.traffic.interface import DECISION_SECONDS, USE_SUMO
from tfrl.simulators.traffic.periods import HOUR, read_period, read_periods
from tfrl.simulators.traffic.phases import MOVEMENTS
from tfrl.support.errors import InputError
from tfrl.support.tables import folded, read_table
from tfrl.support.text import say

COLUMNS = ("period", "approach", "movement", "vehicles")
DRAWS = 32  # counts do not say when in a period each vehicle came, so episodes take one of this many guesses
_MOST_VEHICLES = 100_000

# Northbound traffic comes from the south.
_APPROACHES = {
    word: origin
    for origin, side, heading in zip(
        "WSEN", ("west", "south", "east", "north"), ("east", "north", "west", "south"), strict=True
    )
    for word in (side, side[0], f"{heading}bound", f"{heading[0]}b")
}
_TURNS = {"l": "L", "left": "L", "r": "R", "right": "R"} | dict.fromkeys(("t", "through", "thru", "straight"), "T")
_TOTAL = re.compile(r"\b(?:(?:sub)?totals?|sum|all)\b")
_NUMBER = re.compile(r"\+?[0-9]{1,9}(?:[.,][0-9]{0,20})?(?:e[-+]?[0-9]{1,2})?")
_GROUPED = re.compile(r"([1-9][0-9]{0,2})([ '\u2019.,])([0-9]{3})(?:(?!\2)([.,][0-9]+))?")

_Rows = list[tuple[str, dict[str, str]]]


def read_counts(path: Path, seconds: int | None, skip_right_turns: bool) -> np.ndarray:
    """Departures [DRAWS, seconds, movements], each draw with exactly the vehicles counted."""
    table = read_table(path, COLUMNS, numbers=["vehicles"])
    rows = _without_totals([(where, {name: folded(row[name]) for name in COLUMNS}) for where, row in table])
    first_places: dict[str, str] = {}
    for where, row in rows:
        first_places.setdefault(row["period"], where)
    spans = read_periods(first_places, seconds or HOUR, path)
    length = DECISION_SECONDS * math.ceil(max(end for _, end in spans.values()) / DECISION_SECONDS)
    departures = np.zeros((DRAWS, max(length, seconds or 0), len(MOVEMENTS)), np.int32)
    counts: dict[tuple[tuple[int, int], str], int] = {}
    for where, row in rows:
        name = _word(row, "approach", _APPROACHES, where) + _word(row, "movement", _TURNS, where)
        if (key := (spans[row["period"]], name)) in counts:
            raise InputError(f"{where}: {name} is counted twice in the period {row['period']}. Add the rows up.")
        counts[key] = _vehicles(row["vehicles"], where)
        if name not in MOVEMENTS and counts[key] and not skip_right_turns:
            hint = "If they ignore the signal, add --env-arg right_turns=skip."
            raise InputError(f"{where} counts right turns. {USE_SUMO} {hint}")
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
        read_period(row["period"], where)[0] if period else None,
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
