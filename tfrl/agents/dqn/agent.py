"""DQN: one Q-value for each action, explored ε-greedily over the legal ones."""

import tensorflow as tf

from tfrl.agents.base import misfit
from tfrl.agents.dqn import exploration
from tfrl.agents.dqn.learner import QLearner
from tfrl.agents.dqn.settings import DQNSettings
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.learning.replay import Transitions
from tfrl.learning.schedules import ramp
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.dense import Network
from tfrl.policy.actions import epsilon_greedy
from tfrl.policy.model import Decision, Head, Policy
from tfrl.specs.env import EnvSpec, TensorInfo
from tfrl.tensors.rollout import Tensors, TimeStep
from tfrl.tensors.variables import State


class QHead(Head):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def call(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        return Decision(scores=self.network(features))

    def member(self, index: int) -> "QHead":
        return QHead(self.network.member(index))


class DQN(OffPolicyAgent):
    settings: DQNSettings

    def __init__(self, spec: EnvSpec, settings: DQNSettings, builder: NetworkBuilder) -> None:
        if len(spec.choices) != 1 or len(spec.action_leaves) != 1:
            raise misfit(
                "dqn needs a Discrete action space (tfrl/Power-v0 has one with --env-arg actions=discrete).", spec
            )
        super().__init__(spec, settings, builder)
        self.stored_extras = {"chosen": TensorInfo(spec.team_shape, "int64")}
        self.state_size = exploration.STATE_SIZE if settings.exploration == "ez" else 0
        network = builder.network(
            self.encoder.layout, settings.hidden, self.codec.score_size, settings.activation, self.stack_shape
        )
        self.learner = QLearner(network.initialize_uniformly(builder.rng), settings)
        self.policy = Policy(spec, self.encoder, QHead(network))

    def start_training(self) -> None:
        super().start_training()
        self.learner.start_training()

    def model_state(self) -> State:
        return self.learner.model_state() | super().model_state()

    def training_state(self) -> State:
        return self.learner.training_state() | super().training_state()

    def keep_imitated(self) -> None:
        super().keep_imitated()
        self.learner.keep_imitated()

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        values, legal = self.learner.network(self.encoder(timestep.inputs)), self.codec.legal(timestep.inputs)
        if self.settings.exploration == "ez":
            chosen, state = exploration.ez_greedy(values, legal, self._epsilon(), state, seed)
        else:
            chosen = epsilon_greedy(values, legal, self._epsilon(), seed)
        return self.codec.decode(None, [chosen]), state, {"chosen": chosen}

    def update(self, batch: Transitions, seed: tf.Tensor) -> Tensors:
        metrics = self.learner.update(self.encoded(batch, batch.extras["chosen"]), self.updates, self.progress)
        return metrics | {"epsilon": self._epsilon()}

    def _epsilon(self) -> tf.Tensor:
        settings = self.settings
        falling = ramp(settings.epsilon, settings.final_epsilon, settings.exploration_fraction, self.progress)
        return tf.where(self.acts_at_random, 1.0, falling)
