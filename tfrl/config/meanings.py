"""An algorithm's settings as text for people. Each meaning is the string below its field in the source."""

import ast
import inspect
import itertools
import json
import textwrap
from contextlib import suppress
from typing import Any, Literal, NamedTuple, get_args, get_origin

import msgspec

from tfrl.config import registry
from tfrl.config.settings import Settings


def meanings(kind: type[Settings]) -> dict[str, str]:
    """A subclass that changes only a default keeps its parent's text."""
    found = {}
    for ancestor in (one for one in reversed(kind.__mro__) if issubclass(one, Settings)):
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


def setting_texts(kind: type[Settings]) -> list[SettingText]:
    texts, found = meanings(kind), []
    for field in msgspec.structs.fields(kind):
        choices = tuple(map(str, get_args(field.type))) if get_origin(field.type) is Literal else ()
        value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        default = None if value is msgspec.NODEFAULT else _as_yaml(value)
        found.append(SettingText(field.name, default, choices, texts.get(field.name, "")))
    return found


def describe_settings(algo: str, width: int) -> str:
    algorithm, lines = registry.find(algo), [f"settings of {algo}, for --set KEY=VALUE:"]

    def add(heading: str, text: str) -> None:
        lines.extend([f"  {heading}", *textwrap.wrap(text, width, initial_indent=" " * 6, subsequent_indent=" " * 6)])

    for name, default, choices, meaning in setting_texts(algorithm.settings):
        add(name + f"={default}" * (default is not None) + f"  ({', '.join(choices)})" * bool(choices), meaning)
    lines += ["", "presets, which replace those defaults ('default' serves any environment that has none):"]
    for name, preset in algorithm.presets.items():
        changes = [f"{setting}={_as_yaml(value)}" for setting, value in preset.settings.items()]
        if name == "default" and algorithm.defaults_for:
            changes.append(f"({inspect.getdoc(algorithm.defaults_for)})")
        add(name, " ".join([f"{preset.steps:,} steps", *changes]))
    return "\n".join(lines)


def _as_yaml(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")
