"""Agents whose learning several devices or machines can share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.tensors.calls import compiled_ahead
from tfrl.tensors.rollout import Rollout, Tensors


class Replicas:
    """The copies of an agent that learn together. A list holds one value for each copy in this process.

    This class is the case of one copy, which has nothing to exchange. `training/replicated.py` has that of several.
    """

    exchanges = False  # whether `gather` and `mean` are collective operations, each of which costs time

    def __init__(self, agents: Sequence[Agent]) -> None:
        self._agents = agents

    def program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a function that calls the methods below. Programs that share no variable run side by side."""
        return compiled_ahead(function)

    def each(self, step: Callable[..., Any], *lists: Sequence[Any]) -> list[Any]:
        """`step(agent, ...)` for each copy, with its own element of each list."""
        return [step(agent, *own) for agent, *own in zip(self._agents, *lists, strict=True)]

    def gather(self, values: Sequence[Any]) -> Any:
        """Joins all copies' nested float32 tensors [time, envs, ...] along the environments."""
        return values[0]

    def mean(self, values: Sequence[Any]) -> Sequence[Any]:
        """Gives each copy the mean of all copies' nested float32 tensors."""
        return values


class ReplicableAgent(Agent):
    """Writes its learning once, for any number of replicas."""

    compiles_itself = True

    @abstractmethod
    def learn_together(
        self, replicas: Replicas, rollouts: Sequence[Rollout], progress: tf.Tensor, own_seeds: Sequence[tf.Tensor]
    ) -> Tensors:
        """`learn`, with a rollout and a seed for each replica. It must leave them all with the same weights."""

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        return self.learn_together(Replicas([self]), [rollout], progress, [seed])
