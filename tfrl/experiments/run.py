"""`fit`, `load_run` and `Run`: the Python interface."""

import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfrl.config.groups import default_formats
from tfrl.config.values import plain
from tfrl.envs.host import HostEnv
from tfrl.envs.source import Factory
from tfrl.experiments import training
from tfrl.experiments.comparing import POLICY, Asked, Outputs, compare
from tfrl.experiments.evidence.trials import Player
from tfrl.experiments.exporting import export_run
from tfrl.experiments.planning import Request
from tfrl.experiments.stored import StoredRun
from tfrl.experiments.trained import TrainedRun
from tfrl.export.formats.job import DEFAULT_PREFIX
from tfrl.export.options import DEFAULT_TOLERANCE, ExportOptions
from tfrl.specs.failures import missing_safe_action, on_failure
from tfrl.support.importing import check_not_being_imported
from tfrl.support.scores import Score, warn_if_far
from tfrl.support.text import say
from tfrl.training.callbacks import Callback, checked
from tfrl.training.cluster import Cluster
from tfrl.training.evaluation import Evaluation, evaluate


def fit(
    algo: str | None = None,
    env: str | Factory | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    env_args: dict[str, Any] | None = None,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    backend: str | None = None,
    init: str | os.PathLike[str] | StoredRun | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str | None = None,
    callbacks: Sequence[Callback] | None = None,
    **settings: Any,
) -> "Run":
    """Trains an agent, as `python -m tfrl.train` does. Further keywords are the algorithm's settings."""
    check_not_being_imported(env)
    request = Request(
        algo=algo,
        env=env,
        env_args=env_args,
        steps=steps,
        seed=seed,
        backend=backend,
        settings=settings,
        preset=preset,
        config_file=config,
        init=init,
        out=out,
        cluster=Cluster(device),
        callbacks=checked(callbacks),
    )
    return Run(training.start(request), env)


def load_run(
    path: str | os.PathLike[str], env: str | Factory | None = None, env_args: Mapping[str, Any] | None = None
) -> "Run":
    """Opens a run. Evaluating, exporting or resuming it imports its environment, unless `env` gives another."""
    return Run(Path(path), env, env_args)


class Run(TrainedRun):
    """A run's folder, with its best policy so far, or without `keep_best` that of its newest checkpoint."""

    def evaluate(
        self,
        episodes: int = 100,
        seed: int = 0,
        *,
        sampled: bool = False,
        baselines: Sequence[Any] = (),
        trace: str | os.PathLike[str] | None = None,
        plot: str | os.PathLike[str] | None = None,
        video: str | os.PathLike[str] | None = None,
        stress: bool = False,
        report: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> dict[str, Any]:
        """Returns what `tfrl evaluate --json` prints.

        `baselines` are names, controllers of your own, or other runs and files. Further keywords replace the run's
        `vary`, `limits`, `limit_rate` or `track`.
        """
        outputs = Outputs(*(None if path is None else Path(path) for path in (trace, plot, video, report)))
        others = baselines if isinstance(baselines, list | tuple) else [baselines]
        source, model = self.env_source, self.model
        if change := self.change_of_meaning(source):
            say(f"warning: {change}")
        copies = source.copies_for_evaluation(self.config.settings.num_envs)

        def play(make_env: Callable[[], HostEnv], count: int) -> Evaluation:
            policy = self.sampled_policy(seed) if sampled else self.policy
            return evaluate(policy, policy.contract, make_env, count, seed, copies)

        spec = model.contract.spec
        facts = [
            f"The policy is that of step {self.loaded.step:,} of the {self.config.algo} run {self.path.resolve().name}."
        ]
        facts.append(
            missing_safe_action(spec, model.pipeline.safeguards) or on_failure(spec, model.pipeline.safeguards)
        )
        facts += [change] if change else []  # or the report would lose the warning
        asked = Asked(episodes, seed, others, outputs, stress, settings)
        evaluation, summary = compare(
            Player(POLICY, play), source, asked, plain(self.config.settings), self.loops(spec), facts
        )
        warn_if_far(None if sampled else Score.stored_in(self.result), evaluation.returns)
        return summary

    def resume(
        self, steps: int | None = None, *, device: str | None = None, callbacks: Sequence[Callback] | None = None
    ) -> "Run":
        """Trains on from the newest checkpoint, to the run's total or to a new one."""
        self.refresh()
        training.resume(self, steps, Cluster(device), checked(callbacks))
        self.refresh()
        return Run(self.path, self.env)

    def adapt(
        self,
        env_args: Mapping[str, Any],
        *,
        episodes: int | None = None,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> "Run":
        """`tfrl.adapt`, beginning with this run's weights."""
        adapt_from = pkgutil.resolve_name("tfrl.traffic.adaptation:adapt_from")
        return adapt_from(self.path, env_args, episodes, seed, out, settings)

    def export(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        formats: Sequence[str] | None = None,
        agent: str | None = None,
        quantize: str | None = None,
        batch_size: int | None = None,
        against: str | os.PathLike[str] | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        force: bool | str | Sequence[str] = False,
        episodes: int | None = None,
        fallback: str | float | Sequence[float] | Mapping[str, Any] | None = None,
        check_bounds: bool | str | None = None,
        hold_steps: int | None = None,
        offline: bool = False,
        prefix: str = DEFAULT_PREFIX,
        target: str | None = None,
    ) -> Path:
        """Writes, verifies and publishes the next version in the model folder `out`, and returns its path."""
        options = ExportOptions.of(
            formats,
            against,
            default_formats(self.config.settings),
            quantize=quantize,
            batch_size=batch_size,
            tolerance=tolerance,
            force=force,
            episodes=episodes,
            fallback=fallback,
            check_bounds=check_bounds,
            hold_steps=hold_steps,
            offline=offline,
            prefix=prefix,
            target=target,
        )
        self.refresh()
        return export_run(self, None if out is None else Path(out), agent, options)
