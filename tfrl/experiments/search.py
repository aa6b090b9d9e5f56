"""Search spaces. A setting takes a list of choices, or a range written as LOW..HIGH."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from tfrl.config.conversion import by_lower_case, convert_one
from tfrl.config.settings import Settings
from tfrl.config.values import read_float
from tfrl.support.errors import InputError, unknown


def space_for(settings: Settings, added: Mapping[str, Any], kept: Collection[str]) -> dict[str, Any]:
    """The algorithm's own space, with the user's ranges and without the settings that they keep."""
    space = {**settings.SEARCH, **by_lower_case(added)}
    for name in (*space, *kept):
        if name not in settings.__struct_fields__:
            raise unknown("setting", name, settings.__struct_fields__)
    for name in by_lower_case(added):
        if name in settings.unused:
            raise InputError(f"Searching {name} would have no effect. {settings.unused[name]}")
    space = {name: span for name, span in space.items() if name not in (*kept, *settings.unused)}
    for name, span in space.items():
        for value in span if isinstance(span, list) and span else _ends(name, span):
            convert_one(name, value, type(settings), "setting")
    if not space:
        raise InputError("No setting is left to search. Add one with --search, or drop a --keep.")
    return space


def draw(space: Mapping[str, Any], trial: Any) -> dict[str, Any]:
    """A range of whole numbers gives whole numbers. One that spans a factor of ten is drawn on a log scale."""
    drawn = {}
    for name, span in space.items():
        if isinstance(span, list):  # as text, since Optuna stores no list such as `hidden`
            drawn[name] = json.loads(trial.suggest_categorical(name, [json.dumps(choice) for choice in span]))
            continue
        low, high = _ends(name, span)
        suggest = trial.suggest_int if isinstance(low, int) and isinstance(high, int) else trial.suggest_float
        value = suggest(name, low, high, log=0 < 10 * low <= high)
        drawn[name] = value if isinstance(value, int) else min(max(float(f"{value:.3g}"), low), high)
    return drawn


def describe(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in settings.items()) or "the starting config"


def _ends(name: str, span: Any) -> tuple[float, float]:
    try:
        low, high = (int(end) if end.strip().isdecimal() else read_float(end) for end in str(span).split(".."))
        if low < high:
            return low, high
    except ValueError:
        pass
    raise InputError(f"Cannot search {name} over {span!r}. Give a range as in 1e-5..1e-2, or choices as in [32, 64].")
