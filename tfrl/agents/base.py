"""What the drivers and the run loop need of an agent."""

from abc import ABC, abstractmethod

import tensorflow as tf

from tfrl.policy import Policy
from tfrl.rollout import Rollout, Tensors, TimeStep


class Agent(ABC):
    """Built as `Agent(spec, settings, rng)`. It never calls an environment, and keeps all it knows in variables."""

    policy: Policy
    state_size = 0  # the width of the state that `act` carries for each agent; zeros start an episode

    @abstractmethod
    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        """Explores. Returns the named actions, the next state, and extras for the driver to put in the rollout."""

    @abstractmethod
    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        """Updates the variables and returns scalar metrics. `progress` goes from 0 towards 1 over the run."""

    @abstractmethod
    def knowledge(self) -> dict[str, list[tf.Variable]]:
        """Weights and normalisers: what a policy is loaded from, and what `--init` copies."""

    @abstractmethod
    def training_state(self) -> dict[str, list[tf.Variable]]:
        """Everything else that an exact resume needs, such as optimisers and replay."""

    def prepare(self) -> None:  # noqa: B027 - optional
        """Called once for a new run, after `--init`. It may read files, which a checkpoint must then not need."""

    def next_pause(self, done: int) -> int | None:
        """For an agent with a slower clock: the iteration, later than `done`, after which `pause` is due."""
        return None

    def pause(self, seed: tf.Tensor) -> None:  # noqa: B027 - optional
        """Work in Python between two iterations, such as discovering an option. Its results go into variables."""
