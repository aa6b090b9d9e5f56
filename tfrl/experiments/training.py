"""Puts an agent, a driver and the run loop together, for a new run or a resumed one."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tfrl.config import registry
from tfrl.config.conflicts import check_conflicts, check_replicable
from tfrl.config.groups import Imitation, Networks, network_names
from tfrl.config.resolution import Config, checked_choices
from tfrl.envs.adapters.wrappers import wrapper_notice
from tfrl.envs.conditions.source import Conditioned
from tfrl.experiments import folder, stored_inputs, user_networks
from tfrl.experiments.assembly import assemble, choose_backend
from tfrl.experiments.final_report import report
from tfrl.experiments.planning import Plan, Request, make_plan
from tfrl.experiments.stored import StoredRun
from tfrl.specs.env import EnvSpec, check_same_interface
from tfrl.specs.failures import missing_safe_action, on_failure
from tfrl.specs.spaces import bounds_text
from tfrl.support.compilation_cache import caching_programs
from tfrl.support.errors import InputError, TrainingError
from tfrl.support.startup import load_tensorflow
from tfrl.support.text import resume_command, say, shell_line
from tfrl.support.user_code import user_traceback
from tfrl.tensors.programs import releasing_programs
from tfrl.training.callbacks import Callback
from tfrl.training.cluster import Cluster

if TYPE_CHECKING:
    from tfrl.agents.building import StagedAgent
    from tfrl.networks.definitions import Definition
    from tfrl.training.driver import Driver
    from tfrl.training.loop import RunLoop


@caching_programs()
def start(request: Request) -> Path:
    """Trains a new run, and returns its folder."""
    cluster = request.cluster
    if cluster.is_replicated and request.algo:  # before TensorFlow sets devices up, or waits for other workers
        check_replicable(request.algo.lower())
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
    from tfrl.training.checkpoints import weights_digest
    from tfrl.training.loop import RunLoop

    source, parent, out, cluster = plan.source, plan.parent, plan.request.out, plan.request.cluster
    config = plan.config._replace(backend=choose_backend(plan.config.backend, source))
    staged, driver = assemble(config, source, cluster, networks=_networks(plan))
    with closing(driver), ExitStack() as stack:
        if user_models := staged.agent.builder.user_models:
            from tfrl.experiments.network_checks import check_networks

            check_networks(user_models, config.settings.group(Networks).network_formats)
        untrained = weights_digest(staged.policy)
        if parent:
            _take_weights(parent, staged, plan)
        imitated, logged_seconds = start_policy(staged, plan)
        if imitated:
            driver.extremes.update({name: values[None] for name, values in imitated.items()})
        staged.agent.prepare()
        driver.open()

        path = folder.create(None if out is None else Path(out), config)
        loop = RunLoop(path, config, staged, driver, source, plan.request.callbacks, untrained)
        if cluster.is_chief:
            stack.enter_context(folder.locked(path))
            folder.check_unused(path)  # again, now that nobody else can take it
            with folder.beginning(path):
                config.save(path / folder.CONFIG)
                if user_models:
                    user_networks.write(path, user_models)
                loop.save()
                if imitated and source.spaces_only:  # it learns no further
                    staged.policy.encoder.ignore_constants()
                if imitated:
                    stored_inputs.write(path, loop.policy, loop.policy.contract, imitated, driver.extremes.ranges())
                folder.write_record(
                    path, _with_step(source.spec, logged_seconds), parent.path if parent else None, source.wrappers
                )
            _say_safeguards(staged)
        if source.spaces_only:
            folder.write_result(path, {"env_steps": 0, "steps_per_second": None})
            return path

        if config.steps:
            say(f"Training {config.algo} on {source.title} with the {config.backend} driver, into {path}")
        _finish(path, config, loop, staged, driver, source, past_target=False)
    return path


def _with_step(spec: EnvSpec, logged_seconds: float | None) -> EnvSpec:
    """A policy that has copied logs must run at their interval, which the environment may not know."""
    if not (spec.about and logged_seconds) or spec.about.step_seconds:
        return spec
    return spec.described(replace(spec.about, step_seconds=logged_seconds))


def _say_safeguards(staged: "StagedAgent") -> None:
    spec, promised = staged.pipeline.policy_spec, staged.pipeline.safeguards
    missing = missing_safe_action(spec, promised)
    say(f"note: This run cannot be exported as it is. {missing}" if missing else on_failure(spec, promised))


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
        _check_actions_keep_their_units(parent, plan)
    if change := parent.change_of_meaning(plan.source):
        say(f"note: {change} Training must make up for that.")
    parent.load_weights_into(staged)


def _check_actions_keep_their_units(parent: StoredRun, plan: Plan) -> None:
    """A network's output is a share of the bounds, so under other bounds the same weights ask for other amounts."""
    for name, before in parent.spec.action_leaves.items():
        old, new = bounds_text(before), bounds_text(plan.source.spec.action_leaves[name])
        if old != new and not before.discrete:
            raise InputError(
                f"{parent.path} has {name} from {old}, and this environment from {new}, so its weights would ask for "
                "other amounts here. To start from the same amounts, name the environment, and replace --init with "
                f"{shell_line('--imitate', parent.path)}"
            )


@caching_programs()
@releasing_programs()
def resume(run: StoredRun, steps: int | None, cluster: Cluster, callbacks: Sequence[Callback] = ()) -> None:
    if not run.has_own_env:
        raise InputError(f"{run.path} trains on {run.config.env}. To go on in another environment, use --init.")
    steps = run.config.steps if steps is None else checked_choices({"steps": steps}).steps or 0
    if run.config.steps and not steps:
        raise InputError("--steps is the run's total, which cannot become 0. Raise it.")
    check_conflicts(run.config.algo, run.config.settings, run.spec, cluster.is_replicated)
    with folder.locked(run.path) if cluster.is_chief else nullcontext(), cluster.entered():
        source = run.conditioned_source
        if change := run.change_of_meaning(source):
            raise InputError(f"{change} Resume on the environment of training, or start a new run with --init.")
        load_tensorflow()
        from tfrl.training.loop import RunLoop

        config = run.config._replace(env=source.name, env_args=source.args, steps=steps)
        if (imitation := config.settings.group(Imitation)).imitate and run.config.steps not in (0, steps):
            share = imitation.anchor_share * run.config.steps / steps
            config = config._replace(settings=msgspec.structs.replace(config.settings, anchor_share=share))
        staged, driver = assemble(config, source, cluster, run.spec, run.networks())
        with closing(driver):
            loop = RunLoop(run.path, config, staged, driver, source, callbacks)
            loop.restore()
            if steps != run.config.steps and steps < loop.env_steps:
                raise InputError(f"--steps is the run's total, and {run.path} has done {loop.env_steps:,}. Raise it.")
            driver.open()
            if cluster.is_chief:
                if config.settings.keep_best and run.result and not loop.best and 0 < loop.env_steps < steps:
                    loop.offer_start()  # the finished policy, before its result goes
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
    source: Conditioned,
    past_target: bool,
) -> None:
    if warning := config.settings.warning_for(config.steps):
        say(f"warning: {warning}")
    if source.wrappers:
        say(f"note: {wrapper_notice(source.wrappers, source.stacked_frames)}")
    kept = f"The last good checkpoint is kept in {path}."
    try:
        if driver.is_chief and config.settings.keep_best and _starts_from_a_run(path, config, loop):
            if not loop.best:
                loop.offer_start()
            loop.start = loop.best
        loop.train(config.steps, past_target)
        driver.finish()
        driver.close()  # a simulator may have no licences beyond those of training
        if driver.is_chief:
            report(path, config, loop, staged, source, driver.extremes.ranges())
    except TrainingError as error:
        raise TrainingError(f"{error} {kept}") from error
    except Exception as error:
        if isinstance(error, OSError) and not user_traceback(error):
            hint = f"Make room, then continue with: {resume_command(path)}"
            raise TrainingError(f"Cannot write the run: {error}. {kept} {hint}") from error
        error.add_note(kept)
        raise


def _starts_from_a_run(path: Path, config: Config, loop: "RunLoop") -> bool:
    """Also where the run was killed before its first step, and is now resumed."""
    return not loop.env_steps and bool(folder.read_init(path)) and not config.settings.group(Imitation).imitate
