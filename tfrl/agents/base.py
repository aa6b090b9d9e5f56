"""What the drivers and the run loop need of an agent."""

from abc import ABC, abstractmethod

import keras
import numpy as np
import tensorflow as tf

from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import UNBOUNDED
from tfrl.policy.model import Policy
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State


class Agent(keras.Model, ABC):
    """A policy, and all that trains it. It never calls an environment, and keeps all that changes in variables.

    A subclass builds its networks and `policy` in `__init__`, and what only training needs in `start_training`.
    `examples/reinforce` is a whole one.

    Args:
        spec: The spaces, as the agent sees them after the run's stages.
        settings: An instance of the algorithm's `Settings`.
        builder: Its `network` and `critic` give networks, whose dense layers you initialise from its `rng`. Make the
            encoder with `tfrl.layers.Encoder.of(spec, settings, raw=builder.raw_inputs)`.
    """

    policy: Policy  # without the stages
    state_size = 0  # the width of the state that `act` carries for each agent; zeros start an episode
    compiles_itself = False  # `learn` is traced without XLA, and compiles its own pieces
    episodic: tuple[str, ...] = ()  # the groups of `training_state` that belong to the episodes in progress

    def __init__(self, spec: EnvSpec, settings: Settings, builder: NetworkBuilder) -> None:
        """`spec`, and every observation that the agent is given, have been through the run's pipeline of stages."""
        super().__init__(dtype="float32", autocast=False)
        self.spec, self.settings, self.builder = spec, settings, builder
        self.built = True

    def call(self, inputs: Tensors) -> Tensors:
        return self.policy(inputs)

    @abstractmethod
    def start_training(self) -> None:
        """Allocates optimisers, replay and counters. A run that is only evaluated or exported does without them."""

    @abstractmethod
    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        """Explores. Returns the named actions, the next state, and extras for the driver to put in the rollout."""

    @abstractmethod
    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        """Updates the variables and returns scalar metrics. `progress` goes from 0 towards 1 over the run.

        The rollout's `inputs`, `extras`, `reward`, `terminated`, `last` and `next_inputs` are [time, envs, ...].
        """

    @abstractmethod
    def model_state(self) -> State:
        """Networks and normalisers, under their names in checkpoints: what `load_run` and `--init` load."""

    @abstractmethod
    def training_state(self) -> State:
        """What `start_training` allocated: everything else that an exact resume needs."""

    def prepare(self) -> None:
        """Called once for a new run, after `--init`. It may read files, which a checkpoint must then not need."""

    def keep_imitated(self) -> None:
        """Called once `imitate` has fitted the policy, so that learning starts from it and does not first undo it."""
        if self.policy.encoder.moments:
            self.policy.encoder.moments.freeze()

    def next_pause(self, done: int) -> int | None:
        """For an agent with a slower clock: the iteration, later than `done`, after which `pause` is due."""
        return None

    def pause(self, seed: tf.Tensor) -> None:
        """Work in Python between two iterations, such as discovering an option. Its results go into variables."""


def misfit(problem: str, spec: EnvSpec) -> InputError:
    """Refuses an environment, and names those of tfrl's algorithms that take its agents and actions."""
    leaves = spec.action_leaves.values()
    if len(leaves) == len(spec.choices) == 1:
        fitting = "ppo, qmix, vdn or dqn" if spec.members else "ppo or dqn"
    elif not spec.choices and all((np.abs([leaf.low, leaf.high]) < UNBOUNDED).all() for leaf in leaves):
        fitting = "ppo, sac, td3 or ddpg"
    else:
        fitting = "ppo"
    return InputError(f"{problem} For this environment, use {fitting}.")


def team_refusal(algo: str, spec: EnvSpec) -> InputError:
    return misfit(f"{algo} trains a single agent, but this environment has a team.", spec)
