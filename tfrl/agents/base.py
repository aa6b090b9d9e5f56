"""What the drivers and the run loop need of an agent."""

from abc import ABC, abstractmethod
from functools import partial

import tensorflow as tf

from tfrl.policy.model import Policy
from tfrl.support.errors import InputError
from tfrl.tensors.calls import compiled
from tfrl.tensors.loops import scan, take_rows
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep


class Agent(ABC):
    """Built as `Agent(spec, settings, rng)`. It never calls an environment, and keeps all it knows in variables."""

    policy: Policy
    state_size = 0  # the width of the state that `act` carries for each agent; zeros start an episode
    compiles_itself = False  # `learn` is traced without XLA, and compiles its own pieces
    episodic: tuple[str, ...] = ()  # the groups of `training_state` that belong to the episodes in progress

    @abstractmethod
    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        """Explores. Returns the named actions, the next state, and extras for the driver to put in the rollout."""

    @abstractmethod
    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        """Updates the variables and returns scalar metrics. `progress` goes from 0 towards 1 over the run."""

    @abstractmethod
    def model_state(self) -> dict[str, list[tf.Variable]]:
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


class ReplicableAgent(Agent):
    """Learns from each rollout in minibatches, by steps between which replicas can pool what they have."""

    compiles_itself = True
    parts: tuple[str, ...]  # groups of weights, none of which is read by another's loss

    @abstractmethod
    def measurements(self, rollout: Rollout) -> Tensors:
        """What the normalisers learn from, as float32 [time, envs, ...]."""

    @abstractmethod
    def plan(self, rollout: Rollout, measurements: Tensors, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        """Updates the normalisers, with every replica's `measurements`. Returns samples, and each minibatch's rows."""

    @abstractmethod
    def gradients(self, part: str, batch: Tensors, progress: tf.Tensor) -> tuple[list[tf.Tensor], Tensors]:
        """One part's gradients on a minibatch, and scalar metrics."""

    @abstractmethod
    def apply(self, part: str, gradients: list[tf.Tensor], progress: tf.Tensor) -> None: ...

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        """Each part has an XLA program of its own, which TensorFlow runs on a core of its own."""
        plan = compiled(lambda rollout, seed: self.plan(rollout, self.measurements(rollout), seed))(rollout, seed)
        results = [compiled(partial(self._improve, part))(*plan, progress) for part in self.parts]
        return {name: value for metrics in results for name, value in metrics.items()}

    def _improve(self, part: str, samples: Tensors, minibatches: tf.Tensor, progress: tf.Tensor) -> Tensors:
        def update(_: tuple[()], index: tf.Tensor) -> tuple[tuple[()], Tensors]:
            gradients, metrics = self.gradients(part, take_rows(samples, minibatches[index]), progress)
            self.apply(part, gradients, progress)
            return (), metrics

        return tf.nest.map_structure(tf.reduce_mean, scan(update, (), minibatches.shape[0])[1])


def team_refusal(algo: str) -> InputError:
    return InputError(
        f"{algo} trains a single agent, but this environment has a team. Use qmix, vdn or dqn for Discrete actions, "
        "and ddpg or td3 for Box ones."
    )
