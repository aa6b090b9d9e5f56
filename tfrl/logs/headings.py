"""Which of a log's headings stands for each element, and whether it is in the unit that the environment declares."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tfrl.logs.columns import Column, as_cell
from tfrl.logs.sheets import ROLES, Sheet, read_sheet
from tfrl.specs.about import About, is_same_unit
from tfrl.support.errors import InputError, unknown
from tfrl.support.tables import MissingColumns, folded

_WITH_UNIT = re.compile(r"(?P<name>.*?) ?[(\[](?P<unit>[^\[\]]*)[)\]]")
_LONGEST_UNIT = 7  # letters. A longer word under a heading is more likely a description


def read_by_any_name(path: Path, about: About, columns: Sequence[Column], given: Mapping[str, str]) -> Sheet:
    """A heading is the one `given`, or the environment's name with or without a unit, or else tfrl's."""
    keys = {*(about.name(column.name) for column in columns), *ROLES}
    for key in given.keys() - keys - {column.name for column in columns}:
        raise unknown("key of log_columns:", key, keys, most_listed=40)
    given = {about.element(key) or key: heading for key, heading in given.items()}
    needed = [column.name for column in columns if not column.is_optional]
    headings = {one: as_cell(about.name(one)) for one in needed if one in about.names} | given
    try:
        sheet = read_sheet(path, columns, headings)
    except MissingColumns as error:
        sheet = _under_other_headings(path, about, columns, needed, given, error)
    for element, heading in given.items():
        if match := _WITH_UNIT.fullmatch(heading.strip()):
            _check_unit(path, about, element, [match["unit"]])
    for element, remarks in sheet.remarks.items():
        _check_unit(path, about, element, [remark.strip("()[]") for remark in remarks])
    return sheet


def _under_other_headings(
    path: Path,
    about: About,
    columns: Sequence[Column],
    needed: Sequence[str],
    given: Mapping[str, str],
    error: MissingColumns,
) -> Sheet:
    plain, with_unit = set(map(folded, error.found)), dict[str, list[re.Match[str]]]()
    for match in filter(None, map(_WITH_UNIT.fullmatch, error.found)):
        with_unit.setdefault(folded(match["name"]), []).append(match)
    headings = dict(given)
    for element in needed:
        name = folded(given.get(element) or as_cell(about.name(element))).strip()
        if name in plain:
            headings[element] = name
        elif matches := with_unit.get(name):
            _check_unit(path, about, element, [match["unit"] for match in matches])
            fitting = [one for one in matches if is_same_unit(one["unit"], about.units.get(element, one["unit"]))]
            headings[element] = (fitting or matches)[0][0] if len(fitting or matches) == 1 else name
    with suppress(MissingColumns):
        return read_sheet(path, columns, headings)
    example = ", ".join(
        f"{about.name(one)}: {tag}" for one, tag in ((needed[0], "TT101.PV"), (needed[-1], "EY101.OUT"))
    )
    raise InputError(
        f"{error.problem} Say which of its columns each one is, as in --set 'log_columns={{{example}}}'. If it has a "
        "row for each tag, also name the columns of tags and values, as in {tag: entity_id, value: state}."
    ) from error


def _check_unit(path: Path, about: About, element: str, units: Sequence[str]) -> None:
    declared, units = about.units.get(element), [unit for unit in units if 0 < len(unit.strip("-")) <= _LONGEST_UNIT]
    if declared and units and not any(is_same_unit(unit, declared) for unit in units):
        raise InputError(
            f"{path} has {about.name(element)} in {units[0]}, but its declared unit is {declared}. Nothing is "
            f"converted. Export it in {declared}, or declare it, and its range, in {units[0]}."
        )
