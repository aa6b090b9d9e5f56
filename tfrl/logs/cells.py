"""The numbers in a log's cells. The whole file tells which mark is the decimal one."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np

from tfrl.logs.columns import Column
from tfrl.logs.episodes import is_near_bounds
from tfrl.support.errors import InputError
from tfrl.support.numerals import COMMA, POINT, is_ambiguous, meanings, read_number
from tfrl.support.tables import Table
from tfrl.support.text import with_progress

_VOTES = 5  # from each column, so that one stray cell does not decide the mark
_SWITCH = {"true": 1.0, "on": 1.0, "false": 0.0, "off": 0.0}


def read_numbers(texts: Sequence[str], decimal_mark: str) -> np.ndarray:
    """With NaN where a cell holds no number."""
    numbers = {text: read_number(text, decimal_mark) for text in with_progress(set(texts), "Reading logs", "numbers")}
    return np.array([numbers[text] for text in texts], float)


def read_values(texts: Sequence[str], column: Column, decimal_mark: str) -> np.ndarray:
    """`read_numbers`, with 1 and 0 for on and off where the column is a switch."""
    values = read_numbers(texts, decimal_mark)
    is_word = np.isnan(values)
    if is_word.any() and np.isin(values[~is_word], (0, 1)).all():
        states = np.array([_SWITCH.get(text.lower(), np.nan) for text in texts])
        # A reading may be a switch in a wider Box, but a transmitter that is only ever off has no reading.
        is_switch = (column.low, column.high) == (0, 1) or (not column.is_action and (states == 1).any())
        if is_switch:
            values[is_word] = states[is_word]
    return values


def decimal_mark(table: Table, columns: Sequence[tuple[Column, Sequence[str]]]) -> str:
    """The mark of the numbers that have one meaning. Where there are none and the choice matters, it refuses."""
    marked = [[text for text in texts if POINT in text or COMMA in text] for _, texts in columns]
    # Where a point marks thousands, a comma marks decimals and does not separate cells.
    if table.separator == COMMA and not any(COMMA in text for texts in marked for text in texts):
        return POINT
    votes: Counter[str] = Counter()
    for texts in marked:
        telling = (text for text in dict.fromkeys(texts) if len(meanings(text)) == 1)
        votes.update(COMMA if read_number(text, POINT) is None else POINT for text in islice(telling, _VOTES))
    if votes:
        return votes.most_common(1)[0][0]
    doubtful = next((text for texts in marked for text in texts if is_ambiguous(text)), None)
    if doubtful and (COMMA in doubtful or all(_fit_as_thousands(*one) for one in columns)):
        mark = "comma" if COMMA in doubtful else "point"
        raise InputError(
            f"In {table.path}, the {mark} in {doubtful} may mark thousands or decimals. "
            "Export the logs with commas between cells, a point for decimals, and nothing between thousands."
        )
    return POINT


def _fit_as_thousands(column: Column, texts: Sequence[str]) -> bool:
    values = read_numbers([text for text in texts if POINT in text], COMMA)
    return bool(is_near_bounds(values[~np.isnan(values)], np.array(column.low), np.array(column.high)).all())
