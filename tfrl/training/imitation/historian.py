"""Numbers and times as plant historians write them, in any country."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from dateutil import parser

from tfrl.support.errors import InputError

# With a point for decimals. Commas may group thousands.
_NUMBER = re.compile(r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d+|(?=\.\d))(\.\d*)?([eE][-+]?\d+)?")
_SWAPPED = str.maketrans(",.", ".,")
_PLAIN = str.maketrans("\u2212", "-", " '\u00a0\u202f")  # a true minus sign, and other marks between thousands
_SWITCH = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}


def read_numbers(cells: Sequence[Sequence[str]], path: Path) -> np.ndarray:
    """[rows, columns], with NaN where a cell holds no number. The whole table tells which mark is the decimal one."""
    plain = [cell.translate(_PLAIN) for row in cells for cell in row]
    with_point = np.array([_number(cell) for cell in plain])
    with_comma = np.array([_number(cell.translate(_SWAPPED)) for cell in plain])
    lead = np.isnan(with_comma).sum() - np.isnan(with_point).sum()
    for cell in (cell for cell in plain if not lead and "," in cell and _NUMBER.fullmatch(cell)):
        raise InputError(
            f"In {path}, the comma in {cell} may mark thousands or decimals. Export the logs with a point for "
            "decimals, and nothing between thousands."
        )
    return (with_comma if lead < 0 else with_point).reshape(len(cells), -1)


def _number(cell: str) -> float:
    return float(cell.replace(",", "")) if _NUMBER.fullmatch(cell) else _SWITCH.get(cell.lower(), math.nan)


def read_times(cells: Sequence[str], path: Path) -> np.ndarray:
    """Numbers as they are, and dates in seconds, with NaN for what is neither.

    Whether the day or the month comes first shows only at midnight, so the reading with the more even steps is taken.
    """
    is_number = _NUMBER.fullmatch(cells[0]) or _NUMBER.fullmatch(cells[0].translate(_SWAPPED))
    if is_number and not re.fullmatch(r"20\d{12}", cells[0]):  # as in 20260301080000
        return read_numbers([cells], path)[0]
    readings = [np.array([_seconds(cell, day_first) for cell in cells]) for day_first in (False, True)]
    return min(readings, key=lambda times: np.nansum(np.abs(np.diff(times))))


def _seconds(cell: str, day_first: bool) -> float:
    with suppress(ValueError):
        return _timestamp(datetime.fromisoformat(cell))
    with suppress(ValueError, OverflowError):
        return _timestamp(parser.parse(cell, dayfirst=day_first and not cell[:4].isdecimal(), ignoretz=True))
    return math.nan


def _timestamp(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
