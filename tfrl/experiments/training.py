"""Puts an agent, a driver and the run loop together, for a new run or a resumed one."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

from tfrl.config import registry
from tfrl.config.resolution import Config, Request, read_request, request, resolve
from tfrl.config.settings import NETWORK_SETTINGS
from tfrl.envs.adapters.wrappers import wrapper_notice
from tfrl.envs.source import NO_ENV, EnvSource, Factory, env_flag, name_of, runs_code
from tfrl.experiments import folder, stored_inputs, teachers, user_networks
from tfrl.experiments.assembly import assemble, check_replicable, choose_backend
from tfrl.experiments.final_report import report
from tfrl.experiments.stored import StoredRun, source_for
from tfrl.specs.env import check_same_interface
from tfrl.support.errors import InputError, TrainingError
from tfrl.support.importing import absolute_name
from tfrl.support.startup import load_tensorflow
from tfrl.support.text import resume_command, say, shell_line
from tfrl.support.user_code import user_traceback
from tfrl.training.callbacks import Callback
from tfrl.training.cluster import Cluster

if TYPE_CHECKING:
    from tfrl.agents.base import Agent
    from tfrl.networks.definitions import Definition
    from tfrl.training.driver import Driver
    from tfrl.training.loop import RunLoop


def start(
    flags: Request,
    env: str | Factory | None,
    preset: str | None,
    config_file: str | os.PathLike[str] | None,
    init: str | os.PathLike[str] | StoredRun | None,
    out: str | os.PathLike[str] | None,
    device: str | None = None,
    owns_process: bool = False,
    networks: Mapping[str, "Definition"] | None = None,
    callbacks: Sequence[Callback] = (),
    controller: object = None,
) -> Path:
    """`networks`, and the `controller` to imitate, are those that were given as objects, and not by name."""
    cluster = Cluster(device, owns_process)
    asked, parent = _gather(flags, env, config_file, init)
    config = resolve(asked, preset, parent.config if parent else None)
    check_replicable(config.algo, cluster)
    if cluster.workers > 1 and out is None:
        raise InputError("Under TF_CONFIG, give every worker the same --out, in a folder that they all see.")
    if out is not None and cluster.is_chief:
        folder.check_unused(Path(out))
    with cluster.entered():
        needs_no_simulator = not config.steps and teachers.are_logs(config.settings.imitated)
        source = _spaces_for(config, env, bool(asked.env or parent)) if needs_no_simulator else source_for(config, env)
        config = resolve(asked, preset, parent.config if parent else None, source)
        return train_new(config, source, parent, out, cluster, networks, callbacks, controller)


def _spaces_for(config: Config, env: str | Factory | None, is_named: bool) -> EnvSource:
    """Those of the environment, if one is named, or else of the dataset."""
    if is_named:
        return EnvSource(config.env if env is None else env, config.env_args, spaces_only=True)
    if teachers.kind_of(name := config.settings.imitated[0]) != "minari":
        raise InputError(
            "CSV logs do not say what the bounds are. Name a class that has an observation_space and an action_space, "
            "as in --env plant.py:Spaces. It needs no reset() or step()."
        )
    from tfrl.training.imitation.minari_logs import open_dataset

    dataset = open_dataset(name)
    source = EnvSource(lambda: copy(dataset), {}, spaces_only=True)
    source.name = NO_ENV
    return source


def configure(
    flags: Request,
    env: str | Factory | None,
    preset: str | None,
    config_file: str | os.PathLike[str] | None,
    init: str | os.PathLike[str] | StoredRun | None,
) -> tuple[Config, StoredRun | None]:
    """The config that `start` would train with, for other processes to read, and the run that it starts from."""
    asked, parent = _gather(flags, env, config_file, init)
    config = resolve(asked, preset, parent.config if parent else None)
    if not config.steps:
        raise InputError("--steps 0 makes a single run. Raise it, or train without --seeds and without tuning.")
    source = source_for(config)
    config = resolve(asked, preset, parent.config if parent else None, source)
    return config._replace(env=source.name, env_args=source.args), parent


def _gather(
    flags: Request,
    env: str | Factory | None,
    config_file: str | os.PathLike[str] | None,
    init: str | os.PathLike[str] | StoredRun | None,
) -> tuple[Request, StoredRun | None]:
    asked = Request() if config_file is None else read_request(Path(config_file))
    if config_file is not None:
        _check_chooses_no_code(Path(config_file), asked, env is not None, flags.settings.keys())
    asked = asked.under(Request(env=asked.env and name_of(asked.env), env_args=asked.env_args))
    asked = asked.under(flags.under(Request(env=None if env is None else name_of(env))))
    names = {setting: asked.settings.get(setting) for setting in NETWORK_SETTINGS}
    asked = asked.under(
        Request(settings={key: absolute_name(name) for key, name in names.items() if isinstance(name, str)})
    )
    if imitated := teachers.listed(asked.settings.get(teachers.SETTING)):
        asked = asked.under(Request(settings={teachers.SETTING: imitated}))
    parent = init if init is None or isinstance(init, StoredRun) else StoredRun(Path(init))
    return asked, parent


def _check_chooses_no_code(config_file: Path, asked: Request, has_env_flag: bool, set_by_flag: Collection[str]) -> None:
    """Naming a run permits importing its code, also by way of its config. No other file chooses code."""
    if config_file.name == folder.CONFIG and folder.is_run(config_file.parent):
        return
    chosen = {}
    if asked.env and runs_code(asked.env) and not has_env_flag:
        chosen[asked.env] = env_flag(asked.env)
    for setting in NETWORK_SETTINGS:
        if setting not in set_by_flag and isinstance(name := asked.settings.get(setting), str):
            chosen[f"the {setting} {name}"] = shell_line("--set", f"{setting}={name}")
    for name in () if teachers.SETTING in set_by_flag else teachers.listed(asked.settings.get(teachers.SETTING)):
        if teachers.kind_of(name) == "controller":
            chosen[f"the controller {name}"] = shell_line("--imitate", name)
    if chosen:
        raise InputError(
            f"{config_file} would import {' and '.join(chosen)}. A config may not choose code to run, so if you trust "
            f"it, name that code yourself too: {' '.join(chosen.values())}"
        )


def train_new(
    config: Config,
    source: EnvSource,
    parent: StoredRun | None,
    out: str | os.PathLike[str] | None,
    cluster: Cluster,
    networks: Mapping[str, "Definition"] | None = None,
    callbacks: Sequence[Callback] = (),
    controller: object = None,
) -> Path:
    load_tensorflow()
    from tfrl.experiments.starting import start_policy
    from tfrl.training.loop import RunLoop

    config = config._replace(env=source.name, env_args=source.args, backend=choose_backend(config.backend, source))
    names = user_networks.names_in(config.settings)
    inherits = parent and not networks and names == user_networks.names_in(parent.config.settings)
    networks = parent.networks() if parent and inherits else user_networks.define(config.settings, networks or {})
    agent, driver = assemble(config, source, cluster, networks=networks)
    with closing(driver), ExitStack() as stack:
        if user_models := agent.builder.user_models:
            from tfrl.experiments.network_checks import check_networks

            check_networks(user_models, getattr(config.settings, "network_formats", ()))
        if parent:
            if not registry.find(config.algo).family:
                hint = "Start from a run with the same spaces."
                check_same_interface(parent.spec, source.spec, str(parent.path), hint, rescaled=True)
            parent.warn_of_other_wrappers(source)
            parent.load_weights_into(agent)
        imitated = start_policy(agent, source, config.seed, not parent, controller)
        if imitated:
            driver.extremes.update({name: values[None] for name, values in imitated.items()})
        agent.prepare()
        path = folder.create(None if out is None else Path(out), config)
        loop = RunLoop(path, config, agent, driver, source, callbacks)
        if cluster.is_chief:
            stack.enter_context(folder.locked(path))
            folder.check_unused(path)  # again, now that nobody else can take it
            with folder.beginning(path):
                config.save(path / folder.CONFIG)
                if user_models:
                    user_networks.write(path, user_models)
                if imitated:
                    stored_inputs.write(path, agent.policy.contract, imitated)
                loop.save()
                folder.write_record(path, source.spec, parent.path if parent else None, source.wrappers)
        if source.spaces_only:
            folder.write_result(path, {"env_steps": 0, "steps_per_second": None})
            return path
        if config.steps:
            say(f"Training {config.algo} on {config.env} with the {config.backend} driver, into {path}")
        if parent and config.settings.keep_best and cluster.is_chief and not imitated:
            loop.offer_start()
        _finish(path, config, loop, agent, driver, source, past_target=False)
    return path


def resume(
    run: StoredRun,
    steps: int | None,
    device: str | None,
    owns_process: bool = False,
    callbacks: Sequence[Callback] = (),
) -> None:
    if not run.has_own_env:
        raise InputError(f"{run.path} trains on {run.config.env}. To go on in another environment, use --init.")
    steps = run.config.steps if steps is None else request({"steps": steps}).steps or 0
    if run.config.steps and not steps:
        raise InputError("--steps is the run's total, which cannot become 0. Raise it.")
    cluster = Cluster(device, owns_process)
    check_replicable(run.config.algo, cluster)
    with folder.locked(run.path) if cluster.is_chief else nullcontext(), cluster.entered():
        source = run.env_source
        load_tensorflow()
        from tfrl.training.loop import RunLoop

        config = run.config._replace(env=source.name, env_args=source.args, steps=steps)
        agent, driver = assemble(config, source, cluster, run.spec, run.networks())
        with closing(driver):
            loop = RunLoop(run.path, config, agent, driver, source, callbacks)
            loop.restore()
            if steps != run.config.steps and steps < loop.env_steps:
                raise InputError(f"--steps is the run's total, and {run.path} has done {loop.env_steps:,}. Raise it.")
            if cluster.is_chief:
                run.warn_of_other_wrappers(source)
                folder.write_wrappers(run.path, source.wrappers)
                config.save(run.path / folder.CONFIG)
                (run.path / folder.RESULT).unlink(missing_ok=True)
            say(f"Resuming {run.path} from the checkpoint at step {loop.env_steps:,}")
            _finish(run.path, config, loop, agent, driver, source, past_target=config.steps > run.config.steps)


def _finish(
    path: Path,
    config: Config,
    loop: "RunLoop",
    agent: "Agent",
    driver: "Driver",
    source: EnvSource,
    past_target: bool,
) -> None:
    if warning := config.settings.warning_for(config.steps):
        say(f"warning: {warning}")
    if source.wrappers:
        say(f"note: {wrapper_notice(source.wrappers, source.stacked_frames)}")
    kept = f"The last good checkpoint is kept in {path}."
    try:
        loop.train(config.steps, past_target)
        driver.finish()
        driver.close()  # a simulator may have no licences beyond those of training
        if driver.is_chief:
            report(path, config, loop, agent, source)
    except TrainingError as error:
        raise TrainingError(f"{error} {kept}") from error
    except Exception as error:
        if isinstance(error, OSError) and not user_traceback(error):
            hint = f"Make room, then continue with: {resume_command(path)}"
            raise TrainingError(f"Cannot write the run: {error}. {kept} {hint}") from error
        error.add_note(kept)
        raise
