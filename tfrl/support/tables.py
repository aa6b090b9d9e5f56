"""Reads CSV tables as spreadsheets save them: any common separator, any letter case, and titles above the header."""

import csv
import io
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from tfrl.support.errors import InputError
from tfrl.support.files import MIB, read_text

MOST_BYTES = 16 * MIB
MOST_ROWS = 100_000
_HEADER_WITHIN = 1000  # rows
_SEPARATORS = ",;\t|"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))  # left by pasting, or by joining files

_Lines = Iterator[tuple[int, list[str]]]


def read_table(path: Path, columns: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells under their lower-case headings, which include `columns`."""
    text = read_text(path, MOST_BYTES).translate(_INVISIBLE)
    missing, unreadable = list(columns), None
    for separator in _SEPARATORS:
        lines = _lines(text, separator, path)
        try:
            for _, cells in islice(lines, _HEADER_WITHIN):
                header = list(map(folded, cells))
                if not (missing := min(missing, [name for name in columns if name not in header], key=len)):
                    break
        except InputError as error:  # perhaps only with this separator
            unreadable = unreadable or error
        if not missing:
            return _rows(path, header, columns, lines)
    nearest = f" The nearest lacks {', '.join(missing)}." if len(missing) < len(columns) else ""
    raise unreadable or InputError(
        f"{path} has no header with the columns {', '.join(columns)}.{nearest} Add one, or rename its columns."
    )


def folded(cell: str) -> str:
    """In lower case, with full-width letters and unusual spaces made plain."""
    return unicodedata.normalize("NFKC", cell).lower()


def _lines(text: str, separator: str, path: Path) -> _Lines:
    """The rows that are not blank, with their line numbers."""
    # A quote that is never closed swallows the rows after it, and shows by running on into these added lines.
    reader = csv.reader(io.StringIO(text + "\n\n\n", newline=None), delimiter=separator, skipinitialspace=True)
    start, last = 1, text.count("\n") + text.count("\r") - text.count("\r\n") + 1
    try:
        for cells in reader:
            if start <= last < reader.line_num:
                raise InputError(f'{path}, line {start} opens a quote (") that is never closed. Close or remove it.')
            if any(cells := [cell.strip() for cell in cells]):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: {error}. Close any open quote, and save it as CSV.") from error


def _rows(path: Path, header: list[str], columns: Sequence[str], lines: _Lines) -> list[tuple[str, dict[str, str]]]:
    for name in (name for name in columns if header.count(name) > 1):
        raise InputError(f"{path} has two columns called {name}. Keep one.")
    rows: list[tuple[str, dict[str, str]]] = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number} has more cells than the header. Quote text that has a separator.")
        row = defaultdict(str, zip(header, cells, strict=False))
        if any(folded(row[name]) != name for name in columns):  # the header may return on each page
            rows.append((f"{path}, line {number}", row))
        if len(rows) > MOST_ROWS:
            raise InputError(f"{path} has more than {MOST_ROWS:,} rows. Keep those that matter.")
    if not rows:
        raise InputError(f"{path} has a header and no rows. Add some.")
    return rows
