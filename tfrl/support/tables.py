"""Reads CSV tables as spreadsheets save them: any common separator, any letter case, and titles above the header."""

import csv
import io
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfrl.support.errors import InputError
from tfrl.support.files import MIB, read_text
from tfrl.support.numerals import COMMA, is_ambiguous
from tfrl.support.text import with_progress

MOST_BYTES = 16 * MIB
MOST_ROWS = 100_000
_MOST_NAMED, _LONGEST_NAMED = 12, 60  # columns in a message, and letters of each
_HEADER_WITHIN, _USUALLY_WITHIN = 1000, 20  # rows
_SEPARATORS = ",;\t|"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))  # left by pasting, or by joining files

_Lines = Iterator[tuple[int, list[str]]]


class MissingColumns(InputError):
    """No row of a table is the header that was asked for."""

    def __init__(self, path: Path, columns: Sequence[str], missing: Sequence[str], line: int, found: list[str]) -> None:
        """`found` are the cells of the row that looks most like a header."""
        self.found, self.problem = found, f"{path} has no header with the columns {_listed(columns)}."
        if len(missing) < len(columns):
            self.problem += f" The nearest lacks {_listed(missing)} (line {line})."
        if any(found):
            self.problem += f" It has {_listed([cell[:_LONGEST_NAMED] for cell in found if cell])}."
        super().__init__(f"{self.problem} Add one, or rename its columns.")


class Table(NamedTuple):
    path: Path
    separator: str
    header: list[str]  # in lower case
    lines: list[int]  # each row's number in the file
    rows: list[list[str]]  # a row may end before the header does

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def column(self, index: int) -> list[str]:
        return [cells[index] if index < len(cells) else "" for cells in self.rows]


def read_table(
    path: Path,
    columns: Sequence[str],
    numbers: Sequence[str] = (),
    other_form: Callable[[list[str]], Sequence[str]] = lambda _: (),
) -> list[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells under their lower-case headings. See `open_table`."""
    table = open_table(path, columns, numbers, other_form)
    return [
        (table.place(row), defaultdict(str, zip(table.header, cells, strict=False)))
        for row, cells in enumerate(table.rows)
    ]


def open_table(
    path: Path,
    columns: Sequence[str],
    numbers: Sequence[str] = (),
    other_form: Callable[[list[str]], Sequence[str]] = lambda _: (),
    room: int = 1,
) -> Table:
    """The rows below the first header that has `columns`.

    Those of them that are `numbers` are refused where a comma between thousands may have split one in two.
    `other_form` gives the columns of a header that will do in their place. The limits are multiplied by `room`.
    """
    text = read_text(path, room * MOST_BYTES).translate(_INVISIBLE)
    missing, nearest, unreadable, found = list(columns), 1, None, list[str]()
    for separator in _SEPARATORS:
        lines = _lines(text, separator, path)
        try:
            for number, cells in islice(lines, _HEADER_WITHIN):
                header = list(map(folded, cells))
                present = set(header)
                if len(lacking := [name for name in columns if name not in present]) < len(missing):
                    missing, nearest, found = lacking, number, cells
                elif len(missing) == len(columns) and number <= _USUALLY_WITHIN:
                    found = max(found, cells, key=lambda row: sum(cell[:1].isalpha() for cell in row))
                if missing and (others := other_form(header)):
                    columns, numbers, missing = others, (), []
                if not missing:
                    break
        except InputError as error:  # perhaps only with this separator
            unreadable = unreadable or error
        if not missing:
            table = Table(path, separator, header, *_body(path, header, columns, lines, room * MOST_ROWS))
            if separator == COMMA:
                for name in numbers:
                    _check_unsplit(table, name)
            _check_widths(table)
            return table
    raise unreadable or MissingColumns(path, columns, missing, nearest, found)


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


def _body(
    path: Path, header: list[str], columns: Sequence[str], lines: _Lines, most_rows: int
) -> tuple[list[int], list[list[str]]]:
    """The rows' line numbers and their cells."""
    repeats = Counter(header)
    for name in columns:
        if repeats[name] > 1:
            raise InputError(f"{path} has two columns called {name}. Keep one.")
    wanted = set(columns)
    headings = [(index, name) for index, name in enumerate(header) if name in wanted]
    numbers, rows = [], []
    for number, cells in with_progress(lines, f"Reading {path}", "rows"):
        if all(index < len(cells) and folded(cells[index]) == name for index, name in headings):
            continue  # the header may return on each page
        numbers.append(number)
        rows.append(cells)
        if len(rows) > most_rows:
            raise InputError(f"{path} has more than {most_rows:,} rows. Keep those that matter.")
    if not rows:
        raise InputError(f"{path} has a header and no rows. Add some.")
    return numbers, rows


def _check_unsplit(table: Table, name: str) -> None:
    """1,300 fills two cells. That is the likely reading unless the next column plainly holds numbers of its own."""
    at = table.header.index(name)
    doubtful, neighbours = [], []
    for row, cells in enumerate(table.rows):
        own, following = [*cells[at : at + 2], "", ""][:2]
        if own.isdecimal() and len(own) < 3 and is_ambiguous(f"{own},{following}"):
            doubtful.append((row, own, following))
        elif own.isdecimal():
            neighbours.append(following)
    if doubtful and not (neighbours and all(cell[:1].isdecimal() for cell in neighbours)):
        row, own, following = doubtful[0]
        raise InputError(
            f"{table.place(row)}: {own},{following} may be one number, or {name} and the next column's value. Write "
            f"{own}{following} for the former, or else put the next column before {name}."
        )


def _check_widths(table: Table) -> None:
    for row, cells in enumerate(table.rows):
        if any(cells[len(table.header) :]):
            raise InputError(f"{table.place(row)} has more cells than the header. Quote text that has a separator.")


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
