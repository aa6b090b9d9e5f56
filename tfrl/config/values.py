"""Values on their way from the user to a setting or an environment, and into a config."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tfrl.support.errors import InputError
from tfrl.support.numerals import POINT, ambiguity, is_ambiguous, read_number


class MaybeThousands(float):
    """A number that was written like 100.000, which much of Europe reads as a hundred thousand."""


def read_float(text: str) -> float:
    return (MaybeThousands if is_ambiguous(text) else float)(text)


def maybe_thousands_in(value: Any) -> Iterator[float]:
    """Those that would pass for a whole number, as numbers or as text, at any depth."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from maybe_thousands_in(item)
    elif isinstance(value, str) and POINT in value and is_ambiguous(value):
        yield from maybe_thousands_in(MaybeThousands(read_number(value) or 0))
    elif isinstance(value, MaybeThousands) and value.is_integer():
        yield value


def thousands_hint(number: float) -> str:
    return ambiguity(f"{number:.3f}")


def as_given(value: Any) -> Any:
    """A copy in the types that a config holds, so that a resumed run gets exactly what the first process got."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return {as_given(key): as_given(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(as_given, value))
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return np.array(value)
    if isinstance(value, np.generic):
        return as_given(value.item())
    if isinstance(value, os.PathLike):
        return Path(value)
    if value is None or type(value) in (bool, int, float, MaybeThousands, str):
        return value
    raise InputError(
        f"{value!r} cannot be stored in a config. Use numbers, text, paths, arrays, lists, tuples and dicts, or build "
        "it inside a factory."
    )


def plain(value: Any, keep_spelling: bool = False) -> Any:
    """`value` in the types that JSON has. With `keep_spelling`, a `MaybeThousands` stays one."""
    return _plain(as_given(value), keep_spelling)


def _plain(value: Any, keep_spelling: bool) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item, keep_spelling) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, keep_spelling) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, MaybeThousands) and not keep_spelling:
        return float(value)
    return str(value) if isinstance(value, Path) else value
