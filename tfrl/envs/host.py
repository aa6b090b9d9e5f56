"""The one interface through which drivers and evaluation step a Python environment."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfrl.errors import InputError
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays


class Outcome(NamedTuple):
    inputs: Arrays  # the successor; valid until the environment's next call
    reward: float | np.ndarray  # a team's has one value for each agent
    terminated: bool | np.ndarray  # likewise
    last: bool
    metrics: Mapping[str, float]  # the environment's own summary of an episode, on its last step


class HostEnv(ABC):
    """One environment that speaks in the named arrays of `spec.training_inputs`, without a batch axis."""

    spec: EnvSpec
    step_limit: int | None = None  # the time limit, where one is declared
    baselines: tuple[str, ...] = ()  # the controllers that `baseline_step` knows

    @abstractmethod
    def reset(self, seed: int | None) -> Arrays:
        """Starts an episode. Without a seed, the environment's own random stream goes on."""

    @abstractmethod
    def step(self, action: Arrays) -> Outcome: ...

    def baseline_step(self, name: str) -> Outcome:
        """`step` under a controller of the environment's own."""
        raise NotImplementedError

    def render(self) -> np.ndarray:
        raise InputError("This environment has no picture. Make it without a render_mode.")

    def close(self) -> None:  # noqa: B027 - most environments hold nothing to release
        """Releases what the environment holds."""
