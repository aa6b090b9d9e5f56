"""Reads Pinball maps: lines of `ball r`, `target x y r`, `start x y` and `polygon x1 y1 x2 y2 ...`."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.support.errors import InputError, unknown
from tfrl.support.files import MIB, read_text
from tfrl.support.numerals import COMMA, POINT, read_number

DEFAULT_MAP = Path(__file__).with_name("default.cfg")
MOST_EDGES = 10_000
MOST_BYTES = 4 * MIB
_FORMS = {
    "ball": "ball RADIUS",
    "target": "target X Y RADIUS",
    "start": "start X Y",
    "polygon": "polygon X1 Y1 X2 Y2 X3 Y3 ...",
}


class Map(NamedTuple):
    radius: float
    target: np.ndarray  # x, y, radius
    start: np.ndarray
    polygons: list[np.ndarray]  # each [corners, 2]


def read_map(path: Path) -> Map:
    entries: dict[str, list[np.ndarray]] = {keyword: [] for keyword in _FORMS}
    edges = 0
    for number, line in enumerate(read_text(path, MOST_BYTES).splitlines(), 1):
        words = _words(line.partition("#")[0])
        if not words:
            continue
        keyword, values, where = words[0].lower(), _numbers(words[1:]), f"{path}, line {number}"
        if keyword not in _FORMS:
            if not any(entries.values()) and (values is None or (len(values) < 6 and not (values % 1).any())):
                continue  # a title such as "Level 2". With other numbers it is likelier a misspelt entry
            raise InputError(f"{where}: {unknown('entry', words[0][:40], _FORMS)}")
        if values is None or not _is_complete(keyword, len(values)):
            raise InputError(f"{where}: expected '{_FORMS[keyword]}', but found {' '.join(words)[:80]!r}.")
        if keyword != "polygon" and entries[keyword]:
            raise InputError(f"{where}: {keyword} is given twice. Keep one.")
        if keyword in ("ball", "target") and not 0 < values[-1] < 1:
            raise InputError(
                f"{where}: the radius is {values[-1]:g}, but the table is 1 wide. Use one between 0 and 1."
            )
        if keyword in ("start", "target") and not ((values[:2] >= 0) & (values[:2] <= 1)).all():
            raise InputError(f"{where}: the {keyword} is off the table. Use coordinates from 0 to 1.")
        if keyword == "polygon" and (edges := edges + len(values) // 2) > MOST_EDGES:
            raise InputError(f"{path} has more than {MOST_EDGES:,} edges. Simplify its polygons.")
        entries[keyword].append(values)
    for keyword in ("ball", "target", "start"):
        if not entries[keyword]:
            raise InputError(f"{path} has no {keyword}. Add a line '{_FORMS[keyword]}'.")
    polygons = [values.reshape(-1, 2) for values in entries["polygon"]]
    return Map(float(entries["ball"][0][0]), entries["target"][0], entries["start"][0][:2], polygons)


def _words(line: str) -> list[str]:
    """A comma between digits is a decimal one, unless the line has decimal points or is split by commas."""
    if POINT in line or re.match(r"\s*\w+\s*,", line):
        line = line.replace(COMMA, " ")
    return re.findall(r'(?:[^\s,;|"\ufeff\u200b]|(?<=\d),(?=\d))+', line)


def _numbers(words: list[str]) -> np.ndarray | None:
    """The table is 1 wide, so no mark stands between thousands."""
    values = np.array([read_number(word, COMMA if COMMA in word else POINT) for word in words], float)
    return values if (np.abs(values) < 1e6).all() else None


def _is_complete(keyword: str, count: int) -> bool:
    if keyword in ("ball", "target"):
        return count == (1 if keyword == "ball" else 3)
    return count % 2 == 0 and count >= (2 if keyword == "start" else 6)
