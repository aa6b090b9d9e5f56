"""DQN: one Q-value for each action, explored ε-greedily over the legal ones."""

import numpy as np
import tensorflow as tf

from tfrl import losses, seeds
from tfrl.actions import mask_scores
from tfrl.agents.dqn.settings import DQNSettings
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.errors import InputError
from tfrl.networks import StackedMLP, move_towards, weights_of
from tfrl.optimizers import Adam, ramp, scheduled
from tfrl.policy import Decision, Head, Policy
from tfrl.replay import Transitions
from tfrl.rollout import Tensors, TimeStep
from tfrl.specs.env import EnvSpec, TensorInfo


class QHead(Head):
    def __init__(self, network: StackedMLP) -> None:
        self._network = network

    def __call__(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        return Decision(scores=self._network(features))

    def member(self, index: int) -> "QHead":
        return QHead(self._network.member(index))


def epsilon_greedy(values: tf.Tensor, legal: tf.Tensor | None, epsilon: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Each row tosses its own coin. [..., N] -> int64 [...]."""
    explores = seeds.uniform([*values.shape[:-1], 1], seeds.fold(seed, 0)) < epsilon
    scores = tf.where(explores, seeds.uniform(values.shape, seeds.fold(seed, 1)), values)
    return tf.argmax(mask_scores(scores, legal), axis=-1)


class DQN(OffPolicyAgent):
    def __init__(self, spec: EnvSpec, settings: DQNSettings, rng: np.random.Generator) -> None:
        if len(spec.choices) != 1 or len(spec.action_leaves) != 1:
            raise InputError(
                "dqn needs a Discrete action space. Use td3, ddpg or ppo, or the environment's discrete form if it has "
                "one (--env-arg actions=discrete for tfrl/Power-v0)."
            )
        super().__init__(spec, settings, {"chosen": TensorInfo(spec.team_shape, "int64")})
        self.settings = settings
        sizes = [self.encoder.size, *settings.hidden, self.codec.score_size]
        self.network = StackedMLP(spec.team_shape, sizes, settings.activation, rng)
        self.target = self.network.clone()
        self.optimizer = Adam(weights_of(self.network), settings.max_grad_norm, stacked=bool(spec.members))
        self.policy = Policy(spec, self.encoder, QHead(self.network))

    def knowledge(self) -> dict[str, list[tf.Variable]]:
        return {"network": weights_of(self.network), "target": weights_of(self.target)} | super().knowledge()

    def training_state(self) -> dict[str, list[tf.Variable]]:
        return {"optimizer": self.optimizer.variables} | super().training_state()

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        values = self.network(self.encoder(timestep.inputs))
        chosen = epsilon_greedy(values, self.codec.legal(timestep.inputs), self._epsilon(), seed)
        return self.codec.decode(None, [chosen]), state, {"chosen": chosen}

    def update(self, batch: Transitions, seed: tf.Tensor) -> Tensors:
        settings = self.settings
        features, next_features = self.encoder(batch.inputs), self.encoder(batch.next_inputs)
        next_values = self.target(next_features)
        chooser = self.network(next_features) if settings.double_q else next_values
        next_value = losses.double_q_value(mask_scores(chooser, self.codec.legal(batch.next_inputs)), next_values)
        with tf.GradientTape() as tape:
            value = losses.take(self.network(features), batch.extras["chosen"])
            error = losses.td_error(value, batch.reward, batch.discount, next_value)
            loss = losses.batch_mean(tf.square(error), batch.weight)
        rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, self.progress)
        self.optimizer.apply(tape.gradient(loss, self.optimizer.weights), rate)
        move_towards(self.target, self.network, tf.where(self.updates % settings.target_period == 0, settings.tau, 0.0))
        return {"q_loss": tf.reduce_mean(loss), "q_value": tf.reduce_mean(value), "epsilon": self._epsilon()}

    def _epsilon(self) -> tf.Tensor:
        settings = self.settings
        falling = ramp(settings.epsilon, settings.final_epsilon, settings.exploration_fraction, self.progress)
        return tf.where(self.warming_up, 1.0, falling)
