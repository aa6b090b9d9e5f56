"""Q-learning on encoded transitions, for one network or a stack of them."""

import numpy as np
import tensorflow as tf

from tfrl.agents.dqn.settings import DQNSettings
from tfrl.learning import losses
from tfrl.learning.optimizers import Adam, scheduled
from tfrl.learning.replay import EncodedBatch
from tfrl.networks.mlp import StackedMLP, move_towards, weights_of
from tfrl.policy.actions import mask_scores
from tfrl.policy.encoding import Encoder
from tfrl.tensors.rollout import Tensors


class QLearner:
    def __init__(
        self,
        stack: tuple[int, ...],
        encoder: Encoder,
        actions: int,
        settings: DQNSettings,
        rng: np.random.Generator,
        staggered: bool = False,
    ) -> None:
        """With `staggered`, members may begin learning at different times: see `Adam`."""
        self.settings = settings
        sizes = [encoder.size, *settings.hidden, actions]
        self.network = StackedMLP(stack, sizes, settings.activation, rng, vision=encoder.vision)
        self.target = self.network.clone()
        self.optimizer = Adam(weights_of(self.network), settings.max_grad_norm, bool(stack), staggered)

    def update(self, batch: EncodedBatch, count: tf.Tensor, progress: tf.Tensor) -> Tensors:
        """One gradient step, the `count`th."""
        settings = self.settings
        next_values = self.target(batch.next_features)
        chooser = self.network(batch.next_features) if settings.double_q else next_values
        next_value = losses.double_q_value(mask_scores(chooser, batch.next_legal), next_values)
        with tf.GradientTape() as tape:
            value = losses.take(self.network(batch.features), batch.action)
            error = losses.td_error(value, batch.reward, batch.discount, next_value)
            loss = losses.batch_mean(tf.square(error), batch.weight)
        rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, progress)
        self.optimizer.apply(tape.gradient(loss, self.optimizer.weights), rate, active=batch.learning)
        move_towards(self.target, self.network, tf.where(count % settings.target_period == 0, settings.tau, 0.0))
        return {"q_loss": tf.reduce_mean(loss), "q_value": tf.reduce_mean(value)}
