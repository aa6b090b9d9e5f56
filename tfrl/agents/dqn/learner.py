"""Q-learning on encoded transitions, for one network or a stack of them."""

import tensorflow as tf

from tfrl.agents.dqn.settings import DQNSettings
from tfrl.config.groups import Imitation
from tfrl.learning import losses
from tfrl.learning.anchor import Anchor
from tfrl.learning.optimizers import Adam, StackedAdam, StaggeredAdam
from tfrl.learning.replay import EncodedBatch
from tfrl.learning.schedules import scheduled
from tfrl.networks.base import Layer, clone, move_towards, regularization
from tfrl.networks.dense import Network
from tfrl.policy.actions import mask_scores
from tfrl.tensors.rollout import Tensors
from tfrl.tensors.variables import State


class QLearner(Layer):
    def __init__(self, network: Network, settings: DQNSettings) -> None:
        super().__init__("learner")
        self.network, self.target, self.settings = network, clone(network), settings

    def start_training(self, staggered: bool = False) -> None:
        """With `staggered`, members may begin learning at different times."""
        network, limit = self.network, self.settings.max_grad_norm
        stacked = StaggeredAdam if staggered else StackedAdam
        self.optimizer = (
            stacked(network, limit, network.unstacked_weights()) if network.team_shape else Adam(network, limit)
        )
        # Imitation says how the actions rank, and nothing of their common value.
        self.anchor = Anchor(
            network, self.settings.group(Imitation), lambda q: q - tf.reduce_mean(q, -1, keepdims=True)
        )

    def model_state(self) -> State:
        return {"network": self.network, "target": self.target}

    def training_state(self) -> State:
        return {"optimizer": self.optimizer, "anchor": self.anchor}

    def keep_imitated(self) -> None:
        self.anchor.capture_reference()
        move_towards(self.target, self.network, 1.0)

    def update(self, batch: EncodedBatch, count: tf.Tensor, progress: tf.Tensor) -> Tensors:
        """One gradient step, the `count`th."""
        settings = self.settings
        next_values = self.target(batch.next_features)
        chooser = self.network(batch.next_features) if settings.double_q else next_values
        next_value = losses.double_q_value(mask_scores(chooser, batch.next_legal), next_values)
        with tf.GradientTape() as tape:
            value = losses.take(values := self.network(batch.features, training=True), batch.action)
            error = losses.td_error(value, batch.reward, batch.discount, next_value)
            loss = losses.batch_mean(tf.square(error), batch.weight)
            total = (
                tf.reduce_sum(loss) + regularization(self.network) + self.anchor.loss(batch.features, values, progress)
            )
        rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, progress)
        self.optimizer.step(self.optimizer.gradients(tape, total), rate, active=batch.learning)
        move_towards(self.target, self.network, tf.where(count % settings.target_period == 0, settings.tau, 0.0))
        return {"q_loss": tf.reduce_mean(loss), "q_value": tf.reduce_mean(value)}
