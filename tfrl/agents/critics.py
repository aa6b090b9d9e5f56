"""The critics of DDPG, TD3 and SAC: networks that value an action, their targets, and their update."""

from collections.abc import Sequence
from functools import reduce

import tensorflow as tf

from tfrl.learning import losses
from tfrl.learning.optimizers import Adam
from tfrl.learning.replay import EncodedBatch
from tfrl.networks.base import Layer, clone, move_towards, regularization
from tfrl.networks.dense import Network
from tfrl.tensors.rollout import Tensors


def value_of(
    critic: Network, features: tf.Tensor, action: tf.Tensor, privileged: tf.Tensor | None = None, training: bool = False
) -> tf.Tensor:
    """Each input is [batch, (agents,) n], and the value [batch, (agents)]."""
    inputs = [features, action] if privileged is None else [features, action, privileged]
    return tf.squeeze(critic(tf.concat(inputs, -1), training=training), -1)


def lowest_value(
    critics: Sequence[Network], features: tf.Tensor, action: tf.Tensor, privileged: tf.Tensor | None = None
) -> tf.Tensor:
    """Taking the lowest counters the overestimation that a single critic has (Fujimoto et al. 2018)."""
    return reduce(tf.minimum, [value_of(critic, features, action, privileged) for critic in critics])


class Critics(Layer):
    """One critic or twins, which all learn from the same target."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__("critics")
        self.networks = list(networks)
        self.targets = [clone(network) for network in networks]

    def start_training(self, optimizer: type[Adam] = Adam) -> None:
        self.optimizer = optimizer(self.networks)

    def update(self, batch: EncodedBatch, next_value: tf.Tensor, rate: tf.Tensor) -> Tensors:
        """One gradient step on the squared TD errors."""
        with tf.GradientTape() as tape:
            values = [
                value_of(network, batch.features, batch.action, batch.privileged, training=True)
                for network in self.networks
            ]
            errors = [losses.td_error(value, batch.reward, batch.discount, next_value) for value in values]
            loss = losses.batch_mean(tf.add_n([tf.square(error) for error in errors]), batch.weight)
            total = tf.reduce_sum(loss) + regularization(*self.networks)
        self.optimizer.step(self.optimizer.gradients(tape, total), rate, active=batch.learning)
        return {"q_loss": tf.reduce_mean(loss), "q_value": tf.reduce_mean(values[0])}

    def move_targets(self, tau: float) -> None:
        for target, network in zip(self.targets, self.networks, strict=True):
            move_towards(target, network, tau)
