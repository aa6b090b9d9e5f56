"""An algorithm's settings as text for people. Each meaning is the string below its field in the source."""

import ast
import inspect
import itertools
import json
import textwrap
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from tfrl.config import registry
from tfrl.config.conversion import choices_of
from tfrl.config.defaults import exceptions_of, plain_defaults
from tfrl.config.settings import Group, Settings


def meanings(kind: type[Settings | Group]) -> dict[str, str]:
    """A subclass that changes only a default keeps its parent's text."""
    found = {}
    groups = kind.GROUPS if issubclass(kind, Settings) else ()
    for ancestor in (*groups, *(one for one in reversed(kind.__mro__) if issubclass(one, Settings | Group))):
        with suppress(OSError):  # installed without its source
            definition: Any = ast.parse(textwrap.dedent(inspect.getsource(ancestor))).body[0]
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[name] = " ".join(text.split())
    return found


class SettingText(NamedTuple):
    name: str
    default: str | None  # as YAML
    choices: tuple[str, ...]
    meaning: str
    exceptions: tuple[str, ...]  # the other defaults, each with its case


def setting_texts(kind: type[Settings | Group]) -> list[SettingText]:
    texts, defaults, found = meanings(kind), plain_defaults(kind), []
    for field in msgspec.structs.fields(kind):
        default = _as_yaml(defaults[field.name]) if field.name in defaults else None
        exceptions = tuple(
            f"{case.text}, {inspect.getdoc(value) if callable(value) else _as_yaml(value)}"
            for case, value in exceptions_of(field)
        )
        found.append(SettingText(field.name, default, choices_of(field), texts.get(field.name, ""), exceptions))
    return found


def describe_settings(algo: str, width: int) -> str:
    algorithm, lines = registry.find(algo), [f"settings of {algo}, for --set KEY=VALUE:"]

    def add(heading: str, text: str) -> None:
        lines.extend([f"  {heading}", *textwrap.wrap(text, width, initial_indent=" " * 6, subsequent_indent=" " * 6)])

    for name, default, choices, meaning, exceptions in setting_texts(algorithm.settings):
        heading = name if default is None else f"{name}={default}"
        if choices:
            heading += f"  ({', '.join(choices)})"
        add(heading, f"{meaning} Default {'; '.join(exceptions)}." if exceptions else meaning)
    lines += ["", "presets, which replace those defaults ('default' serves any environment that has none):"]
    for name, preset in algorithm.presets.items():
        changes = [f"{setting}={_as_yaml(value)}" for setting, value in preset.settings.items()]
        if name == "default" and algorithm.defaults_for:
            changes.append(f"({inspect.getdoc(algorithm.defaults_for)})")
        add(name, " ".join([f"{preset.steps:,} steps", *changes]))
    return "\n".join(lines)


def _as_yaml(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")
