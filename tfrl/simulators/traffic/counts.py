"""Reads turning counts: a row for each period and movement, or as cities publish them, a column for each movement."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from tfrl.simulators.traffic.interface import DECISION_SECONDS
from tfrl.simulators.traffic.periods import HOUR, has_end, read_period, read_periods, with_colons
from tfrl.simulators.traffic.phases import MOVEMENTS
from tfrl.support.errors import InputError, unknown
from tfrl.support.numerals import ambiguity, is_ambiguous, read_whole_number
from tfrl.support.tables import MissingColumns, folded, read_table
from tfrl.support.text import say_once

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
_TURNS = dict.fromkeys(("l", "left", "lt"), "L") | dict.fromkeys(("r", "right", "rt"), "R")
_TURNS |= dict.fromkeys(("t", "through", "thru", "straight", "ahead"), "T") | dict.fromkeys(("u", "uturn"), "U")
_MOVEMENT = re.compile(rf"({'|'.join(_APPROACHES)})[\s_-]*({'|'.join(_TURNS)})(?:[\s_-]*turn)?")
_TIME = re.compile(r"period|interval|start|(?:(?:start|begin|date|interval)[\s_/]?)?time(?:[\s_]?(?:start|stamp))?")
_END = re.compile(r"(?:(?:interval|period|time)[\s_]?)?(?:end(?:ing)?|stop|finish|until|to)(?:[\s_]?time)?")
# Headings under which a number is known to count no vehicles of its own.
_NO_MOVEMENT = re.compile(
    r"(?<![a-z])((sub)?totals?|tot|sum|all|peds?|pedestrians?|crosswalks?|bikes?|bicycles?|cyclists?|notes?|comments?|"
    r"remarks?|weather|id|index|row|lat|latitude|lon|longitude|year|month|day|date|time|phf|percent)(?![a-z])|%|#"
)
_DATED = re.compile(r"(\d{1,4}[-/.]\d\d?[-/.]\d{1,4})[\st]+(.*)")
_SITES = ("intid", "site", "intersection", "location")
_ABSENT = {"", "*", "-"}
_TOTAL = re.compile(r"\b(?:(?:sub)?totals?|sum|all)\b")

_Rows = list[tuple[str, dict[str, str]]]


class CountChoice(msgspec.Struct, frozen=True, kw_only=True):
    """Which rows to read, of a table that has several days or junctions."""

    date: str | int | None = None
    site: str | int | None = None


class Counts(NamedTuple):
    path: Path
    vehicles: dict[tuple[tuple[int, int], str], int]  # by a period's start and end, and a name such as WT; none is 0
    seconds: int

    @property
    def movements(self) -> set[str]:
        return {name for _, name in self.vehicles}

    def with_u_turns_as(self, turn: str, names: Collection[str] | None = None) -> "Counts":
        """For a junction that has no way for those U-turns, or by default for any."""
        vehicles = Counter[tuple[tuple[int, int], str]]()
        for (span, name), count in self.vehicles.items():
            vehicles[span, name.replace("U", turn) if names is None or name in names else name] += count
        return self._replace(vehicles=dict(sorted(vehicles.items())))

    def peak_flow(self, movement: str) -> float:
        """Vehicles an hour."""
        own = ((count, span) for (span, name), count in self.vehicles.items() if name == movement)
        return max((HOUR * count / (end - start) for count, (start, end) in own), default=0)


def read_turning_counts(path: Path, seconds: int | None, choice: CountChoice) -> Counts:
    """A lone period without an end lasts `seconds`."""
    rows = _without_totals(_chosen(_long_rows(path), choice, path))
    first_places: dict[str, str] = {}
    for where, row in rows:
        first_places.setdefault(row["period"], where)
    spans = read_periods(first_places, seconds or HOUR, path)
    vehicles, seen = Counter[tuple[tuple[int, int], str]](), set()
    for where, row in rows:
        name = _word(row, "approach", _APPROACHES, where) + _word(row, "movement", _TURNS, where)
        if (key := (spans[row["period"]], name)) in seen:
            raise InputError(f"{where}: {name} is counted twice in the period {row['period']}. {_twice_hint(rows)}")
        seen.add(key)
        vehicles[key] += _vehicles(row["vehicles"], where)
    length = DECISION_SECONDS * math.ceil(max(end for _, end in spans.values()) / DECISION_SECONDS)
    counts = Counts(path, dict(sorted((+vehicles).items())), length)
    if seconds and any(end > seconds for (_, end), _ in counts.vehicles):
        say_once(f"warning: the counts of {path} go on after the episode's {seconds:,} s. Raise seconds to keep them.")
    return counts


def departures_of(counts: Counts, seconds: int | None, skip_right_turns: bool) -> np.ndarray:
    """For the built-in junction: [DRAWS, seconds, movements], each draw with exactly the vehicles counted."""
    counts = counts.with_u_turns_as("L")
    if rights := sum(count for (_, name), count in counts.vehicles.items() if name not in MOVEMENTS):
        if not skip_right_turns:
            raise InputError(
                f"{counts.path} counts right turns, which the built-in junction lacks. SUMO plays them, if you name no "
                "run: tfrl adapt --flow FILE. If they ignore the signal, add --env-arg right_turns=skip."
            )
        say_once(f"warning: the {rights:,} right turns of {counts.path} are left out.")
    departures = np.zeros((DRAWS, max(counts.seconds, seconds or 0), len(MOVEMENTS)), np.int32)
    rng = np.random.default_rng(0)
    for ((start, end), name), count in counts.vehicles.items():
        if name in MOVEMENTS:
            chances = np.full(end - start, 1 / (end - start))
            departures[:, start:end, MOVEMENTS.index(name)] += rng.multinomial(count, chances, DRAWS)
    return departures[:, :seconds]


def _wide_columns(header: list[str]) -> list[str]:
    """The time's heading and the movements', if it has both."""
    times, movements = (list(filter(pattern.fullmatch, header)) for pattern in (_TIME, _MOVEMENT))
    return [max(times, key=lambda name: "time" in name), *movements] if times and movements else []


def _long_rows(path: Path) -> _Rows:
    """With `COLUMNS`, `date` and `site`."""
    try:
        table = read_table(path, COLUMNS, numbers=["vehicles"], other_form=_wide_columns)
    except MissingColumns as error:
        hint = "Add one, or give it a column TIME and one for each movement, such as NBL, NBT and NBR."
        raise InputError(f"{error.problem} {hint}") from error
    wide = [] if all(name in table[0][1] for name in COLUMNS[1:3]) else _wide_columns([*table[0][1]])
    time, rows = wide[0] if wide else "period", []
    headings = list(dict.fromkeys(heading for _, row in table for heading in row))
    end = next(filter(_END.fullmatch, headings), "")
    _check_every_number_is_known(table, {*(wide or COLUMNS), end, *_SITES}, wide[1:])
    labels = {"date": "", "site": ""}
    for where, row in table:
        row.update({name: folded(re.sub(r'^="(.*)"$', r"\1", cell)) for name, cell in row.items()})  # Excel's text
        dated = _DATED.fullmatch(row[time])
        row["date"], row["period"] = dated.groups() if dated else (row["date"], row[time])
        row["period"] = row["period"] or ("total" if _TOTAL.search(row["date"]) else "")
        row["site"] = next((row[name] for name in _SITES if name in row), "")
        for label in labels:  # a merged cell is saved in its first row alone
            row[label] = labels[label] = row[label] or labels[label]
        if end and row[end] and not (_TOTAL.search(row["period"]) or has_end(row["period"])):
            row["period"] += f"-{dated[2] if (dated := _DATED.fullmatch(row[end])) else row[end]}"
        rows.append((where, row))
    periods = with_colons({row["period"] for _, row in rows if not _TOTAL.search(row["period"])}, "time" in time)
    for _, row in rows:
        row["period"] = periods.get(row["period"], row["period"])
    return list(_one_for_each_movement(rows, wide[1:])) if wide else rows


def _check_every_number_is_known(table: _Rows, used: Collection[str], movements: list[str]) -> None:
    """A column that is passed over may hold traffic, or the half of a number that a comma has split."""
    for heading in dict.fromkeys(heading for _, row in table for heading in row if heading not in used):
        numbers = [(where, row) for where, row in table if read_whole_number(row.get(heading, "")) is not None]
        for where, row in numbers if 2 * len(numbers) <= len(table) else ():
            cells = [row[name] for name in (*movements, heading)]
            for first, second in itertools.pairwise(cells):
                if len(first) < 3 and is_ambiguous(f"{first},{second}"):
                    raise InputError(
                        f"{where}: {first},{second} may be one number, since {row[heading]} then stands under "
                        f"{heading!r}. Write {first}{second} if it is, and otherwise empty that cell."
                    )
        for where, row in numbers if not _NO_MOVEMENT.search(heading) else ():
            if read_whole_number(row[heading]):
                raise InputError(
                    f"{where} has {row[heading]} under {heading!r}, which is no movement that tfrl knows. If it counts "
                    "vehicles, add them to their movement's, as in NBL, NBT or NBR. Otherwise remove the column."
                )


def _one_for_each_movement(rows: _Rows, headings: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """A movement that a junction lacks has a column without any number."""
    counted = {(row["site"], heading) for _, row in rows for heading in headings if row[heading] not in _ABSENT}
    for where, row in rows:
        for heading in headings:
            if (row["site"], heading) in counted and (words := _MOVEMENT.fullmatch(heading)):
                cells = {"approach": words[1], "movement": words[2], "vehicles": row[heading]}
                yield f"{where}, {heading.upper()}", row | cells


def _chosen(rows: _Rows, choice: CountChoice, path: Path) -> _Rows:
    for column, wanted in (("site", choice.site), ("date", choice.date)):
        if wanted is not None:
            if folded(str(wanted)) not in (found := {row[column] for _, row in rows}):
                raise unknown(f"{column} in {path}:", wanted, found - {""})
            rows = [(where, row) for where, row in rows if row[column] == folded(str(wanted))]
    if len({row["site"] for _, row in rows} - {""}) > 1:
        raise InputError(f"{path} counts several junctions. {_twice_hint(rows)}")
    if not rows:
        raise InputError(f"{path} holds no count. Fill in the movements' columns.")
    return rows


def _twice_hint(rows: _Rows) -> str:
    for column in ("site", "date"):
        if len(found := sorted({row[column] for _, row in rows} - {""})) > 1:
            return f"The table has {len(found)} {column}s. Choose one, as in --env-arg '{column}={found[0]}'."
    return "Add the rows up."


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
    count = read_whole_number(text)
    if count is None and is_ambiguous(text):
        raise InputError(f"{where}: vehicles is {text!r}. {ambiguity(text)}")
    if count is None or not 0 <= count <= _MOST_VEHICLES:
        raise InputError(f"{where}: vehicles is {text!r}. Give a whole number from 0 to {_MOST_VEHICLES}.")
    return count
