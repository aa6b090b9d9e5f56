"""DDPG's and TD3's updates on encoded transitions, for one actor or a stack of them. Actions span -1 to 1."""

import tensorflow as tf

from tfrl.agents.critics import Critics, lowest_value, value_of
from tfrl.agents.ddpg.settings import DDPGSettings
from tfrl.config.groups import Imitation
from tfrl.learning import losses
from tfrl.learning.anchor import Anchor
from tfrl.learning.optimizers import Adam, StaggeredAdam
from tfrl.learning.replay import EncodedBatch
from tfrl.learning.schedules import scheduled
from tfrl.networks.base import Layer, clone, move_towards, regularization
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.dense import Network
from tfrl.networks.features import FeatureLayout
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors
from tfrl.tensors.variables import State

LAST_LAYER_BOUND = 3e-3  # so that the first actions are central and the first values near zero


def squashed(output: tf.Tensor, squash: str) -> tf.Tensor:
    return tf.tanh(output if squash == "tanh" else output / 2)  # 2 sigmoid(x) - 1 = tanh(x / 2)


def make_actor(
    builder: NetworkBuilder, layout: FeatureLayout, size: int, settings: DDPGSettings, team_shape: tuple[int, ...]
) -> Network:
    actor = builder.network(layout, settings.hidden, size, settings.activation, team_shape, name="actor")
    return actor.initialize_uniformly(builder.rng, LAST_LAYER_BOUND)


class ActorCritic(Layer):
    """Gives an actor its critics, and trains both. `privileged` describes what only the critics read."""

    def __init__(
        self,
        actor: Network,
        builder: NetworkBuilder,
        layout: FeatureLayout,
        settings: DDPGSettings,
        privileged: FeatureLayout | None = None,
    ) -> None:
        super().__init__("learner")
        self.actor, self.settings = actor, settings
        hidden = settings.hidden if settings.critic_hidden is None else settings.critic_hidden

        def make_critic() -> Network:
            critic = builder.critic(
                layout, hidden, settings.activation, actor.team_shape, actor.output_shape[-1], privileged=privileged
            )
            return critic.initialize_uniformly(builder.rng, LAST_LAYER_BOUND)

        self.critics = Critics([make_critic() for _ in range(2 if settings.twin_critics else 1)])
        self.target_actor = clone(actor)

    def start_training(self, staggered: bool = False) -> None:
        """With `staggered`, members may begin learning at different times."""
        optimizer = StaggeredAdam if staggered else Adam
        self.actor_optimizer = optimizer(self.actor)
        self.critics.start_training(optimizer)
        self.anchor = Anchor(self.actor, self.settings.group(Imitation))
        self.actor_loss = tf.Variable(0.0, trainable=False)  # the latest, since not every update has one

    def model_state(self) -> State:
        targets = {"actor": self.target_actor, "critic": self.critics.targets}
        return {"actor": self.actor, "critic": self.critics.networks, "target": targets}

    def training_state(self) -> State:
        optimizers = {"actor_optimizer": self.actor_optimizer, "critic_optimizer": self.critics.optimizer}
        return optimizers | {"actor_loss": self.actor_loss, "anchor": self.anchor}

    def keep_imitated(self) -> None:
        self.anchor.capture_reference()
        move_towards(self.target_actor, self.actor, 1.0)

    def update(self, batch: EncodedBatch, count: tf.Tensor, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        """One gradient step of the critics, the `count`th, and the actor's if it is due."""
        settings = self.settings
        decay = scheduled(1.0, settings.learning_rate_schedule, progress)
        next_action = self.target_action(batch.next_features, seed)
        next_value = lowest_value(self.critics.targets, batch.next_features, next_action, batch.next_privileged)
        rate = settings.learning_rate if settings.critic_learning_rate is None else settings.critic_learning_rate
        metrics = self.critics.update(batch, next_value, rate * decay)

        def improve() -> None:
            self._update_actor(batch, settings.learning_rate * decay, progress)

        if settings.policy_delay == 1:
            improve()
        else:
            tf.cond(count % settings.policy_delay == 0, improve, lambda: None)
        return {"q_loss": metrics["q_loss"], "actor_loss": self.actor_loss.read_value(), "q_value": metrics["q_value"]}

    def target_action(self, features: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        settings = self.settings
        action = squashed(self.target_actor(features), settings.squash)
        if settings.target_noise:
            noise = settings.target_noise * seeds.normal(action.shape, seed)
            action += tf.clip_by_value(noise, -settings.target_noise_clip, settings.target_noise_clip)
            action = tf.clip_by_value(action, -1, 1)
        return action

    def _update_actor(self, batch: EncodedBatch, rate: tf.Tensor, progress: tf.Tensor) -> None:
        """Moves the actor up the first critic, and every target after its network."""
        with tf.GradientTape() as tape:
            output = self.actor(batch.features, training=True)
            action = squashed(output, self.settings.squash)
            cost = -value_of(self.critics.networks[0], batch.features, action, batch.privileged)
            if self.settings.saturation_penalty:  # deep in the tanh's flat part, no gradient could bring it back
                cost += self.settings.saturation_penalty * tf.reduce_mean(tf.square(output), -1)
            loss = losses.batch_mean(cost, batch.weight)
            total = tf.reduce_sum(loss) + regularization(self.actor)
            total += self.anchor.loss(batch.features, output, progress)
        self.actor_optimizer.step(self.actor_optimizer.gradients(tape, total), rate, active=batch.learning)
        self.actor_loss.assign(tf.reduce_mean(loss))
        move_towards(self.target_actor, self.actor, self.settings.tau)
        self.critics.move_targets(self.settings.tau)
