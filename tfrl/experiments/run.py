"""`fit`, `load_run` and `Run`: the Python interface."""

import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tfrl.config.groups import Controls, default_formats
from tfrl.envs.host import HostEnv
from tfrl.envs.source import Factory
from tfrl.experiments import folder, stored_inputs, training
from tfrl.experiments.comparing import POLICY, Outputs, Player, compare, rival
from tfrl.experiments.origin import describe_env, note_wrappers, wrapper_mismatch
from tfrl.experiments.planning import Request
from tfrl.experiments.stored import StoredRun
from tfrl.export.formats.job import DEFAULT_PREFIX
from tfrl.export.options import DEFAULT_TOLERANCE, ExportOptions
from tfrl.specs import teams
from tfrl.specs.contract import STATE, Contract, PolicyFunction
from tfrl.specs.spaces import Arrays
from tfrl.specs.tracked import tracked_names
from tfrl.support.errors import InputError, VerificationError
from tfrl.support.importing import check_not_being_imported
from tfrl.support.scores import Score, warn_if_far
from tfrl.support.startup import load_tensorflow
from tfrl.support.text import say
from tfrl.training.callbacks import Callback, checked
from tfrl.training.cluster import Cluster
from tfrl.training.evaluation import Evaluation, evaluate

if TYPE_CHECKING:
    from tfrl.agents.base import Agent
    from tfrl.agents.building import StagedAgent
    from tfrl.policy.model import Policy
    from tfrl.policy.tracing import TracedPolicy
    from tfrl.training.sampling import SampledPolicy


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


class _Trained(NamedTuple):
    staged: "StagedAgent"
    step: int
    extremes: Arrays | None  # of the inputs that training met


class Run(StoredRun):
    """A run's folder, with the policy of its newest checkpoint, or with `keep_best` the best one so far."""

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
    ) -> dict[str, Any]:
        """Returns what `tfrl evaluate --json` prints. `baselines` are names, or controllers of your own."""
        if episodes < 1 or seed < 0:
            raise InputError(f"episodes must be at least 1 and seed at least 0, not {episodes} and {seed}.")
        source = self.env_source
        self.warn_of_other_wrappers(source)

        def play(make_env: Callable[[], HostEnv], count: int) -> Evaluation:
            policy = self.sampled_policy(seed) if sampled else self.policy
            return self._play(policy, policy.contract, count, seed, make_env)

        rivals = [
            rival(one, source, seed) for one in (baselines if isinstance(baselines, list | tuple) else [baselines])
        ]
        outputs = Outputs(*(None if path is None else Path(path) for path in (trace, plot, video)))
        evaluation, summary = compare(
            [Player(POLICY, play), *rivals], source, episodes, outputs, self._loops(self.model)
        )
        warn_if_far(None if sampled else Score.stored_in(self.result), evaluation.returns)
        return summary

    def resume(
        self, steps: int | None = None, *, device: str | None = None, callbacks: Sequence[Callback] | None = None
    ) -> "Run":
        """Trains on from the newest checkpoint, to the run's total or to a new one."""
        training.resume(self, steps, Cluster(device), checked(callbacks))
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
        force: bool = False,
        episodes: int | None = None,
        fallback: str | float | Sequence[float] | Mapping[str, Any] | None = None,
        check_bounds: bool = False,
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
            offline=offline,
            prefix=prefix,
            target=target,
        )
        if agent is not None:
            teams.member_index(self.spec, agent)
        origin = {
            "algo": self.config.algo,
            **self._environment_facts(options),
            "agent": agent,
            "seed": self.config.seed,
        }
        if self.model.head.unexportable:
            raise InputError(self.model.head.unexportable)
        from tfrl.export.pipeline import export_policy

        def play(function: PolicyFunction, contract: Contract, episodes: int) -> Evaluation:
            if agent is not None:
                function, contract = teams.substitute(self.policy, self.policy.contract, agent, function, contract)
            return self._play(function, contract, episodes, 0, self.env_source.make)

        policy, extremes, final = self.model, self._trained.extremes, Score.stored_in(self.result)
        stored = stored_inputs.read(self.path, policy.contract) if offline else None
        if agent is not None:
            extremes, stored = (
                rows and teams.member_inputs(policy.contract.spec, rows, agent) for rows in (extremes, stored)
            )
            policy = policy.for_agent(agent)
            if stored and policy.contract.state_layout != self.model.contract.state_layout:
                del stored[STATE]  # a smaller member's has other widths, and its own policy fills that in
        origin |= {"env_steps": self._trained.step, "final_evaluation": final and final._asdict()}
        origin |= {"critic_only": list(self.critic_only)} if self.critic_only else {}
        origin |= {"track": loops} if (loops := self._loops(policy)) else {}
        origin |= {"for_any_agent": True} if agent and self.config.settings.has_one_policy_for_all else {}
        name = "-".join(filter(None, [self.path.resolve().name, agent]))
        model_folder = Path("saved_models", name) if out is None else Path(out)
        return export_policy(policy, None if offline else play, model_folder, origin, options, extremes, stored)

    @property
    def agent(self) -> "Agent":
        return self._trained.staged.agent

    @property
    def model(self) -> "Policy":
        """The whole policy as a `keras.Model`: a dict of the exported inputs in, and of the exported outputs out."""
        return self._trained.staged.policy

    @cached_property
    def policy(self) -> "TracedPolicy":
        from tfrl.policy.tracing import TracedPolicy

        return TracedPolicy(self.model)

    def sampled_policy(self, seed: int) -> "SampledPolicy":
        """It explores as much as training did at the newest checkpoint."""
        from tfrl.learning.replay import without_replay
        from tfrl.training.sampling import SampledPolicy

        staged = self._new_agent()
        agent = staged.agent
        with without_replay():
            agent.start_training()
        counters = {group: state for group, state in agent.training_state().items() if group not in agent.episodic}
        self.load_weights_into(staged, counters)
        policy = SampledPolicy(staged)
        policy.reseed(seed, 0)
        return policy

    @cached_property
    def _trained(self) -> _Trained:
        load_tensorflow()
        from tfrl.learning.extremes import EXTREMES, InputExtremes

        staged = self._new_agent()
        extremes = InputExtremes(staged.policy.contract.spec)
        return _Trained(staged, self.load_weights_into(staged, {EXTREMES: extremes}), extremes.arrays())

    def _loops(self, policy: "Policy") -> list[list[str]]:
        """The names of each reading that `track` pairs with a set point, and of that."""
        return tracked_names(policy.contract.spec, self.config.settings.group(Controls).track)

    def _new_agent(self) -> "StagedAgent":
        from tfrl.agents.building import build_agent
        from tfrl.networks.builder import NetworkBuilder

        builder = NetworkBuilder(self.config.seed, self.networks())
        return build_agent(self.config.algo, self.spec, self.config.settings, builder)

    def _play(
        self, function: PolicyFunction, contract: Contract, episodes: int, seed: int, make_env: Callable[[], HostEnv]
    ) -> Evaluation:
        copies = self.env_source.copies_for_evaluation(self.config.settings.num_envs)
        return evaluate(function, contract, make_env, episodes, seed, copies)

    def _environment_facts(self, options: ExportOptions) -> dict[str, Any]:
        """For the manifest: what the run was trained on, and what its files are verified on if that differs."""
        recorded, trained_on = folder.read_wrappers(self.path), describe_env(self.config.env, self.config.env_args)
        if options.offline:
            return trained_on | note_wrappers(recorded or ()) | {"num_envs": self.config.settings.num_envs}
        source = self.env_source
        if mismatch := wrapper_mismatch(recorded, source.wrappers):
            if not options.force:
                raise VerificationError(
                    f"{mismatch} Verify on the environment of training, or pass --force if the change does no harm."
                )
            say(f"warning: {mismatch}")
        trained_on |= note_wrappers(source.wrappers if recorded is None else recorded, source.stacked_frames)
        played_on = describe_env(source.name, source.args) | (
            {"wrappers": [*source.wrappers]} if source.wrappers else {}
        )
        facts = trained_on | {"num_envs": self.config.settings.num_envs}
        return facts if played_on == trained_on else facts | {"verified_on": played_on}
