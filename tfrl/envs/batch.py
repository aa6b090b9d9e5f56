"""Copies of an environment that step together, through arrays that the caller and they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfrl.envs.host import HostEnv
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays

NO_SEED = -1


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
    def step(self, cut: bool) -> None:
        """Takes the actions, and resets the episodes that end. With `cut`, all end."""

    @abstractmethod
    def close(self) -> None: ...


class LocalBatch(EnvBatch):
    """Steps its environments one after another."""

    def __init__(self, envs: Sequence[HostEnv], buffers: Buffers | None = None) -> None:
        self._envs = envs
        self.buffers = buffers = buffers or Buffers.allocate(envs[0].spec, len(envs))
        self._actions = [
            {name: values[row, ...] for name, values in buffers.action.items()} for row in range(len(envs))
        ]

    def reset(self) -> None:
        for row in range(len(self._envs)):
            self._reset(row)

    def step(self, cut: bool) -> None:
        buffers = self.buffers
        successors = list(buffers.next_inputs.items())
        rewards, endings, lasts = buffers.reward, buffers.terminated, buffers.last
        for row, (env, action) in enumerate(zip(self._envs, self._actions, strict=True)):
            shown, rewards[row], endings[row], lasts[row], _ = env.step(action)
            for name, values in successors:
                values[row] = shown[name]
        for name, values in successors:
            buffers.inputs[name][...] = values
        lasts |= cut
        for row in lasts.nonzero()[0].tolist():
            self._reset(row)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _reset(self, row: int) -> None:
        seed = int(self.buffers.seed[row])
        shown = self._envs[row].reset(None if seed == NO_SEED else seed)
        for name, values in self.buffers.inputs.items():
            values[row] = shown[name]
