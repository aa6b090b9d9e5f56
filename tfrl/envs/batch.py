"""Copies of an environment that step together, through arrays that the caller and they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays

NO_SEED = -1
EpisodeMetrics: TypeAlias = list[Mapping[str, float]]  # the environment's own, of each episode that just ended


class Buffers(NamedTuple):
    """Arrays are [envs, ...]. The caller writes the first two."""

    action: Arrays
    seed: np.ndarray  # for the next reset, or NO_SEED
    inputs: Arrays  # what to act on next: the successor, or a new episode's start
    next_inputs: Arrays  # the true successor
    reward: np.ndarray
    terminated: np.ndarray
    last: np.ndarray

    @staticmethod
    def allocate(
        spec: EnvSpec, count: int, zeros: Callable[[tuple[int, ...], str], np.ndarray] = np.zeros
    ) -> "Buffers":
        action, inputs, next_inputs = (
            {name: zeros((count, *info.shape), info.dtype) for name, info in infos.items()}
            for infos in (spec.action_outputs, spec.training_inputs, spec.training_inputs)
        )
        reward, terminated = (zeros((count, *spec.team_shape), dtype) for dtype in ("float32", "bool"))
        return Buffers(
            action, zeros((count,), "int64"), inputs, next_inputs, reward, terminated, zeros((count,), "bool")
        )

    def rows(self, part: slice) -> "Buffers":
        """Views, not copies."""
        return Buffers._make(
            {name: values[part] for name, values in field.items()} if isinstance(field, dict) else field[part]
            for field in self
        )


class EnvBatch(ABC):
    buffers: Buffers

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def step(self, cut: bool) -> EpisodeMetrics:
        """Takes the actions, and resets the episodes that end. With `cut`, all end."""

    @abstractmethod
    def close(self) -> None: ...
