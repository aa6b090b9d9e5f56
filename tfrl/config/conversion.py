"""Checks users' values against the fields of a struct, such as an algorithm's settings."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from tfrl.config.values import maybe_thousands_in, plain, thousands_hint
from tfrl.support.errors import InputError, unknown
from tfrl.support.numerals import meanings

_Struct = TypeVar("_Struct", bound=msgspec.Struct)


def by_lower_case(values: Mapping[Any, Any], origin: str = "") -> dict[str, Any]:
    """No two of tfrl's own keys differ only in case, so another case is no mistake."""
    lowered: dict[str, Any] = {}
    for key, value in values.items():
        if (name := str(key).strip().lower()) in lowered:
            raise InputError(f"{origin}{name!r} is given twice, in different letter case. Keep one.")
        lowered[name] = value
    return lowered


def _converted(value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        if isinstance(value, str):
            with suppress(msgspec.ValidationError):
                numbers = meanings(value)  # 0,99 has one, and 1,000 has two
                meant = str(numbers[0]) if len(numbers) == 1 else value.lower()
                return msgspec.convert(meant, kind, strict=False)
        raise


def convert(values: Mapping[str, Any], kind: type[_Struct], role: str, origin: str = "") -> _Struct:
    """Checks users' values against a struct's fields, naming the nearest field to a misspelt one."""
    converted = convert_values(values, kind, role, origin)
    try:
        return kind(**converted)
    except ValueError as error:
        raise InputError(f"The {role}s do not fit together: {error}.") from error


def convert_values(
    values: Mapping[str, Any], kind: type[msgspec.Struct], role: str, origin: str = ""
) -> dict[str, Any]:
    """Each value in its field's type, with no check of how they fit together."""
    spelling = {name.lower(): name for name in _fields_of(kind)}  # an original's name, as mpe2's N, keeps its case
    given = {spelling.get(name, name): value for name, value in by_lower_case(values, origin).items()}
    return {name: convert_one(name, value, kind, role, origin) for name, value in given.items()}


def convert_each(values: Mapping[str, Any], kinds: Sequence[type[msgspec.Struct]], role: str) -> list[Any]:
    """`convert`, for values that several structs share out between them."""
    given, known = by_lower_case(values), [name for kind in kinds for name in _fields_of(kind)]
    for name in given:
        if name not in known:
            raise unknown(role, name, known)
    return [convert({name: given[name] for name in given if name in _fields_of(kind)}, kind, role) for kind in kinds]


def convert_one(name: str, value: Any, kind: type[msgspec.Struct], role: str, origin: str = "") -> Any:
    fields = _fields_of(kind)
    if name not in fields:
        listing = " For a list, run: tfrl train --algo NAME --help" if role.endswith("setting") else ""
        raise InputError(f"{origin}{unknown(role, name, fields)}{listing}")
    doubtful, value = next(maybe_thousands_in(value), None), plain(value)
    try:
        converted = _converted(value, fields[name].type)
    except msgspec.ValidationError as error:
        choices, default = choices_of(fields[name]), fields[name].default
        hint = f" Choose from: {', '.join(choices)}." if choices else ""
        if re.fullmatch(r"[-+]?\d[\d,. ]*(,[\d,. ]*|\.\d{3})", str(value)):
            hint = " Write a number with a point for decimals and nothing between thousands, and a list as in [64, 64]."
        if not hint and default not in (None, (), msgspec.NODEFAULT):
            hint = f" For example: {msgspec.json.encode(default).decode()}."
        raise InputError(f"{origin}The {role} {name} cannot be {value!r}. {error}.{hint}") from error
    if doubtful and any(
        type(one) is int for one in (converted if isinstance(converted, tuple | list) else [converted])
    ):
        raise InputError(f"{origin}The {role} {name} is a whole number. {thousands_hint(doubtful)}")
    return converted


@cache
def _fields_of(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def choices_of(field: msgspec.structs.FieldInfo) -> tuple[str, ...]:
    """The words that a field takes, if it takes no others."""
    kind = get_args(field.type)[0] if get_origin(field.type) is Annotated else field.type
    return tuple(map(str, get_args(kind))) if get_origin(kind) is Literal else ()
