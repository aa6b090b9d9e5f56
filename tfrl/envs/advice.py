"""How an environment would be trained, where the user does not say."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Advice(NamedTuple):
    algo: str
    preset: str  # for any algorithm that has it
    settings: Mapping[str, Any]  # about the task, for any algorithm that has them
    with_preset: Mapping[str, Any]  # changes to that preset of `algo`. Only `vary` holds for other algorithms too
    steps: int | None = None  # of `algo`, in place of that preset's
