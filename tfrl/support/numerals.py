"""Reads a number as people write it: with a point or a comma for decimals, and perhaps a mark between thousands."""

import math
import re
from decimal import Decimal
from functools import cache
from typing import Any

POINT, COMMA = ".", ","
_LOCALES = {POINT: "en", COMMA: "de"}  # each has the other's decimal mark between thousands
# A plus sign, and the marks between thousands that nobody uses for decimals.
_IDLE_MARKS = re.compile(r"^\+(?=[\d.,])|(?<=\d)[ '\u2019\xa0\u202f](?=\d{3}(?!\d))")


def read_number(text: str, decimal_mark: str = POINT) -> Decimal | None:
    """None unless `text` is a finite number with that mark."""
    plain = _IDLE_MARKS.sub("", text.strip().replace("\N{FULLWIDTH FULL STOP}", POINT)).replace("\N{MINUS SIGN}", "-")
    numbers, locale = _babel(decimal_mark)
    try:
        number = numbers.parse_decimal(plain, locale, strict=True)
        return number if math.isfinite(number) else None
    except (ValueError, ArithmeticError):
        return None


def meanings(text: str) -> list[Decimal]:
    """What `text` may stand for, smallest first. Most numbers have one meaning, and 1.300 has two."""
    readings = {read_number(text, mark) for mark in _LOCALES}
    return sorted((number for number in readings if number is not None), key=abs)


def is_ambiguous(text: str) -> bool:
    return len(meanings(text)) > 1


def ambiguity(text: str) -> str:
    """The cause and the cure, for a text with two meanings."""
    with_decimals, with_thousands = map(float, meanings(text))
    mark = "comma" if COMMA in text else "point"
    return f"The {mark} in {text} may mark thousands or decimals. Write {with_thousands:g} or {with_decimals:g}."


def read_whole_number(text: str) -> int | None:
    """None unless `text` has one meaning, and that is whole."""
    found = meanings(text)
    return int(found[0]) if len(found) == 1 and found[0] == int(found[0]) else None


@cache
def _babel(decimal_mark: str) -> tuple[Any, Any]:
    """Loaded at the first number, so that `--help` does not wait for it."""
    from babel import Locale, numbers

    return numbers, Locale(_LOCALES[decimal_mark])
