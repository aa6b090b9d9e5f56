"""Defaults that depend on the run. They stand beside their field, so that a setting's default is read in one place."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, Protocol, get_args, get_origin

import msgspec

from tfrl.specs.env import EnvSpec


class Task(Protocol):
    """What defaults may follow, of an environment."""

    spec: EnvSpec
    step_limit: int | None  # the episodes' time limit, where one is declared

    @property
    def has_silent_reward(self) -> bool:
        """Random actions found no reward but their own cost, and no ending. Asking plays a few steps."""

    def pays_only_for_survival(self, window: int) -> bool:
        """The reward has no gradient, but the readings do, and episodes can fail. Asking compiles a step."""


class Situation(NamedTuple):
    task: Task | None  # None where no environment has been opened
    steps: int
    values: Mapping[str, Any]  # of every setting: the user's, the preset's or the plain default


class Case(NamedTuple):
    text: str
    holds: Callable[[Situation], bool]
    outranks_presets: bool = False


class Unless(NamedTuple):
    """In a field's `Annotated` type: its default in one case. Of several cases that hold, the last one counts.

    The value may be a function of the `Situation`, whose docstring says what it gives.
    """

    case: Case
    value: Any


def _is_discrete(situation: Situation) -> bool:
    return situation.task is not None and all(leaf.discrete for leaf in situation.task.spec.action_leaves.values())


ALWAYS = Case("in general", lambda _: True)
DISCRETE = Case("for discrete actions", _is_discrete)
TEAM = Case("for a team", lambda situation: bool(situation.task and situation.task.spec.members))
# Presets are tuned for learning from nothing, and would undo what was copied.
IMITATING = Case("with imitate", lambda situation: bool(situation.values.get("imitate")), outranks_presets=True)


def plain_defaults(kind: type[msgspec.Struct]) -> dict[str, Any]:
    defaults = {}
    for field in msgspec.structs.fields(kind):
        if not field.required:
            defaults[field.name] = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return defaults


def exceptions_of(field: msgspec.structs.FieldInfo) -> list[Unless]:
    notes = get_args(field.type)[1:] if get_origin(field.type) is Annotated else ()
    return [note for note in notes if isinstance(note, Unless)]


def defaults_in(situation: Situation, kind: type[msgspec.Struct], preset: Mapping[str, Any]) -> dict[str, Any]:
    """Each setting's value where the user gives none."""
    values = plain_defaults(kind) | dict(preset)
    for field in msgspec.structs.fields(kind):
        for case, value in exceptions_of(field):
            if (case.outranks_presets or field.name not in preset) and case.holds(situation):
                values[field.name] = value(situation) if callable(value) else value
    return values
