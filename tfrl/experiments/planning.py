"""From what a user asks for to a plan: the one place where a new run's config, environment and code are settled."""

import os
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec.structs import replace

from tfrl.config import registry
from tfrl.config.conflicts import check_conflicts
from tfrl.config.groups import NETWORK_SETTINGS, Controls
from tfrl.config.resolution import Choices, Config, Selection, checked_choices, configure, read_choices, select
from tfrl.config.settings import Preset
from tfrl.config.values import plain
from tfrl.envs.advice import Advice
from tfrl.envs.conditions.sensors import usual_bias
from tfrl.envs.conditions.source import Conditioned, under_conditions
from tfrl.envs.probes import NO_GRADIENT, check_before_training, gradient_fault
from tfrl.envs.source import NO_ENV, EnvSource, Factory, env_flag, name_of, runs_code
from tfrl.experiments import folder, teachers, user_networks
from tfrl.experiments.stored import StoredRun, reads_global_state
from tfrl.logs.minari_logs import dataset_spaces
from tfrl.support.errors import InputError
from tfrl.support.importing import absolute_name
from tfrl.support.startup import load_tensorflow
from tfrl.support.text import shell_line
from tfrl.training.callbacks import Callback
from tfrl.training.cluster import Cluster

if TYPE_CHECKING:
    from tfrl.networks.definitions import Definition

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Request:
    """A new run, as `fit` or the flags ask for it. `settings` may hold networks and a controller as objects."""

    algo: str | None = None
    env: str | Factory | None = None
    env_args: Mapping[str, Any] | None = None
    steps: int | None = None
    seed: int | None = None
    backend: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    preset: str | None = None
    config_file: PathLike | None = None
    init: PathLike | StoredRun | None = None
    out: PathLike | None = None
    cluster: Cluster = field(default_factory=Cluster)
    callbacks: Sequence[Callback] = ()


@dataclass(frozen=True)
class Plan:
    """All that training needs. Nothing has been built or written yet."""

    request: Request
    config: Config
    source: Conditioned
    parent: StoredRun | None  # the run whose weights it starts from
    given_settings: Collection[str]  # those that the user named
    networks: Mapping[str, "Definition"]  # those that were given as objects, and not by name
    controller: Any  # likewise the one to imitate


def make_plan(request: Request) -> Plan:
    settings, networks = user_networks.split_off(request.settings)
    settings, controller = teachers.split_off(settings)
    asked = _choices(request, settings)
    parent = request.init if isinstance(request.init, StoredRun | None) else StoredRun(Path(request.init))
    selection = select(asked, request.preset, parent.config if parent else None)
    if registry.find(selection.algo).differentiates:
        load_tensorflow()  # the plant's file would import it, more slowly

    source = _open_environment(selection, request.env, is_named=bool(asked.env or parent))
    if source.advice and not parent:
        selection = advised(asked, request.preset, source.advice)
    config = configure(selection, source)._replace(env=source.name, env_args=source.args)
    check_conflicts(config.algo, config.settings, source.spec, request.cluster.is_replicated)
    sums_rewards = config.settings.sums_rewards and "team_reward" not in asked.settings
    check_before_training(source, config.settings.num_envs, sums_rewards)
    if registry.find(config.algo).differentiates and config.steps:
        _check_differentiable(config, source)
    config = _with_usual_bias(config, source, selection)
    return Plan(
        request,
        config,
        under_conditions(source, plain(config.settings)),
        parent,
        asked.settings.keys(),
        networks,
        controller,
    )


def advised(asked: Choices, preset: str | None, advice: Advice) -> Selection:
    """The advice joins the preset, so all that the user gives goes before it."""
    algorithm = registry.find(algo := asked.algo or advice.algo)
    preset = preset or (advice.preset if advice.preset in algorithm.presets else None)
    selection = select(Choices(algo=algo).under(asked), preset)
    steps, settings = algorithm.presets[selection.preset]
    changes: dict[str, Any] = {}
    if selection.preset == advice.preset:
        if algo == advice.algo:
            steps, changes = advice.steps or steps, dict(advice.with_preset)
        changes["vary"] = settings["vary"] | advice.with_preset.get("vary", {})
    changes |= {name: one for name, one in advice.settings.items() if name in algorithm.settings.__struct_fields__}
    return selection._replace(inherited=Preset(steps, {**settings, **changes}))


def _check_differentiable(config: Config, source: EnvSource) -> None:
    if not source.spec.has_actuators:
        raise InputError(f"{config.algo} needs one agent whose action is a bounded Box of floats. Use --algo ppo.")
    settings, refusal = config.settings, f"{config.algo} cannot learn on {source.name}."
    if not source.compiled:
        raise InputError(f"{refusal} {NO_GRADIENT} --algo ppo needs no gradient.")
    is_checked = plain(settings).get("check_gradient", True)
    if is_checked and (fault := gradient_fault(source, settings.rollout_steps, bool(settings.limits))):
        raise InputError(f"{refusal} {fault} --algo ppo needs no gradient. To try anyway, set check_gradient=false.")
    if config.backend == "host":
        raise InputError(f"{config.algo} needs the compiled driver. Leave --backend out, or use --algo ppo.")
    if not source.is_compiled and (config.settings.vary or {}).get("args"):
        raise InputError(f"{source.name} has no gradient under other arguments. Leave args out of vary, or use ppo.")


def _with_usual_bias(config: Config, source: EnvSource, selection: Selection) -> Config:
    """Adds it to a preset's variations. The run's config then holds the amounts, as if the user had given them."""
    vary, track = config.settings.vary, config.settings.group(Controls).track
    preset = registry.find(config.algo).presets.get(selection.preset)
    if not (vary and track and preset and preset.settings.get("vary")) or "bias" in vary or source.spaces_only:
        return config
    bias = usual_bias(source, track)
    return config._replace(settings=replace(config.settings, vary=vary | {"bias": bias})) if bias else config


def _choices(request: Request, settings: Mapping[str, Any]) -> Choices:
    """The flags over the config file, with code and logs named as any later process finds them."""
    values = {name: getattr(request, name) for name in ("algo", "env_args", "steps", "seed", "backend")}
    flags = checked_choices(values | {"settings": settings})
    asked = Choices()
    if request.config_file is not None:
        asked = read_choices(Path(request.config_file))
        _check_chooses_no_code(Path(request.config_file), asked, request.env is not None, flags.settings.keys())
        asked = asked.under(Choices(env=asked.env and name_of(asked.env), env_args=asked.env_args))
    asked = asked.under(flags.under(Choices(env=None if request.env is None else name_of(request.env))))

    names: dict[str, Any] = {setting: absolute_name(name) for setting, name in _networks_named_in(asked).items()}
    if imitated := teachers.listed(asked.settings.get(teachers.SETTING)):
        names[teachers.SETTING] = imitated
    return asked.under(Choices(settings=names))


def _networks_named_in(asked: Choices) -> dict[str, str]:
    return {setting: name for setting in NETWORK_SETTINGS if isinstance(name := asked.settings.get(setting), str)}


def _check_chooses_no_code(config_file: Path, asked: Choices, has_env_flag: bool, set_by_flag: Collection[str]) -> None:
    """Naming a run permits importing its code, also by way of its config. No other file chooses code."""
    if config_file.name == folder.CONFIG and folder.is_run(config_file.parent):
        return
    chosen = {}
    if asked.env and runs_code(asked.env) and not has_env_flag:
        chosen[asked.env] = env_flag(asked.env)
    for setting, name in _networks_named_in(asked).items():
        if setting not in set_by_flag:
            chosen[f"the {setting} {name}"] = shell_line("--set", f"{setting}={name}")
    if teachers.SETTING not in set_by_flag:
        for name in teachers.listed(asked.settings.get(teachers.SETTING)):
            if teachers.kind_of(name) in ("controller", "policy"):  # a run may have layers of its own
                chosen[f"the controller {name}"] = shell_line("--imitate", name)
    if chosen:
        raise InputError(
            f"{config_file} would import {' and '.join(chosen)}. A config may not choose code to run, so if you trust "
            f"it, name that code yourself too: {' '.join(chosen.values())}"
        )


def _open_environment(selection: Selection, given: str | Factory | None, is_named: bool) -> EnvSource:
    """A run that only copies logs needs no more than the spaces: the named environment's, or else the dataset's."""
    env, imitated = selection.env if given is None else given, selection.given.get(teachers.SETTING, ())
    if selection.asked.steps != 0 or not teachers.are_logs(imitated):
        return EnvSource(env, selection.env_args, reads_global_state(selection.algo, selection.given))
    if is_named:
        return EnvSource(env, selection.env_args, spaces_only=True)
    if teachers.kind_of(imitated[0]) != "minari":
        raise InputError(
            "CSV logs do not say what the bounds are. Name a class that has an observation_space and an action_space, "
            "as in --env plant.py:Spaces. It needs no reset() or step()."
        )
    dataset = dataset_spaces(imitated[0])
    source = EnvSource(lambda: copy(dataset), {}, spaces_only=True)
    source.name = NO_ENV
    return source
