"""A run's configuration, resolved from defaults, a preset, a file and flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np

from tfrl import registry, yamlfile
from tfrl.errors import InputError, check_format_version, unknown
from tfrl.files import read_text, write_text
from tfrl.settings import Settings

FORMAT_VERSION = 1

_Struct = TypeVar("_Struct", bound=msgspec.Struct)


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What a config file or the flags ask for. None leaves the choice to a lower layer."""

    algo: str | None = None
    env: str | None = None
    env_args: dict[str, Any] = {}
    steps: Annotated[int, msgspec.Meta(ge=1, le=10**15)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    backend: Literal["auto", "compiled", "host"] | None = None
    settings: dict[str, Any] = {}

    def under(self, upper: "Request") -> "Request":
        """Both requests, with `upper` winning. Arguments meant for another environment are dropped."""
        given = {name: value for name, value in msgspec.structs.asdict(upper).items() if value is not None}
        env_args = self.env_args if None in (self.env, upper.env) or self.env == upper.env else {}
        merged = {"env_args": env_args | upper.env_args, "settings": self.settings | upper.settings}
        return msgspec.structs.replace(self, **given | merged)


class Config(NamedTuple):
    algo: str
    env: str
    env_args: dict[str, Any]
    steps: int
    seed: int
    backend: str
    settings: Settings

    def save(self, path: Path) -> None:
        write_text(path, yamlfile.dump({"format_version": FORMAT_VERSION, **_plain(self._asdict())}))


def request(values: Mapping[str, Any], origin: str = "") -> Request:
    return _convert({name: value for name, value in values.items() if value is not None}, Request, "key", origin)


def read_request(path: Path) -> Request:
    content = yamlfile.parse(read_text(path), path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as 'algo: ppo' and 'steps: 100000', one to a line.")
    check_format_version(content.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    for key in content:
        if any(key in algorithm.settings.__struct_fields__ for algorithm in registry.ALGORITHMS.values()):
            raise InputError(f"{path}: {key} is a setting. Indent it under 'settings:'.")
    return request(content, f"{path}: ")


def resolve(asked: Request, preset_name: str | None = None, parent: Config | None = None) -> Config:
    """`parent` is the run that `--init` names, whose algorithm, environment and architecture are the defaults."""
    if parent:
        inherited = {name: getattr(parent.settings, name) for name in parent.settings.ARCHITECTURE}
        asked = Request(algo=parent.algo, env=parent.env, env_args=parent.env_args, settings=inherited).under(asked)
        if asked.algo != parent.algo:
            raise InputError(f"--init names a {parent.algo} run, which cannot start a {asked.algo} run. Drop one.")
    algo = "ppo" if asked.algo is None else asked.algo
    algorithm = registry.find(algo)
    env = algorithm.default_env if asked.env is None else asked.env
    if preset_name is not None and preset_name not in algorithm.presets:
        raise unknown(f"{algo} preset", preset_name, algorithm.presets)
    preset = algorithm.presets.get(preset_name or env, algorithm.presets["default"])
    settings = _convert({**preset.settings, **asked.settings}, algorithm.settings, f"{algo} setting")
    steps = asked.steps or preset.steps
    return Config(algo, env, asked.env_args, steps, asked.seed or 0, asked.backend or "auto", settings)


def _plain(value: Any) -> Any:
    """`value` in the types that YAML has, so that a resumed run gets exactly what the first process got."""
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise InputError(f"{value!r} cannot be stored in a config. Use numbers, text, lists and dicts, or a factory.")


def _convert(values: Mapping[str, Any], kind: type[_Struct], role: str, origin: str = "") -> _Struct:
    fields = {field.name: field for field in msgspec.structs.fields(kind)}
    converted = {}
    for name, value in _plain(values).items():
        if name not in fields:
            raise InputError(f"{origin}{unknown(role, name, fields)}")
        default = fields[name].default
        try:
            converted[name] = msgspec.convert(value, fields[name].type, strict=False)
        except msgspec.ValidationError as error:
            choices = getattr(fields[name].type, "__args__", ())
            cure = f" Choose from: {', '.join(choices)}." if choices and isinstance(choices[0], str) else ""
            if not cure and default not in (None, msgspec.NODEFAULT):
                cure = f" For example: {msgspec.json.encode(default).decode()}."
            raise InputError(f"{origin}The {role} {name} cannot be {value!r}. {error}.{cure}") from error
    try:
        return kind(**converted)
    except ValueError as error:
        raise InputError(f"These settings do not fit together: {error}.") from error
