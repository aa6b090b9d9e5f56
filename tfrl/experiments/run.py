"""`fit`, `load_run` and `Run`: the Python interface."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.config.resolution import request
from tfrl.envs.adapters.wrappers import wrapper_notice
from tfrl.envs.source import EnvSource, Factory, public_name
from tfrl.experiments import adaptation, training, user_networks
from tfrl.experiments.stored import StoredRun
from tfrl.export.options import DEFAULT_FORMATS, DEFAULT_TOLERANCE, ExportOptions
from tfrl.runtime.manifest import describe_env
from tfrl.specs import teams
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.support.errors import InputError
from tfrl.support.text import say
from tfrl.training.callbacks import Callback, checked
from tfrl.training.evaluation import evaluate

if TYPE_CHECKING:
    import numpy as np

    from tfrl.agents.base import Agent
    from tfrl.policy.model import Policy
    from tfrl.policy.tracing import TracedPolicy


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
    settings, networks = user_networks.split_off(settings)
    flags = {"algo": algo, "env_args": env_args, "steps": steps, "seed": seed, "backend": backend, "settings": settings}
    path = training.start(
        request(flags), env, preset, config, init, out, device, networks=networks, callbacks=checked(callbacks)
    )
    return Run(path, env)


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


class Run(StoredRun):
    """A run's folder, with the policy of its newest checkpoint, or with `keep_best` the best one so far."""

    def evaluate(self, episodes: int = 100, seed: int = 0) -> dict[str, Any]:
        """Plays the deterministic policy. Returns `mean_return`, `std_return`, `episodes` and `metrics`."""
        if episodes < 1 or seed < 0:
            raise InputError(f"episodes must be at least 1 and seed at least 0, not {episodes} and {seed}.")
        make_env = self.env_source.make
        return evaluate(self.policy, self.policy.contract, make_env, episodes, seed).summary()

    def resume(
        self, steps: int | None = None, *, device: str | None = None, callbacks: Sequence[Callback] | None = None
    ) -> "Run":
        """Trains on from the newest checkpoint, to the run's total or to a new one."""
        training.resume(self, steps, device, callbacks=checked(callbacks))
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
        """A new FRAP++ run from this one's weights, on the junction that `env_args` describe, as `tfrl adapt` makes."""
        return Run(adaptation.adapt(self, env_args, episodes, seed, out, settings))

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
    ) -> Path:
        """Writes, verifies and publishes the next version in the model folder `out`, and returns its path."""
        formats = (self.config.settings.default_formats or DEFAULT_FORMATS) if formats is None else formats
        options = ExportOptions.of(
            formats, against, quantize=quantize, batch_size=batch_size, tolerance=tolerance, force=force
        )
        if agent is not None:
            teams.member_index(self.spec, agent)
        source = self.env_source
        if self.model.head.unexportable:
            raise InputError(self.model.head.unexportable)
        from tfrl.export.pipeline import export_policy

        def play(function: PolicyFunction, contract: Contract, episodes: int) -> "np.ndarray":
            if agent is not None:
                function, contract = teams.substitute(self.policy, self.policy.contract, agent, function, contract)
            return evaluate(function, contract, source.make, episodes, seed=0).returns

        policy = self.model if agent is None else self.model.for_agent(agent)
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
    def model(self) -> "Policy":
        """The whole policy as a `keras.Model`: a dict of the exported inputs in, and of the exported outputs out."""
        return self.agent.policy

    @cached_property
    def policy(self) -> "TracedPolicy":
        from tfrl.policy.tracing import TracedPolicy

        return TracedPolicy(self.model)

    @cached_property
    def _trained(self) -> tuple["Agent", int]:
        from tfrl.agents.building import build_agent
        from tfrl.networks.builder import NetworkBuilder

        agent = build_agent(
            self.config.algo, self.spec, self.config.settings, NetworkBuilder(self.config.seed, self.networks())
        )
        return agent, self.load_weights_into(agent)
