"""SAC: a squashed Gaussian actor, twin critics, and a temperature that holds the entropy at a target.

Actions here are on the scale of -1 to 1.
"""

import math

import keras
import tensorflow as tf

from tfrl.agents.critics import Critics, lowest_value
from tfrl.agents.ddpg.agent import check_actions
from tfrl.agents.ddpg.learner import LAST_LAYER_BOUND
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.agents.sac.settings import SACSettings
from tfrl.config.groups import Imitation
from tfrl.learning import losses
from tfrl.learning.anchor import Anchor
from tfrl.learning.distributions import squashed_gaussian
from tfrl.learning.optimizers import Adam
from tfrl.learning.replay import EncodedBatch, Transitions
from tfrl.learning.schedules import scheduled
from tfrl.networks.base import regularization
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.dense import Network
from tfrl.policy.model import Decision, Head, Policy
from tfrl.specs.env import EnvSpec, TensorInfo
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors, TimeStep
from tfrl.tensors.variables import State

_LOG_STD_BOUNDS = -5.0, 2.0


class SquashedMeanHead(Head):
    """The actor gives the Gaussian's mean and then its standard deviation, which only exploration reads."""

    def __init__(self, actor: Network) -> None:
        super().__init__()
        self.actor = actor

    def call(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        return Decision(continuous=tf.tanh(tf.split(self.actor(features), 2, -1)[0]))

    def member(self, index: int) -> "SquashedMeanHead":
        return SquashedMeanHead(self.actor.member(index))


class SAC(OffPolicyAgent):
    settings: SACSettings

    def __init__(self, spec: EnvSpec, settings: SACSettings, builder: NetworkBuilder) -> None:
        check_actions(spec, "sac")
        super().__init__(spec, settings, builder)
        size, layout, team_shape = self.codec.continuous_size, self.encoder.layout, spec.team_shape
        self.stored_extras = {"unit": TensorInfo((*team_shape, size), "float32")}
        self.actor = builder.network(
            layout, settings.hidden, 2 * size, settings.activation, self.stack_shape, name="actor", output_tables=2
        )
        hidden = settings.hidden if settings.critic_hidden is None else settings.critic_hidden
        critics = [
            builder.critic(
                layout,
                hidden,
                settings.activation,
                self.stack_shape,
                size,
                privileged=self.privileged.layout,
                layer_norm=settings.layer_norm,
            )
            for _ in range(2)
        ]
        for network in (self.actor, *critics):
            network.initialize_uniformly(builder.rng, LAST_LAYER_BOUND)
        self.critics = Critics(critics)
        start = keras.initializers.Constant(math.log(settings.initial_temperature))
        self.log_temperature = self.add_weight(team_shape, start, name="log_temperature")
        self.policy = Policy(spec, self.encoder, SquashedMeanHead(self.actor))

    def start_training(self) -> None:
        super().start_training()
        self.actor_optimizer = Adam({"network": self.actor, "log_temperature": self.log_temperature})
        self.critics.start_training()
        self.anchor = Anchor(self.actor, self.settings.group(Imitation), lambda output: tf.split(output, 2, -1)[0])
        self.actor_loss = tf.Variable(0.0, trainable=False)  # the latest, since not every update has one

    def model_state(self) -> State:
        networks = {"actor": self.actor, "critic": self.critics.networks, "target": self.critics.targets}
        return networks | {"log_temperature": self.log_temperature} | super().model_state()

    def training_state(self) -> State:
        optimizers = {"actor_optimizer": self.actor_optimizer, "critic_optimizer": self.critics.optimizer}
        return optimizers | {"actor_loss": self.actor_loss, "anchor": self.anchor} | super().training_state()

    def keep_imitated(self) -> None:
        super().keep_imitated()
        self.anchor.capture_reference()

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        drawn, _ = self.draw(self.actor(self.encoder(timestep.inputs)), seeds.fold(seed, 0))
        unit = tf.where(self.acts_at_random, seeds.uniform(drawn.shape, seeds.fold(seed, 1), -1.0, 1.0), drawn)
        return self.codec.decode(unit, []), state, {"unit": unit}

    def draw(self, output: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """From the actor's output, an action, and the log density of those of its elements that have an effect."""
        mean, unbounded_log_std = tf.split(output, 2, -1)
        low, high = _LOG_STD_BOUNDS
        action, log_probs = squashed_gaussian(mean, low + (high - low) * tf.sigmoid(unbounded_log_std), seed)
        return action, tf.reduce_sum(log_probs * self.codec.movable(), -1)

    def update(self, batch: Transitions, seed: tf.Tensor) -> Tensors:
        settings, encoded = self.settings, self.encoded(batch, batch.extras["unit"])
        decay = scheduled(1.0, settings.learning_rate_schedule, self.progress)
        rate = settings.learning_rate if settings.critic_learning_rate is None else settings.critic_learning_rate
        metrics = self._update_critics(encoded, rate * decay, seeds.fold(seed, 0))

        def improve() -> None:
            self._update_actor(encoded, settings.learning_rate * decay, seeds.fold(seed, 1))

        if settings.policy_delay == 1:
            improve()
        else:
            tf.cond(self.updates % settings.policy_delay == 0, improve, lambda: None)
        temperature = tf.reduce_mean(tf.exp(self.log_temperature))
        return metrics | {"actor_loss": self.actor_loss.read_value(), "temperature": temperature}

    def _update_critics(self, batch: EncodedBatch, rate: tf.Tensor, seed: tf.Tensor) -> Tensors:
        next_action, log_prob = self.draw(self.actor(batch.next_features), seed)
        next_value = lowest_value(self.critics.targets, batch.next_features, next_action, batch.next_privileged)
        next_value -= tf.exp(self.log_temperature) * log_prob
        metrics = self.critics.update(batch, next_value, rate)
        self.critics.move_targets(self.settings.tau)
        return metrics | {"entropy": -tf.reduce_mean(losses.batch_mean(log_prob, batch.weight))}

    def _update_actor(self, batch: EncodedBatch, rate: tf.Tensor, seed: tf.Tensor) -> None:
        """The temperature rises while the entropy is below its target, and falls while it is above."""
        target_entropy = self.settings.target_entropy * self.codec.movable().sum(-1)
        temperature = tf.exp(self.log_temperature)
        with tf.GradientTape() as tape:
            output = self.actor(batch.features, training=True)
            action, log_prob = self.draw(output, seed)
            value = lowest_value(self.critics.networks, batch.features, action, batch.privileged)
            loss = losses.batch_mean(temperature * log_prob - value, batch.weight)
            surplus = tf.stop_gradient(losses.batch_mean(-log_prob - target_entropy, batch.weight))
            total = tf.reduce_sum(loss + self.log_temperature * surplus) + regularization(self.actor)
            total += self.anchor.loss(batch.features, output, self.progress)
        self.actor_optimizer.step(self.actor_optimizer.gradients(tape, total), rate)
        self.actor_loss.assign(tf.reduce_mean(loss))
