"""Reads the periods of a table of counts: clock times or seconds, with or without their ends."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tfrl.support.errors import InputError
from tfrl.support.numerals import read_whole_number
from tfrl.support.text import say

HOUR, _DAY = 3600, 86_400
_SHORTEST = 300  # of a period in plain numbers. Less may be hours, minutes or a time without its colon
_HALVES = "Times without AM or PM are on the 24-hour clock."
_CLOCK = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d))?\s*(?:([ap])\.?m\.?)?")
_UNTIL = re.compile(r"[-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}]|\bto\b")


def has_end(period: str) -> bool:
    return bool(_UNTIL.search(period))


def with_colons(periods: Collection[str], are_times: bool) -> dict[str, str]:
    """Respells times such as 0700, where a leading zero or the column's heading (`are_times`) says that they are."""
    plain = [text for text in periods if re.fullmatch(r"\d{1,4}(\s*(\W|to)\s*\d{3,4})?", text)]
    numbers = [number for text in plain for number in re.findall(r"\d+", text)]
    if any(":" in text for text in periods) or any(int(number) > 2400 or int(number) % 100 >= 60 for number in numbers):
        return {}
    if not (are_times or any(len(number) == 4 and number[0] == "0" for number in numbers)):
        return {}
    if all(len(number) < 3 for number in numbers):  # 7 and 8 may be hours, or minutes after midnight
        return {}
    return {text: re.sub(r"\d+", lambda time: "{}:{:02}".format(*divmod(int(time[0]), 100)), text) for text in plain}


def read_periods(periods: dict[str, str], seconds: int, path: Path) -> dict[str, tuple[int, int]]:
    """From each period's place in the table, in the table's order, to its start and end in seconds from the first.

    One with no end lasts as long as the shortest gap between starts, or for `seconds` if it is alone.
    """
    bounds = {text: read_period(text, where) for text, where in periods.items()}
    if len(kinds := {bool(_CLOCK.match(text)) for text in periods}) > 1:
        raise InputError(f"{path} has clock times and plain numbers as periods. Write them all like 07:15.")
    if is_clock := kinds.pop():
        bounds = _across_midnight(bounds)
    elif all(100 <= time <= 2400 and time % 100 < 60 for times in bounds.values() for time in times):
        raise InputError(
            f"The periods of {path}, such as {next(iter(periods))}, may be clock times or seconds. Write clock times "
            "with a colon, like 15:00, and count seconds from 0."
        )
    first = min(times[0] for times in bounds.values())
    gaps = np.diff(sorted({times[0] for times in bounds.values()})).tolist()
    if gaps and min(gaps) > HOUR and any(len(times) == 1 for times in bounds.values()):
        raise InputError(
            f"The periods of {path} start more than an hour apart, so how long each lasts is unclear. Give each its "
            f"end, like {'08:00-09:00' if is_clock else '0-3600'}."
        )
    gap = min(gaps, default=seconds)
    spans = {text: (times[0] - first, [*times, times[0] + gap][1] - first) for text, times in bounds.items()}
    if gaps and all(end - start in (gap - 60, gap - 1) for start, end in spans.values()):  # 07:00-07:14, 07:15-07:29
        spans = {text: (start, start + gap) for text, (start, _) in spans.items()}
    if min(end - start for start, end in spans.values()) < _SHORTEST and not is_clock:
        raise InputError(f"The periods of {path} are too short to be seconds. Write them as clock times, like 07:15.")
    ordered = sorted(set(spans.values()))
    if any(end <= start for start, end in ordered) or any(a[1] > b[0] for a, b in itertools.pairwise(ordered)):
        raise InputError(f"{path} has periods that overlap or are empty. Give each stretch of time once. {_HALVES}")
    if ordered[-1][1] > _DAY:
        raise InputError(f"{path} spans more than a day. Keep the hours that matter.")
    if any(a[1] < b[0] for a, b in itertools.pairwise(ordered)):
        say(f"warning: there are gaps between the periods of {path}, in which no vehicle departs. {_HALVES}")
    return spans


def read_period(text: str, where: str) -> list[int]:
    """Its start, and its end if it has one, in seconds."""
    times, halves = [], []
    for part in map(str.strip, _UNTIL.split(text)):
        if clock := _CLOCK.fullmatch(part):
            hours = int(clock[1]) % 12 + 12 * (clock[4] == "p") if clock[4] else int(clock[1])
            times.append(HOUR * hours + 60 * int(clock[2]) + int(clock[3] or 0))
            halves.append(clock[4])
        elif not re.match(r"0\d", part) and (seconds := read_whole_number(part)) is not None and seconds < 10**6:
            times.append(seconds)  # 0700 is no number of seconds
        else:
            times = []
            break
    if not 1 <= len(times) <= 2:
        raise InputError(f"{where}: the period is {text!r}. Write it like 07:15-07:30, 07:15, or 0-900 in seconds.")
    if len(halves) == 2 and (times[1] == 0 or times[0] - times[1] >= _DAY // 2):  # 23:30-00:30
        times[1] += _DAY
    if len(halves) == 2 and halves[1] and not halves[0]:  # 4:00-5:00 PM
        times[0] = times[1] - (times[1] - times[0]) % (_DAY // 2)
    return times


def _across_midnight(bounds: dict[str, list[int]]) -> dict[str, list[int]]:
    """Moves the early hours to the next day, where the table runs on into them and is no longer for it."""
    starts = list(dict.fromkeys(times[0] for times in bounds.values()))
    later = [start + _DAY * (start < starts[0]) for start in starts]
    if later != sorted(later) or later[-1] - later[0] > max(starts) - min(starts):
        return bounds
    return {text: [time + _DAY * (times[0] < starts[0]) for time in times] for text, times in bounds.items()}
