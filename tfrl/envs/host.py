"""The one interface through which drivers and evaluation step a Python environment."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.envs.scoring import Scoring
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError

MOST_COPIES, MOST_COMPILED_COPIES = 16, 100  # that an evaluation plays side by side
NO_PICTURE = "This environment has no picture, so it can neither render nor be recorded."


class Outcome(NamedTuple):
    inputs: Arrays  # the successor; valid until the environment's next call
    reward: float | np.ndarray  # a team's has one value for each agent
    terminated: bool | np.ndarray  # likewise
    last: bool
    metrics: Mapping[str, float]  # the environment's own summary of an episode, on its last step
    record: Any = ()  # likewise, what `write_report` needs of it
    info: Mapping[str, Any] = {}  # of this step, where the environment gives any


class HostEnv(Scoring, ABC):
    """One environment that speaks in the named arrays of `spec.training_inputs`, without a batch axis."""

    spec: EnvSpec
    step_limit: int | None = None  # the time limit, where one is declared
    wrappers: tuple[str, ...] = ()  # the user's, where they may change observations or actions
    stacked_frames: int | None = None  # by one of those
    frames_per_second: float = 10  # of a video

    @abstractmethod
    def reset(self, seed: int | None) -> Arrays:
        """Starts an episode. Without a seed, the environment's own random stream goes on."""

    @abstractmethod
    def step(self, action: Arrays) -> Outcome: ...

    @classmethod
    def step_each(cls, envs: Sequence[Self], actions: Sequence[Arrays]) -> Iterable[Outcome]:
        """Use each outcome before taking the next, since copies may share the array that they show."""
        return (env.step(action) for env, action in zip(envs, actions, strict=True))

    def baseline_step(self, name: str) -> Outcome:
        """`step` under a controller of the environment's own."""
        raise NotImplementedError

    def baseline_action(self, name: str) -> Arrays | None:
        """The action that is nearest to what `baseline_step` is about to do, if the controller has one."""
        return None

    def unwrapped(self) -> "HostEnv | None":
        """The same copy without the user's wrappers, where those can be passed by."""
        return None

    def render(self) -> np.ndarray:
        raise InputError(NO_PICTURE)

    def close(self) -> None:
        """Releases what the environment holds."""


class SpacesOnly(HostEnv):
    """Stands for a plant that is only copied from logs."""

    def __init__(self, spec: EnvSpec) -> None:
        self.spec = spec

    def reset(self, seed: int | None) -> Arrays:
        raise NotImplementedError

    def step(self, action: Arrays) -> Outcome:
        raise NotImplementedError


class InFolder(HostEnv):
    """Gives an environment the working directory that it chose, so that the command's own paths keep their meaning."""

    def __init__(self, env: HostEnv, folder: Path) -> None:
        self._env, self._folder = env, folder
        self.spec, self.step_limit, self.wrappers = env.spec, env.step_limit, env.wrappers
        self.frames_per_second, self.stacked_frames = env.frames_per_second, env.stacked_frames

    def reset(self, seed: int | None) -> Arrays:
        with chdir(self._folder):
            return self._env.reset(seed)

    def step(self, action: Arrays) -> Outcome:
        with chdir(self._folder):
            return self._env.step(action)

    def render(self) -> np.ndarray:
        with chdir(self._folder):
            return self._env.render()

    def close(self) -> None:
        with chdir(self._folder):
            self._env.close()
