"""What a run's folder holds. Training, adaptation and `Run` all read it through this."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.config import registry
from tfrl.config.resolution import Config
from tfrl.envs.source import NO_ENV, EnvSource, Factory, name_of, runs_code
from tfrl.experiments import folder, user_networks
from tfrl.experiments.origin import wrapper_mismatch
from tfrl.specs.elements import element_names, observed_leaves
from tfrl.specs.entries import without_entries
from tfrl.specs.env import check_same_interface
from tfrl.specs.tracked import tracked_elements
from tfrl.support.errors import InputError
from tfrl.support.text import say

if TYPE_CHECKING:
    from tfrl.agents.base import Agent
    from tfrl.networks.definitions import Definition


def source_for(
    config: Config, env: str | Factory | None = None, env_args: Mapping[str, Any] | None = None
) -> EnvSource:
    """The config's environment, or `env` in its place. A team's `state()` is read only if the run learns from it."""
    uses_state = registry.find(config.algo).uses_global_state and getattr(config.settings, "central_critic", True)
    return EnvSource(config.env if env is None else env, config.env_args if env_args is None else env_args, uses_state)


class StoredRun:
    """A run's spaces, config, result and weights. `env` replaces the environment that the config names."""

    def __init__(self, path: Path, env: str | Factory | None = None, env_args: Mapping[str, Any] | None = None) -> None:
        self.path = path
        self.spec = folder.read_spec(path)
        self.config = Config.load(path / folder.CONFIG)
        self.env = env
        name = self.config.env if env is None else name_of(env)
        # Code that is named again, after a move or because it was a lambda, is taken for the run's own.
        self.has_own_env = self.config.env in (name, NO_ENV) or (runs_code(name) and runs_code(self.config.env))
        self._env_args = (self.config.env_args if self.has_own_env else {}) | dict(env_args or {})

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    @property
    def result(self) -> dict[str, Any]:
        """`env_steps`, `steps_per_second` and the final evaluation. Empty until training has finished."""
        return {name: value for name, value in folder.read_result(self.path).items() if name != "format_version"}

    @property
    def mean_return(self) -> float | None:
        return self.result.get("mean_return")

    @property
    def critic_only(self) -> tuple[str, ...]:
        """The entries of the environment's observation that the policy does without."""
        return getattr(self.config.settings, "critic_only", ())

    @property
    def loops(self) -> list[list[str]]:
        """The names of each reading that `track` pairs with a set point, and of that."""
        spec = without_entries(self.spec, self.critic_only)
        loops = tracked_elements(spec, getattr(self.config.settings, "track", ()))
        return [[element_names(observed_leaves(spec))[place] for place in loop] for loop in loops]

    @cached_property
    def env_source(self) -> EnvSource:
        try:
            source = source_for(self.config, self.env, self._env_args)
        except InputError as error:
            if self.config.steps or self.env or self.config.env == NO_ENV:
                raise
            hint = "If it has only the spaces, name a simulator with --env, or export the run --offline."
            raise InputError(f"{error} {hint}") from error
        check_same_interface(self.spec, source.spec, str(self.path), "Use the environment that it was trained on.")
        return source

    def warn_of_other_wrappers(self, source: EnvSource) -> None:
        if mismatch := wrapper_mismatch(folder.read_wrappers(self.path), source.wrappers):
            say(f"warning: {mismatch}")

    def networks(self) -> dict[str, "Definition"]:
        """The user's own, by their settings' names."""
        return user_networks.read(self.path, self.config.settings)

    def load_weights_into(self, agent: "Agent", others: Mapping[str, Any] | None = None) -> int:
        """Loads the run's weights and normalisers into `agent`, and returns the step that they are from.

        `others` are further groups of variables, which are loaded where the checkpoint has them.
        """
        from tfrl.training.checkpoints import Checkpoints

        state = {**agent.policy_state(), **(others or {})}
        step, _, best = Checkpoints(self.path, self.config.algo).restore(state, others or (), prefer_best=True)
        final_step = self.result.get("env_steps")
        if not (step or self.config.settings.imitated) or step < (final_step or 0):
            loss = (
                f"has lost its final checkpoint, and is back at step {step:,}" if final_step else "has not trained yet"
            )
            raise InputError(f"{self.path} {loss}. Train it on with --resume, or restore it from a copy.")
        if final_step is None:
            say(f"{self.path} is unfinished: using its checkpoint at step {step:,} of {self.config.steps:,}.")
        return best.step if best else step
