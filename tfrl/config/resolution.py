"""A run's configuration, resolved from defaults, a preset, a file and flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from tfrl.config import registry, yamlfile
from tfrl.config.conversion import by_lower_case, convert, convert_values
from tfrl.config.defaults import ALWAYS, Situation, Task, defaults_in, exceptions_of, plain_defaults
from tfrl.config.groups import Imitation, Logs
from tfrl.config.moving import after_move, digests, relative_paths
from tfrl.config.settings import Preset, Settings
from tfrl.config.values import as_given, plain
from tfrl.migrations.config import upgrade
from tfrl.support.errors import InputError, check_format_version, unknown
from tfrl.support.files import read_text, write_text

FORMAT_VERSION = 4
_RELATIVE_PATHS, _DIGESTS = "relative_paths", "file_digests"


class Choices(msgspec.Struct, frozen=True, kw_only=True):
    """What a config file or the flags ask for. None leaves the choice to a lower layer."""

    algo: str | None = None
    env: str | None = None
    env_args: dict[str, Any] = {}
    steps: Annotated[int, msgspec.Meta(ge=0, le=10**15)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    backend: Literal["auto", "compiled", "host"] | None = None
    settings: dict[str, Any] = {}

    def under(self, upper: "Choices") -> "Choices":
        """Both, with `upper` winning. Arguments meant for another environment are dropped."""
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
        write_text(path, yamlfile.dump(content | ({_RELATIVE_PATHS: ways, _DIGESTS: digests(ways)} if ways else {})))

    @staticmethod
    def load(path: Path) -> "Config":
        """A run's own config. No preset takes part, since presets may have changed since it was saved."""
        stored = read_choices(path)
        if not (stored.algo and stored.env and stored.steps is not None and stored.backend):
            raise InputError(f"{path} lacks algo, env, steps or backend. Restore it from a good copy.")
        settings = convert(stored.settings, registry.find(stored.algo).settings, "setting", f"{path}: ")
        return Config(
            stored.algo, stored.env, stored.env_args, stored.steps, stored.seed or 0, stored.backend, settings
        )


def checked_choices(values: Mapping[str, Any], origin: str = "") -> Choices:
    given = {name: value for name, value in values.items() if value is not None}
    asked = convert(given, Choices, "key", origin)
    # These two keep the types and spellings that conversion would flatten.
    env_args = as_given(given.get("env_args", {}))
    settings = by_lower_case(plain(given.get("settings", {}), keep_spelling=True), origin)
    return msgspec.structs.replace(asked, algo=asked.algo and asked.algo.lower(), env_args=env_args, settings=settings)


def read_choices(path: Path) -> Choices:
    content = yamlfile.parse(read_text(path), path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as 'algo: ppo' and 'steps: 100000', one to a line.")
    content = by_lower_case(content, f"{path}: ")
    check_format_version(version := content.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    saved = content.pop(_DIGESTS, None)
    if isinstance(ways := content.pop(_RELATIVE_PATHS, None), dict):
        ways = {file: str(way) for file, way in ways.items()}
        content = after_move(content, ways, saved if isinstance(saved, dict) else {}, path)
    for key in content:
        if any(key in registry.find(algo).settings.__struct_fields__ for algo in registry.ALGORITHMS):
            raise InputError(f"{path}: {key} is a setting. Indent it under 'settings:'.")
    asked = checked_choices(content, f"{path}: ")
    return Choices(**upgrade(msgspec.structs.asdict(asked), version))


def is_of_older_format(path: Path) -> bool:
    return yamlfile.parse(read_text(path), path).get("format_version", FORMAT_VERSION) != FORMAT_VERSION


class Selection(NamedTuple):
    """What is settled before the environment is opened."""

    algo: str
    env: str
    env_args: dict[str, Any]
    preset: str
    given: dict[str, Any]  # the settings that the user gave, or that follow from those, in their fields' types
    asked: Choices
    inherited: Preset | None = None  # in the preset's place: the settings of `--init`'s run, or a plant file's


def select(asked: Choices, preset: str | None = None, parent: Config | None = None) -> Selection:
    """`parent` is the run that `--init` names, whose algorithm, environment and settings are the defaults.

    Under another algorithm or a named `preset`, only its architecture and what it says of the plant are.
    """
    chosen = _inherited(parent, asked).under(asked) if parent else asked
    algo = "ppo" if chosen.algo is None else chosen.algo
    algorithm = registry.find(algo)
    env = algorithm.default_env if chosen.env is None else chosen.env
    if preset is not None and preset not in algorithm.presets:
        raise unknown(f"{algo} preset", preset, algorithm.presets)
    inherited = _as_preset(parent) if parent and parent.algo == algo and preset is None else None
    suited, env_args = env, chosen.env_args
    if algorithm.choose_preset:
        suited, env_args = algorithm.choose_preset(env, env_args)
    preset = preset or (suited if suited in algorithm.presets else "default")
    for name in chosen.settings:
        _check_is_setting(name, algo)
    given = convert_values(algorithm.settings.completed(chosen.settings), algorithm.settings, f"{algo} setting")
    return Selection(algo, env, env_args, preset, given, asked, inherited)


def configure(selection: Selection, task: Task | None = None) -> Config:
    """A setting has the value that was given, or else the preset's, or else the default beside its field.

    Without `task`, no default follows the spaces or the episodes' length.
    """
    algo, env, env_args, _, given, asked, _ = selection
    kind, preset = registry.find(algo).settings, _preset(selection, task)
    steps = preset.steps if asked.steps is None else asked.steps
    situation = Situation(task, steps, {**plain_defaults(kind), **preset.settings, **given})
    defaults = convert_values(defaults_in(situation, kind, preset.settings), kind, f"{algo} setting")
    if given.get("vary") and defaults.get("vary"):  # or naming a sensor's noise would drop the preset's margin
        given = {**given, "vary": defaults["vary"] | given["vary"]}
    settings = convert(defaults | given, kind, f"{algo} setting")
    for name, cure in settings.unused.items():
        if name in asked.settings and given[name] != defaults[name]:  # a run's own config lists every setting
            raise InputError(f"{name} would have no effect. {cure}")
    if not (steps or settings.group(Imitation).imitate):
        raise InputError(
            "steps is 0, which trains nothing. Raise it, or name what the policy should copy with --imitate."
        )
    return Config(algo, env, env_args, steps, asked.seed or 0, asked.backend or "auto", settings)


def resolve(
    asked: Choices, preset: str | None = None, parent: Config | None = None, task: Task | None = None
) -> Config:
    """Both steps, for a caller that has the environment already or does without it."""
    return configure(select(asked, preset, parent), task)


def _inherited(parent: Config, asked: Choices) -> Choices:
    family = registry.find(parent.algo).family
    if asked.algo not in (None, parent.algo) and not (family and family == registry.find(str(asked.algo)).family):
        raise InputError(f"--init names a {parent.algo} run, which cannot start a {asked.algo} run. Drop one.")
    kept = {name: getattr(parent.settings, name) for name in (*parent.settings.ARCHITECTURE, *parent.settings.PLANT)}
    return Choices(algo=parent.algo, env=parent.env, env_args=parent.env_args, settings=kept)


def _as_preset(parent: Config) -> Preset:
    """Without what only starts or watches a run, and without defaults that follow from other settings."""
    kind, values = type(parent.settings), plain(parent.settings)
    left_out = {*kind.OF_ONE_RUN, *Imitation.__struct_fields__, *Logs.__struct_fields__}
    situation = Situation(None, parent.steps, values)
    for field in msgspec.structs.fields(kind):
        if values[field.name] in (value(situation) for case, value in exceptions_of(field) if case is ALWAYS):
            left_out.add(field.name)
    steps = parent.steps or registry.find(parent.algo).presets["default"].steps
    return Preset(steps, {name: value for name, value in values.items() if name not in left_out})


def _check_is_setting(name: str, algo: str) -> None:
    if name in Choices.__struct_fields__:
        raise InputError(f"{name} is not a setting. Give it as its own flag, or at the top level of a config file.")
    if name in registry.find(algo).settings.__struct_fields__:
        return
    groups = {other: registry.find(other).settings.GROUPS for other in registry.ALGORITHMS}
    if others := [other for other in groups if any(name in group.__struct_fields__ for group in groups[other])]:
        raise InputError(f"{algo} has no setting {name}. Leave it out, or use one of {', '.join(others)}.")


def _preset(selection: Selection, task: Task | None) -> Preset:
    algorithm = registry.find(selection.algo)
    if selection.inherited:
        return selection.inherited
    if algorithm.vary_preset and (varied := algorithm.vary_preset(selection.preset, selection.given)):
        return varied
    if task and algorithm.defaults_for and selection.preset == "default":
        return algorithm.defaults_for(task, selection.asked.steps, selection.given)
    return algorithm.presets[selection.preset]
