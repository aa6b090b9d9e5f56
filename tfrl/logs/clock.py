"""The times of a log: what they are, in which order the rows ran, and where a step is missing."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from dateutil import parser

from tfrl.logs.cells import read_numbers
from tfrl.logs.columns import STEP
from tfrl.support.errors import InputError
from tfrl.support.numerals import COMMA, POINT, meanings
from tfrl.support.tables import Table
from tfrl.support.text import with_progress

SPLIT = "or pass --set log_gaps=split, to end an episode at each such place"
_DAY = 86_400
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "seconds": 1, "min": 60, "minutes": 60, "h": 3600, "hours": 3600}
_UNIT = re.compile(rf"[ _(\[]({'|'.join(_SECONDS)})[)\]]?$")
_DIGITS_ALONE = re.compile(r"20\d{12}")  # as in 20260301080000
_DAY_AND_MONTH = re.compile(r"(?<![\d:./-])\d\d?[-/.]\d\d?(?![\d:])")  # in either order, and with no year before them
_END_OF_DAY = re.compile(r"(?<![\d:])24(?=:00(:00)?$)")
_ZONE_BEFORE_OFFSET = re.compile(r"(UTC|GMT)(?=[-+]\d)")  # with which dateutil would turn the offset's sign round
_LEAP_DAY = re.compile(r"\b(0?2[-/.]29|29[-/.]0?2)\b")
_SAME_INTERVAL = 1.2  # the largest ratio between two measures of one interval
_MOST_DRIFT = 0.05  # of the mean interval, from the one that the environment declares
_STRETCH = 10  # steps, over which jitter evens out
_MOST_REPEATED = 0.1  # of the rows


class Clock(NamedTuple):
    times: np.ndarray
    is_in_seconds: bool  # or else in a unit that the file does not name
    texts: Sequence[str]
    rows: Sequence[int]  # of the table
    counts_steps: bool = False

    def at(self, places: np.ndarray) -> "Clock":
        texts, rows = [self.texts[place] for place in places], [self.rows[place] for place in places]
        return self._replace(times=self.times[places], texts=texts, rows=rows)


class Interval(NamedTuple):
    length: float
    is_in_seconds: bool

    def __str__(self) -> str:
        return f"{self.length:g} s" if self.is_in_seconds else f"{self.length:g}"


class Timeline(NamedTuple):
    order: np.ndarray  # the steps, oldest first
    follows: np.ndarray  # whether each of those is the step after the one before
    interval: Interval | None


def read_clock(table: Table, columns: Sequence[int], rows: Sequence[int]) -> Clock:
    """The times of `rows`, from one column, or from the date's and the time of day's."""
    parts = [table.column(index) for index in columns]
    texts = [" ".join(part[row] for part in parts) for row in rows]
    if meanings(texts[0]) and not _DIGITS_ALONE.fullmatch(texts[0]):
        unit = _UNIT.search(table.header[columns[-1]])
        times, is_in_seconds = _read_counter(texts) * (_SECONDS[unit[1]] if unit else 1), bool(unit)
    else:
        times, is_in_seconds = _read_dates(texts, table.path), True
    if np.isnan(times).any():
        at = int(np.isnan(times).argmax())
        raise InputError(
            f"{table.place(rows[at])}: {texts[at]!r} is no time. Correct it, or remove the row or the column."
        )
    return Clock(times, is_in_seconds, texts, rows, table.header[columns[-1]] == STEP)


def _read_counter(texts: Sequence[str]) -> np.ndarray:
    """With whichever decimal mark the first few allow."""
    marks = [mark for mark in (POINT, COMMA) if not np.isnan(read_numbers(texts[:_STRETCH], mark)).any()]
    return _most_even(*(read_numbers(texts, mark) for mark in marks or [POINT]))


def _read_dates(texts: Sequence[str], path: Path) -> np.ndarray:
    """In seconds, with NaN for what is no date. Whether the day or the month comes first shows only at midnight."""
    # Simulators such as EnergyPlus give no year.
    default = datetime(2004 if any(map(_LEAP_DAY.search, texts)) else 2001, 1, 1)
    distinct = with_progress(dict.fromkeys(texts), f"Reading {path}", "times")
    readings = {text: _seconds(text, default) for text in distinct}
    return _most_even(*np.array([readings[text] for text in texts]).T)


def _seconds(text: str, default: datetime) -> tuple[float, float]:
    """With the month first where it can be, and with the day first. A time without an offset is taken as UTC."""
    plain, days = _END_OF_DAY.subn("00", _ZONE_BEFORE_OFFSET.sub("", text))
    with suppress(ValueError, ArithmeticError):
        moment = swapped = parser.parse(plain, default=default, tzinfos=lambda _, offset: offset or 0)
        if moment.day <= 12 and _DAY_AND_MONTH.search(text):
            swapped = moment.replace(month=moment.day, day=moment.month)
        return moment.timestamp() + days * _DAY, swapped.timestamp() + days * _DAY
    return np.nan, np.nan


def _most_even(*readings: np.ndarray) -> np.ndarray:
    """Of several ways to read the same times, the one that reads the most, and then the one with the fewest jumps."""

    def flaws(times: np.ndarray) -> tuple[int, float]:
        return int(np.isnan(times).sum()), float(np.nansum(np.abs(np.diff(times))))

    return min(readings, key=flaws)


def usual_step(changes: np.ndarray) -> float:
    return float(np.median(changes)) if len(changes) else 0.0


def timeline(table: Table, clock: Clock | None, follows: np.ndarray, splits: bool) -> Timeline:
    """`follows` says which rows have the episode's label of the row above. With `splits`, a gap ends an episode."""
    order = np.arange(len(follows))
    if clock is None or not follows.any():
        return Timeline(order, follows, None)
    if usual_step(np.diff(clock.times)[follows[1:]]) < 0:
        order, follows = order[::-1], np.append(False, follows[:0:-1])
    order, follows = _without_repeats(table, clock, order, follows)
    if not follows.any():
        return Timeline(order, follows, None)
    times = clock.times[order]
    steps = np.diff(times, prepend=times[0])
    usual = usual_step(steps[follows])
    if usual <= 0:
        raise InputError(f"The rows of {table.path} are not in the order of their times. Sort them.")
    steps[np.abs(steps + _DAY - usual) < usual / 2] += _DAY  # a time of day, at midnight
    starts_again = (steps < 0) & ((times == times[0]) | (times == 0))
    follows = follows & ~starts_again
    interval = Interval(usual, clock.is_in_seconds)
    _check_one_interval(table, clock, order[follows], steps[follows], interval)
    is_gap = follows & (np.abs(steps - usual) > usual / 2)
    if is_gap.any() and not splits:
        at = int(is_gap.argmax())
        before, after = order[at - 1], order[at]
        change = f"the time goes from {clock.texts[before]} to {clock.texts[after]}, where a step is {interval}"
        problem = f"there is a gap, since {change}. Fill it" if steps[at] > usual else f"{change}. Correct it"
        raise InputError(f"{table.place(clock.rows[after])}: {problem}, {SPLIT}.")
    follows &= ~is_gap
    mean = float(f"{steps[follows].mean():.4g}") if follows.any() else usual
    return Timeline(order, follows, None if clock.counts_steps else interval._replace(length=mean))


def _without_repeats(
    table: Table, clock: Clock, order: np.ndarray, follows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of rows that have the same time, the last is the one that held until the next step."""
    is_repeat = follows & np.append(False, np.diff(clock.times[order]) == 0)
    if is_repeat.sum() > max(1, _MOST_REPEATED * len(order)):
        raise InputError(
            f"{table.place(clock.rows[order[is_repeat.argmax()]])} and many more rows have the time of the row "
            "before. Export finer times, or no times."
        )
    return order[~np.append(is_repeat[1:], False)], follows[~is_repeat]


def _check_one_interval(table: Table, clock: Clock, order: np.ndarray, steps: np.ndarray, usual: Interval) -> None:
    stretches = steps[: len(steps) // _STRETCH * _STRETCH].reshape(-1, _STRETCH)
    lengths = np.median(stretches, 1)
    # Jitter makes up for itself in the mean, and a gap leaves the median as it is.
    differs = _differ(lengths, usual.length) & _differ(stretches.mean(1), usual.length)
    if differs.any():
        at = int(differs.argmax())
        raise InputError(
            f"{table.place(clock.rows[order[at * _STRETCH]])} and the rows near it have a step every "
            f"{usual._replace(length=lengths[at])}, and most rows one every {usual}. Export the logs at the one "
            "interval at which the policy will run."
        )


def _differ(lengths: np.ndarray, usual: float) -> np.ndarray:
    return (lengths > _SAME_INTERVAL * usual) | (_SAME_INTERVAL * lengths < usual)


def common_seconds(intervals: Mapping[Path, Interval], declared: float | None) -> float | None:
    """Refuses files whose intervals differ from each other, or from the `declared` seconds of a step.

    Returns the seconds of a step, if any file tells them.
    """
    first: dict[bool, Path] = {}
    for path, interval in intervals.items():
        other = first.setdefault(interval.is_in_seconds, path)
        if _differ(np.array(interval.length), intervals[other].length):
            raise InputError(
                f"{other} has a step every {intervals[other]}, and {path} one every {interval}. Keep the logs that "
                "have the interval at which the policy will run, or export them all at that one."
            )
    for path, interval in intervals.items() if declared else ():
        assert declared
        _check_is_declared(path, interval, declared)
    return intervals[first[True]].length if True in first else None


def _check_is_declared(path: Path, interval: Interval, declared: float) -> None:
    """Times without a unit may be in any."""
    units = [1] if interval.is_in_seconds else _SECONDS.values()
    if not any(abs(interval.length * seconds / declared - 1) <= _MOST_DRIFT for seconds in units):
        renaming = "" if interval.is_in_seconds else " If that column only counts the steps, call it step."
        raise InputError(
            f"{path} has a step every {interval}, but step_seconds is {declared:g}. Export the logs at that interval, "
            f"or if the controller is to run at theirs, correct step_seconds.{renaming}"
        )
