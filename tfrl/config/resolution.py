"""A run's configuration, resolved from defaults, a preset, a file and flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from tfrl.config import registry, yamlfile
from tfrl.config.moving import after_move, relative_paths
from tfrl.config.settings import Settings, by_lower_case, convert
from tfrl.config.values import as_given, plain
from tfrl.support.errors import InputError, check_format_version, unknown
from tfrl.support.files import read_text, write_text

FORMAT_VERSION = 3
_RELATIVE_PATHS = "relative_paths"
# What runs did before format 3 had these settings.
_BEFORE_FORMAT_3 = {"image_range": "declared", "recompute_advantages": False, "center_values": False}


class Request(msgspec.Struct, frozen=True, kw_only=True):
    """What a config file or the flags ask for. None leaves the choice to a lower layer."""

    algo: str | None = None
    env: str | None = None
    env_args: dict[str, Any] = {}
    steps: Annotated[int, msgspec.Meta(ge=0, le=10**15)] | None = None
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
        content = {"format_version": FORMAT_VERSION, **plain(self._replace(env_args={})._asdict())}
        content["env_args"] = as_given(self.env_args)
        ways = relative_paths(content, path.parent)
        write_text(path, yamlfile.dump(content | ({_RELATIVE_PATHS: ways} if ways else {})))

    @staticmethod
    def load(path: Path) -> "Config":
        """A run's own config. No preset takes part, since presets may have changed since it was saved."""
        stored = read_request(path)
        if not (stored.algo and stored.env and stored.steps is not None and stored.backend):
            raise InputError(f"{path} lacks algo, env, steps or backend. Restore it from a good copy.")
        settings = convert(stored.settings, registry.find(stored.algo).settings, "setting", f"{path}: ")
        return Config(
            stored.algo, stored.env, stored.env_args, stored.steps, stored.seed or 0, stored.backend, settings
        )


def request(values: Mapping[str, Any], origin: str = "") -> Request:
    given = {name: value for name, value in values.items() if value is not None}
    asked = convert(given, Request, "key", origin)
    # These two keep the types and spellings that conversion would flatten.
    env_args = as_given(given.get("env_args", {}))
    settings = by_lower_case(plain(given.get("settings", {}), keep_spelling=True), origin)
    return msgspec.structs.replace(asked, algo=asked.algo and asked.algo.lower(), env_args=env_args, settings=settings)


def read_request(path: Path) -> Request:
    content = yamlfile.parse(read_text(path), path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as 'algo: ppo' and 'steps: 100000', one to a line.")
    content = by_lower_case(content, f"{path}: ")
    check_format_version(version := content.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    if isinstance(ways := content.pop(_RELATIVE_PATHS, None), dict):
        content = after_move(content, {file: str(way) for file, way in ways.items()}, path.parent)
    for key in content:
        if any(key in registry.find(algo).settings.__struct_fields__ for algo in registry.ALGORITHMS):
            raise InputError(f"{path}: {key} is a setting. Indent it under 'settings:'.")
    asked = request(content, f"{path}: ")
    implied: dict[str, Any] = {"convolutions": []} if version == 1 else {}  # it flattened images
    if version < 3 and asked.algo and asked.backend:  # as in every file that tfrl wrote
        implied |= _BEFORE_FORMAT_3
    fields = registry.find(asked.algo or "ppo").settings.__struct_fields__ if implied else ()
    return Request(settings={name: value for name, value in implied.items() if name in fields}).under(asked)


def is_of_older_format(path: Path) -> bool:
    return yamlfile.parse(read_text(path), path).get("format_version", FORMAT_VERSION) != FORMAT_VERSION


def resolve(
    asked: Request, preset_name: str | None = None, parent: Config | None = None, task: registry.Task | None = None
) -> Config:
    """`parent` is the run that `--init` names, whose algorithm, environment and architecture are the defaults.

    Without `task`, which takes an environment to find out, no default follows the spaces or the episodes' length.
    """
    if parent:
        inherited = {name: getattr(parent.settings, name) for name in parent.settings.ARCHITECTURE}
        asked = Request(algo=parent.algo, env=parent.env, env_args=parent.env_args, settings=inherited).under(asked)
        family = registry.find(parent.algo).family
        if asked.algo != parent.algo and not (family and family == registry.find(str(asked.algo)).family):
            raise InputError(f"--init names a {parent.algo} run, which cannot start a {asked.algo} run. Drop one.")
    algo = "ppo" if asked.algo is None else asked.algo
    algorithm = registry.find(algo)
    env = algorithm.default_env if asked.env is None else asked.env
    if preset_name is not None and preset_name not in algorithm.presets:
        raise unknown(f"{algo} preset", preset_name, algorithm.presets)
    suited, env_args = (
        algorithm.choose_preset(env, asked.env_args) if algorithm.choose_preset else (env, asked.env_args)
    )
    preset_name = preset_name or (suited if suited in algorithm.presets else "default")
    for name in asked.settings.keys() & Request.__struct_fields__:
        raise InputError(f"{name} is not a setting. Give it as its own flag, or at the top level of a config file.")
    wanted = algorithm.settings.completed(asked.settings)
    varied = algorithm.vary_preset(preset_name, wanted) if algorithm.vary_preset else None
    preset = varied or algorithm.presets[preset_name]
    settings = convert({**preset.settings, **wanted}, algorithm.settings, f"{algo} setting")
    if task and algorithm.defaults_for and preset is algorithm.presets["default"]:
        given = {name: getattr(settings, name) for name in wanted}
        preset = algorithm.defaults_for(task, asked.steps, given)
        settings = convert({**preset.settings, **wanted}, algorithm.settings, f"{algo} setting")
    steps = preset.steps if asked.steps is None else asked.steps
    if not (steps or settings.imitated):
        raise InputError(
            "steps is 0, which trains nothing. Raise it, or name what the policy should copy with --imitate."
        )
    return Config(algo, env, env_args, steps, asked.seed or 0, asked.backend or "auto", settings)
