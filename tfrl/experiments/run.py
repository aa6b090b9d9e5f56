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
    """Trains an agent, as `python -m tfrl.train` does.

    Args:
        algo: The algorithm's name. The default is `"ppo"`, or what `config`, `init` or a plant file implies.
        env: A Gymnasium id, `file.py:factory`, `module:factory`, a plant file, or a class or function that makes an
            environment. Each algorithm has a default, which for PPO is `CartPole-v1`.
        steps: How many steps to train for, over all copies of the environment. The default is the preset's.
        seed: All of the run's randomness follows from it. The default is 0.
        env_args: Keywords for the environment: numbers, text, paths, arrays, lists, tuples and dicts.
        preset: A named group of settings. The default is the one for the environment's id, if there is one.
        config: A YAML file of these choices. The other arguments go before it.
        backend: `"compiled"`, `"host"`, or by default `"auto"`, which takes the compiled driver where it can.
        init: A run whose weights, normalisers and settings to begin with.
        out: The run's folder, which must be new or empty. The default is the first free `runs/ALGO-ENV-N`.
        device: Such as `"cpu"`, `"gpu:1"`, or for PPO `"gpu:0,gpu:1"`. By default a GPU is used if there is one.
        callbacks: Objects that watch the run, and may stop it.
        **settings: The algorithm's settings, which `tfrl train --algo NAME --help` lists.

    Returns:
        The finished run.

    Raises:
        InputError: A choice, a file or the environment cannot be used. Nothing has been written.
        TrainingError: Training could not go on. The last good checkpoint is kept.
        KeyboardInterrupt: Ctrl-C or SIGTERM stopped it, after a checkpoint.

    Example:
        >>> run = tfrl.fit("ppo", "CartPole-v1", steps=50_000, hidden=[32, 32], out="runs/pole")
    """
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
    """Opens a run. Evaluating, exporting or resuming it imports its environment, unless `env` gives another.

    Args:
        path: The run's folder.
        env: Needed where the run trained on a lambda, on a class of the main script, or on a file that has gone.
        env_args: Keywords for the environment. By default they are the run's.

    Returns:
        The run.

    Raises:
        InputError: The folder holds no run, a damaged one, or one in a newer format.

    Example:
        >>> run = tfrl.load_run("runs/pole")
    """
    return Run(Path(path), env, env_args)


class Run(TrainedRun):
    """A run's folder, with its best policy so far, or without `keep_best` that of its newest checkpoint.

    `fit`, `load_run` and `adapt` return one. It follows its folder, so it has the new policy once that has trained on.

    Attributes:
        path: The folder.
        config: The resolved choices: `algo`, `env`, `env_args`, `steps`, `seed` and `settings`.

    Example:
        >>> run.config.settings.hidden
        (32, 32)
    """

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
        """Plays the policy without exploration, and any baselines on the same episodes.

        Args:
            episodes: How many each controller plays.
            seed: Chooses the episodes. Training's final evaluation played those of seed 0.
            sampled: Explore as in training.
            baselines: The environment's own by name, your controllers as classes or objects, or other runs and files.
            trace: A CSV file to write every step to.
            plot: A picture to draw a typical episode in.
            video: A `.gif` or `.mp4` file for the first episode.
            stress: Also play mismatched plants, and find the gain and the delay at which each controller fails.
            report: An HTML file to write all the evidence to.
            **settings: In place of the run's `vary`, `limits`, `limit_rate` or `track`.

        Returns:
            What `tfrl evaluate --json` prints: `mean_return`, `std_return`, `episodes`, `metrics`, and where they apply
            `limits`, `loops`, `stress` and `baselines`. Each baseline has its own figures, the policy's paired
            `difference`, that one's 95% `interval`, and a `verdict`.

        Raises:
            InputError: The environment or a baseline cannot be used, or does not fit the policy.

        Example:
            >>> def lean(observation):
            ...     return int(observation[2] > 0)
            >>> scores = run.evaluate(episodes=10, seed=1, baselines=[lean])
            >>> scores["mean_return"] > scores["baselines"]["lean"]["mean_return"]
            True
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
        """Trains on from the newest checkpoint.

        Args:
            steps: The new total, which schedules then follow. By default it is the run's own.
            device: As for `fit`.
            callbacks: As for `fit`.

        Returns:
            The finished run.

        Raises:
            InputError: Another process is training it, or its environment has changed.
            TrainingError: As for `fit`.

        Example:
            >>> run = run.resume(60_000)
        """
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
        """`tfrl.adapt`, beginning with this run's weights.

        Args:
            env_args: The arguments of `tfrl/SumoNetwork-v0`, such as `sumocfg`, `flow` and `keep_order`.
            episodes: How many each of two copies trains for. The default comes to ten hours of traffic.
            seed: As for `fit`.
            out: As for `fit`.
            **settings: Those of the algorithm `frap`.

        Returns:
            The new run. Its folder has `report.html`, and its `result` has the `baselines` and the score `before`.

        Raises:
            InputError: SUMO is not installed, or the project or the counts cannot be used.

        Example:
            >>> tfrl.load_run("runs/city").adapt({"sumocfg": "suburb.sumocfg"})  # doctest: +SKIP
        """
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
        """Writes the policy's files, verifies them, and publishes them as the next version.

        Args:
            out: The model folder. The default is `saved_models/` and the run's name.
            formats: Of `"onnx"`, `"savedmodel"`, `"litert"`, `"c"`, `"fmu"` and `"tf-agents"`. The default is the
                first two.
            agent: A team's member, to export alone.
            quantize: `"float16"` or `"int8"`, for ONNX and LiteRT.
            batch_size: Fixes the batch, for runtimes that need static shapes.
            against: The version to compare with, in place of the folder's newest.
            tolerance: The share of the return that may be lost, by quantising or against that version.
            force: The names of the gate's checks that may fail. True means those for clients that are ready.
            episodes: How many each check plays, in place of its own number.
            fallback: The action for a failed sensor, or `"hold"`. This and the next two replace the run's settings.
            check_bounds: Whether a reading outside its Box has failed, or `"trained"` for the range that training saw.
            hold_steps: For how many steps the last action is repeated before the fallback.
            offline: Verify on the inputs that the run has kept, without its environment.
            prefix: Of the names and files in C.
            target: `"micro"`, for LiteRT for Microcontrollers.

        Returns:
            The new version's folder.

        Raises:
            VerificationError: A file differs from the policy, or the gate refuses it. Nothing is published.
            InputError: The choices do not fit together, or a format's extra is not installed.

        Example:
            >>> run.export("saved_models/pole", formats=["onnx"]).name
            '1'
        """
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
