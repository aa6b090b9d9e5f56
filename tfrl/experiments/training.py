"""Puts an agent, a driver and the run loop together, for a new run or a resumed one."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from tfrl.config import registry
from tfrl.config.conflicts import check_conflicts
from tfrl.config.groups import Networks, network_names
from tfrl.config.resolution import Config, checked_choices
from tfrl.envs.adapters.wrappers import wrapper_notice
from tfrl.envs.source import EnvSource
from tfrl.experiments import folder, stored_inputs, user_networks
from tfrl.experiments.assembly import assemble, choose_backend
from tfrl.experiments.final_report import report
from tfrl.experiments.planning import Plan, Request, make_plan
from tfrl.experiments.stored import StoredRun
from tfrl.specs.env import check_same_interface
from tfrl.support.errors import InputError, TrainingError
from tfrl.support.startup import load_tensorflow
from tfrl.support.text import resume_command, say
from tfrl.support.user_code import user_traceback
from tfrl.tensors.programs import releasing_programs
from tfrl.training.callbacks import Callback
from tfrl.training.cluster import Cluster

if TYPE_CHECKING:
    from tfrl.agents.building import StagedAgent
    from tfrl.networks.definitions import Definition
    from tfrl.training.driver import Driver
    from tfrl.training.loop import RunLoop


def start(request: Request) -> Path:
    """Trains a new run, and returns its folder."""
    cluster = request.cluster
    if cluster.workers > 1 and request.out is None:
        raise InputError("Under TF_CONFIG, give every worker the same --out, in a folder that they all see.")
    if request.out is not None and cluster.is_chief:
        folder.check_unused(Path(request.out))
    with cluster.entered():
        return train(make_plan(request))


@releasing_programs()
def train(plan: Plan) -> Path:
    load_tensorflow()
    from tfrl.experiments.starting import start_policy
    from tfrl.training.loop import RunLoop

    source, parent, out, cluster = plan.source, plan.parent, plan.request.out, plan.request.cluster
    config = plan.config._replace(backend=choose_backend(plan.config.backend, source))
    staged, driver = assemble(config, source, cluster, networks=_networks(plan))
    with closing(driver), ExitStack() as stack:
        if user_models := staged.agent.builder.user_models:
            from tfrl.experiments.network_checks import check_networks

            check_networks(user_models, config.settings.group(Networks).network_formats)
        if parent:
            _take_weights(parent, staged, plan)
        imitated = start_policy(staged, plan)
        if imitated:
            driver.extremes.update({name: values[None] for name, values in imitated.items()})
        staged.agent.prepare()

        path = folder.create(None if out is None else Path(out), config)
        loop = RunLoop(path, config, staged, driver, source, plan.request.callbacks)
        if cluster.is_chief:
            stack.enter_context(folder.locked(path))
            folder.check_unused(path)  # again, now that nobody else can take it
            with folder.beginning(path):
                config.save(path / folder.CONFIG)
                if user_models:
                    user_networks.write(path, user_models)
                if imitated:
                    stored_inputs.write(path, staged.policy.contract, imitated)
                loop.save()
                folder.write_record(path, source.spec, parent.path if parent else None, source.wrappers)
        if source.spaces_only:
            folder.write_result(path, {"env_steps": 0, "steps_per_second": None})
            return path

        if config.steps:
            say(f"Training {config.algo} on {config.env} with the {config.backend} driver, into {path}")
        if parent and config.settings.keep_best and cluster.is_chief and not imitated:
            loop.offer_start()
        _finish(path, config, loop, staged, driver, source, past_target=False)
    return path


def _networks(plan: Plan) -> dict[str, "Definition"]:
    """Where the run has its parent's networks, they are as that stored them, whatever has become of their code."""
    parent, settings = plan.parent, plan.config.settings
    if parent and not plan.networks and network_names(settings) == network_names(parent.config.settings):
        return parent.networks()
    return user_networks.define(settings, plan.networks)


def _take_weights(parent: StoredRun, staged: "StagedAgent", plan: Plan) -> None:
    if not registry.find(plan.config.algo).family:
        hint = "Start from a run with the same spaces."
        check_same_interface(parent.spec, plan.source.spec, str(parent.path), hint, rescaled=True)
    parent.warn_of_other_wrappers(plan.source)
    parent.load_weights_into(staged)


@releasing_programs()
def resume(run: StoredRun, steps: int | None, cluster: Cluster, callbacks: Sequence[Callback] = ()) -> None:
    if not run.has_own_env:
        raise InputError(f"{run.path} trains on {run.config.env}. To go on in another environment, use --init.")
    steps = run.config.steps if steps is None else checked_choices({"steps": steps}).steps or 0
    if run.config.steps and not steps:
        raise InputError("--steps is the run's total, which cannot become 0. Raise it.")
    check_conflicts(run.config.algo, run.config.settings, run.spec, cluster.is_replicated)
    with folder.locked(run.path) if cluster.is_chief else nullcontext(), cluster.entered():
        source = run.env_source
        load_tensorflow()
        from tfrl.training.loop import RunLoop

        config = run.config._replace(env=source.name, env_args=source.args, steps=steps)
        staged, driver = assemble(config, source, cluster, run.spec, run.networks())
        with closing(driver):
            loop = RunLoop(run.path, config, staged, driver, source, callbacks)
            loop.restore()
            if steps != run.config.steps and steps < loop.env_steps:
                raise InputError(f"--steps is the run's total, and {run.path} has done {loop.env_steps:,}. Raise it.")
            if cluster.is_chief:
                run.warn_of_other_wrappers(source)
                folder.write_wrappers(run.path, source.wrappers)
                config.save(run.path / folder.CONFIG)
                (run.path / folder.RESULT).unlink(missing_ok=True)
            say(f"Resuming {run.path} from the checkpoint at step {loop.env_steps:,}")
            _finish(run.path, config, loop, staged, driver, source, past_target=config.steps > run.config.steps)


def _finish(
    path: Path,
    config: Config,
    loop: "RunLoop",
    staged: "StagedAgent",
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
            report(path, config, loop, staged, source)
    except TrainingError as error:
        raise TrainingError(f"{error} {kept}") from error
    except Exception as error:
        if isinstance(error, OSError) and not user_traceback(error):
            hint = f"Make room, then continue with: {resume_command(path)}"
            raise TrainingError(f"Cannot write the run: {error}. {kept} {hint}") from error
        error.add_note(kept)
        raise
