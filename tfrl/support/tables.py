"""Reads CSV tables as spreadsheets save them: any common separator, any letter case, and titles above the header."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from tfrl.support.errors import InputError
from tfrl.support.files import MIB, read_text

MOST_BYTES = 16 * MIB
MOST_ROWS = 100_000
_HEADER_WITHIN = 1000  # rows
_SEPARATORS = ",;\t|"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))  # left by pasting, or by joining files

_Lines = Iterator[tuple[int, list[str]]]


class MissingColumns(InputError):
    """No row of a table is the header that was asked for."""

    def __init__(self, path: Path, columns: Sequence[str], missing: Sequence[str], line: int) -> None:
        self.problem = f"{path} has no header with the columns {', '.join(columns)}."
        if len(missing) < len(columns):
            self.problem += f" The nearest lacks {', '.join(missing)} (line {line})."
        super().__init__(f"{self.problem} Add one, or rename its columns.")


def read_table(
    path: Path,
    columns: Sequence[str],
    numbers: Sequence[str] = (),
    room: int = 1,
    other_form: Callable[[list[str]], Sequence[str]] = lambda _: (),
) -> list[tuple[str, dict[str, str]]]:
    """Each row's place, for messages, and its cells under their lower-case headings, which include `columns`.

    Those of them that are `numbers` are refused where a comma between thousands may have split one in two. The
    limits on size are multiplied by `room`. `other_form` gives the columns of a header that will do in their place.
    """
    text, most_rows = read_text(path, room * MOST_BYTES).translate(_INVISIBLE), room * MOST_ROWS
    missing, nearest, unreadable = list(columns), 1, None
    for separator in _SEPARATORS:
        lines = _lines(text, separator, path)
        try:
            for number, cells in islice(lines, _HEADER_WITHIN):
                header = list(map(folded, cells))
                if len(lacking := [name for name in columns if name not in header]) < len(missing):
                    missing, nearest = lacking, number
                if missing and (others := other_form(header)):
                    columns, numbers, missing = others, (), []
                if not missing:
                    break
        except InputError as error:  # perhaps only with this separator
            unreadable = unreadable or error
        if not missing:
            body = list(islice(lines, 2 * most_rows))  # `_rows` refuses more, even if every other one is a header
            for name in numbers if separator == "," else ():
                _check_unsplit(path, header, name, body)
            return _rows(path, header, columns, chain(body, lines), most_rows)
    raise unreadable or MissingColumns(path, columns, missing, nearest)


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


def _check_unsplit(path: Path, header: list[str], name: str, body: list[tuple[int, list[str]]]) -> None:
    """1,300 fills two cells. That is the likely reading unless the next column plainly holds numbers of its own."""
    at = header.index(name)
    pairs = {
        number: ",".join([*cells, ""][at : at + 2])
        for number, cells in body
        if any(map(str.isdecimal, cells[at : at + 1]))
    }
    doubtful = {number: pair for number, pair in pairs.items() if re.fullmatch(r"[1-9]\d?,\d{3}", pair)}
    others = [pair.partition(",")[2] for number, pair in pairs.items() if number not in doubtful]
    if others and all(cell[:1].isdecimal() for cell in others):
        return
    for number, pair in doubtful.items():
        raise InputError(
            f"{path}, line {number}: {pair} may be one number, or {name} and the next column's value. Write "
            f"{pair.replace(',', '')} for the former, or else put the next column before {name}."
        )


def _rows(
    path: Path, header: list[str], columns: Sequence[str], lines: _Lines, most_rows: int
) -> list[tuple[str, dict[str, str]]]:
    for name in (name for name in columns if header.count(name) > 1):
        raise InputError(f"{path} has two columns called {name}. Keep one.")
    rows: list[tuple[str, dict[str, str]]] = []
    for number, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {number} has more cells than the header. Quote text that has a separator.")
        row = defaultdict(str, zip(header, cells, strict=False))
        if any(folded(row[name]) != name for name in columns):  # the header may return on each page
            rows.append((f"{path}, line {number}", row))
        if len(rows) > most_rows:
            raise InputError(f"{path} has more than {most_rows:,} rows. Keep those that matter.")
    if not rows:
        raise InputError(f"{path} has a header and no rows. Add some.")
    return rows
