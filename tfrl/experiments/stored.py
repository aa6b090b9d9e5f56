"""What a run's folder holds. Training, adaptation and `Run` all read it through this."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.config import registry
from tfrl.config.groups import Critic, Imitation
from tfrl.config.resolution import Config
from tfrl.config.values import plain
from tfrl.envs.conditions.source import Conditioned, under_conditions
from tfrl.envs.source import NO_ENV, EnvSource, Factory, name_of, runs_code
from tfrl.experiments import folder, user_networks
from tfrl.experiments.origin import wrapper_mismatch
from tfrl.specs.env import check_same_interface
from tfrl.specs.meaning import changes_of_description
from tfrl.support.errors import InputError
from tfrl.support.text import say

if TYPE_CHECKING:
    from tfrl.agents.building import StagedAgent
    from tfrl.networks.definitions import Definition


def reads_global_state(algo: str, settings: Mapping[str, Any]) -> bool:
    """A team's `state()` is called only if the run learns from it."""
    return registry.find(algo).uses_global_state and settings.get("central_critic", True)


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
        """Of the final evaluation. It is None until then, and where episodes never end."""
        return self.result.get("mean_return")

    @property
    def critic_only(self) -> tuple[str, ...]:
        """The entries of the environment's observation that the policy does without."""
        return self.config.settings.group(Critic).critic_only

    @cached_property
    def env_source(self) -> EnvSource:
        env = self.config.env if self.env is None else self.env
        try:
            source = EnvSource(env, self._env_args, reads_global_state(self.config.algo, plain(self.config.settings)))
        except InputError as error:
            if self.config.steps or self.env or self.config.env == NO_ENV:
                raise
            hint = "If it has only the spaces, name a simulator with --env, or export the run --offline."
            raise InputError(f"{error} {hint}") from error
        check_same_interface(self.spec, source.spec, str(self.path), "Use the environment that it was trained on.")
        return source

    @cached_property
    def conditioned_source(self) -> Conditioned:
        """The environment under the run's `vary` and `limits`."""
        return under_conditions(self.env_source, plain(self.config.settings))

    def change_of_meaning(self, source: EnvSource) -> str | None:
        """Why this environment's readings or actions may not be those that the policy was trained on."""
        mismatch = wrapper_mismatch(folder.read_wrappers(self.path), source.wrappers)
        if not mismatch and (changes := changes_of_description(self.spec, source.spec)):
            return f"Since training, the environment has changed {'; '.join(changes)}."
        if (
            not mismatch
            and source.name == self.config.env
            and self.result.get("caveat", source.caveat) != source.caveat
        ):
            return "Since training, the plant's model has been replaced by another fit."
        return mismatch

    def networks(self) -> dict[str, "Definition"]:
        """The user's own, by their settings' names."""
        return user_networks.read(self.path, self.config.settings)

    def load_weights_into(self, staged: "StagedAgent", others: Mapping[str, Any] | None = None) -> tuple[int, bytes]:
        """Loads the run's weights and normalisers into `staged`. Returns their step, and the run loop's state.

        `others` are further groups of variables, which are loaded where the checkpoint has them.
        """
        from tfrl.training.checkpoints import Checkpoints

        state = {**staged.policy_state(), **(others or {})}
        step, loop_state, best = Checkpoints(self.path, self.config.algo).restore(state, others or (), prefer_best=True)
        final_step = self.result.get("env_steps")
        if not (step or self.config.settings.group(Imitation).imitate) or step < (final_step or 0):
            loss = (
                f"has lost its final checkpoint, and is back at step {step:,}" if final_step else "has not trained yet"
            )
            raise InputError(f"{self.path} {loss}. Train it on with --resume, or restore it from a copy.")
        if final_step is None:
            say(f"{self.path} is unfinished: using its checkpoint at step {step:,} of {self.config.steps:,}.")
        return best.step if best else step, loop_state
