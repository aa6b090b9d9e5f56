"""Reads CSV tables as spreadsheets save them: any common separator, any letter case, and titles above the header."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from tfrl.errors import InputError
from tfrl.files import read_text

_SEPARATORS = ",;\t|"


def read_table(path: Path, columns: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells under their lower-case headings, which include `columns`."""
    text = read_text(path)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Save the table as CSV.") from error
        for start, (_, cells) in enumerate(lines):
            header = [cell.lower() for cell in cells]
            if set(columns) <= set(header):
                return _rows(path, header, columns, lines[start + 1 :])
    raise InputError(f"{path} has no header with the columns {', '.join(columns)}. Add one, or rename its columns.")


def _rows(
    path: Path, header: list[str], columns: Sequence[str], lines: list[tuple[int, list[str]]]
) -> list[tuple[str, dict[str, str]]]:
    for name in (name for name in columns if header.count(name) > 1):
        raise InputError(f"{path} has two columns called {name}. Keep one.")
    rows = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number} has more cells than the header. Quote text that has a separator.")
        if any(cells):
            rows.append((f"{path}, line {number}", dict(zip(header, cells + [""] * len(header), strict=False))))
    if not rows:
        raise InputError(f"{path} has a header and no rows. Add some.")
    return rows
