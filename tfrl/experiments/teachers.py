"""What each name in the setting `imitate` stands for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from tfrl.experiments.policies import is_policy
from tfrl.logs.reading import is_minari
from tfrl.support.importing import absolute_name, importable_name

SETTING = "imitate"
UNNAMED = "<python controller>"  # what a config records for one that no other process could import


def kind_of(name: str) -> Literal["controller", "policy", "csv", "minari", "baseline"]:
    path = Path(name)
    if is_policy(name):
        return "policy"
    if os.path.isdir(path):  # noqa: PTH112 - this one is false for a name that no file could have
        return "minari" if is_minari(name) else "csv"
    if name == UNNAMED or (":" in name and name.rpartition(":")[2].isidentifier()):
        return "controller"
    return "minari" if is_minari(name) else "csv" if path.suffix or len(path.parts) > 1 else "baseline"


def are_logs(names: tuple[str, ...]) -> bool:
    return bool(names) and all(kind_of(name) in ("csv", "minari") for name in names)


def listed(given: Any) -> list[str]:
    """The names in the setting as a user gives it, as any later process finds them."""
    names = [one for one in (given if isinstance(given, list | tuple) else [given]) if isinstance(one, str)]
    return [
        str(Path(name).resolve())
        if kind_of(name) in ("policy", "csv", "minari") and Path(name).exists()
        else absolute_name(name)
        for name in names
    ]


def split_off(settings: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """`fit`'s settings with a name in place of a controller that was given as an object, and that object."""
    given = settings.get(SETTING)
    if not (callable(given) or hasattr(given, "act")):
        return dict(settings), None
    return {**settings, SETTING: importable_name(given) or UNNAMED}, given
