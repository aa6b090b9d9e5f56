"""A run on disk, as users hold it."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl import registry
from tfrl.config import Config
from tfrl.envs.source import EnvSource, Factory, name_of, public_name, runs_code
from tfrl.envs.wrappers import wrapper_notice
from tfrl.errors import InputError
from tfrl.export.options import DEFAULT_FORMATS, DEFAULT_TOLERANCE, ExportOptions
from tfrl.run import folder
from tfrl.runtime.manifest import describe_env
from tfrl.specs import teams
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.env import check_same_interface
from tfrl.text import say
from tfrl.training.evaluation import evaluate

if TYPE_CHECKING:
    import numpy as np

    from tfrl.agents.base import Agent
    from tfrl.policy import Policy


def load_run(
    path: str | os.PathLike[str], env: str | Factory | None = None, env_args: Mapping[str, Any] | None = None
) -> "Run":
    """Opens a run. Evaluating, exporting or resuming it imports its environment, unless `env` gives another."""
    return Run(Path(path), env, env_args)


def note_wrappers(source: EnvSource) -> dict[str, Any]:
    """Says that an export leaves out the environment's wrappers, and returns the manifest's entry for them."""
    if not source.wrappers:
        return {}
    say(f"note: {wrapper_notice(source.wrappers)}")
    return {"wrappers": list(source.wrappers)}


class Run:
    """A run's folder, with the policy of its newest checkpoint."""

    def __init__(self, path: Path, env: str | Factory | None = None, env_args: Mapping[str, Any] | None = None) -> None:
        self.path = path
        self.spec = folder.read_spec(path)
        self.config = Config.load(path / folder.CONFIG)
        self.env = env
        name = self.config.env if env is None else name_of(env)
        # Code that is named again, after a move or because it was a lambda, is taken for the run's own.
        self.has_own_env = name == self.config.env or (runs_code(name) and runs_code(self.config.env))
        self._env_args = (self.config.env_args if self.has_own_env else {}) | dict(env_args or {})

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def result(self) -> dict[str, Any]:
        """`env_steps`, `steps_per_second` and the final evaluation. Empty until training has finished."""
        return {name: value for name, value in folder.read_result(self.path).items() if name != "format_version"}

    @property
    def mean_return(self) -> float | None:
        return self.result.get("mean_return")

    def evaluate(self, episodes: int = 100, seed: int = 0) -> dict[str, Any]:
        """Plays the deterministic policy. Returns `mean_return`, `std_return`, `episodes` and `metrics`."""
        if episodes < 1 or seed < 0:
            raise InputError(f"episodes must be at least 1 and seed at least 0, not {episodes} and {seed}.")
        make_env = self.env_source.make
        return evaluate(self.policy, self.policy.contract, make_env, episodes, seed).summary()

    def resume(self, steps: int | None = None, *, device: str | None = None) -> "Run":
        """Trains on from the newest checkpoint, to the run's total or to a new one."""
        from tfrl.run.training import resume

        return resume(self, steps, device)

    def adapt(
        self,
        env_args: Mapping[str, Any],
        *,
        episodes: int | None = None,
        seed: int = 0,
        out: str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> "Run":
        """A new FRAP++ run from this one's weights, on the junction that `env_args` describe, as `tfrl adapt` makes."""
        from tfrl.run.adaptation import adapt

        return adapt(self, env_args, episodes, seed, out, settings)

    def export(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        formats: Sequence[str] = DEFAULT_FORMATS,
        agent: str | None = None,
        quantize: str | None = None,
        batch_size: int | None = None,
        against: str | os.PathLike[str] | None = None,
        tolerance: float = DEFAULT_TOLERANCE,
        force: bool = False,
    ) -> Path:
        """Writes, verifies and publishes the next version in the model folder `out`, and returns its path."""
        options = ExportOptions.of(
            formats, against, quantize=quantize, batch_size=batch_size, tolerance=tolerance, force=force
        )
        if agent is not None:
            teams.member_index(self.spec, agent)
        source = self.env_source
        if self.policy.head.unexportable:
            raise InputError(self.policy.head.unexportable)
        from tfrl.export.pipeline import export_policy

        def play(function: PolicyFunction, contract: Contract, episodes: int) -> "np.ndarray":
            if agent is not None:
                function, contract = teams.substitute(self.policy, self.policy.contract, agent, function, contract)
            return evaluate(function, contract, source.make, episodes, seed=0).returns

        policy = self.policy if agent is None else self.policy.for_agent(agent)
        trained_on = describe_env(public_name(self.config.env), self.config.env_args)
        played_on = describe_env(public_name(source.name), source.args)
        origin: dict[str, Any] = {"algo": self.config.algo, **trained_on, "agent": agent, "seed": self.config.seed}
        origin |= {"env_steps": self._trained[1]} | ({} if played_on == trained_on else {"verified_on": played_on})
        origin |= note_wrappers(source)
        name = "-".join(filter(None, [self.path.resolve().name, agent]))
        return export_policy(policy, play, Path("saved_models", name) if out is None else Path(out), origin, options)

    @property
    def agent(self) -> "Agent":
        return self._trained[0]

    @property
    def policy(self) -> "Policy":
        return self.agent.policy

    @cached_property
    def env_source(self) -> EnvSource:
        source = EnvSource(self.config.env if self.env is None else self.env, self._env_args)
        check_same_interface(self.spec, source.spec, str(self.path), "Use the environment that it was trained on.")
        return source

    def copy_knowledge_to(self, agent: "Agent") -> int:
        """Loads the newest checkpoint's weights and normalisers into `agent`, and returns the checkpoint's step."""
        from tfrl.training.checkpoints import Checkpoints

        step, _ = Checkpoints(self.path).restore(agent.knowledge())
        final_step = self.result.get("env_steps")
        if not step or step < (final_step or 0):
            loss = (
                f"has lost its final checkpoint, and is back at step {step:,}" if final_step else "has not trained yet"
            )
            raise InputError(f"{self.path} {loss}. Train it on with --resume, or restore it from a copy.")
        if final_step is None:
            say(f"{self.path} is unfinished: using its checkpoint at step {step:,} of {self.config.steps:,}.")
        return step

    @cached_property
    def _trained(self) -> tuple["Agent", int]:
        agent = registry.find(self.config.algo).build(self.spec, self.config.settings, self.config.seed)
        return agent, self.copy_knowledge_to(agent)
