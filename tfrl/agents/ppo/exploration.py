"""The distribution that PPO draws actions from: Gaussian for continuous ones, and categorical for discrete ones."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.ppo.settings import PPOSettings
from tfrl.learning import distributions, losses
from tfrl.networks.base import Layer
from tfrl.networks.dense import Network
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.model import Decision
from tfrl.tensors import seeds

_STD_NETWORK_WIDTH = 32
_WIDEST_LOG_STD = -0.5  # where an action has no effect, the entropy bonus would widen its Gaussian without end


class ActionDistribution(NamedTuple):
    """Tensors are [batch, (agents,) ...]. The Gaussian's are None if no action is continuous."""

    codec: ActionCodec
    mean: tf.Tensor | None
    log_std: tf.Tensor | None
    movable: tf.Tensor | None  # 0 for each continuous element that has no effect; None if all have one
    logits: list[tf.Tensor]  # masked, for each group of discrete decisions

    def draw(self, seed: tf.Tensor) -> tuple[tf.Tensor | None, list[tf.Tensor]]:
        """The continuous elements, not yet clipped to their bounds, and the choices in each group of decisions."""
        chosen = [seeds.categorical(part, seeds.fold(seed, index + 1)) for index, part in enumerate(self.logits)]
        if self.mean is None:
            return None, chosen
        return self.mean + tf.exp(self.log_std) * seeds.normal(self.mean.shape, seeds.fold(seed, 0)), chosen

    def log_prob_and_entropy(self, sample: tf.Tensor | None, chosen: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Both are [batch, (agents)]. `chosen` holds the choices of all groups, joined."""
        log_probs, entropies = [], []
        if self.mean is not None:
            log_probs.append(distributions.gaussian_log_prob(sample, self.mean, self.log_std, self.movable))
            entropies.append(distributions.gaussian_entropy(self.log_std, self.movable) + tf.zeros_like(log_probs[0]))
        if self.logits:
            decision_axes = [-1] if len(self.codec.choices) > 1 else []
            for logits, choices in zip(self.logits, self.codec.grouped(chosen), strict=True):
                normalized = tf.nn.log_softmax(logits)
                log_probs.append(tf.reduce_sum(losses.take(normalized, choices), decision_axes))
                entropies.append(tf.reduce_sum(distributions.categorical_entropy(normalized), decision_axes))
        return tf.add_n(log_probs), tf.add_n(entropies)


class Exploration(Layer):
    """Holds the Gaussian's standard deviation, which only training needs.

    The actor has `inputs` inputs, and `scaled` keeps those of them that tfrl's own layers can read.
    """

    def __init__(
        self,
        codec: ActionCodec,
        inputs: int,
        scaled: Callable[[tf.Tensor], tf.Tensor],
        settings: PPOSettings,
        rng: np.random.Generator,
    ) -> None:
        super().__init__("exploration")
        self._codec, self._scaled = codec, scaled
        self._widest_log_std = max(_WIDEST_LOG_STD, settings.initial_log_std)
        self.log_std = self.std_network = self.movable = None
        size = codec.continuous_size
        if not size:
            return
        self.log_std = self.add_weight((size,), keras.initializers.Constant(settings.initial_log_std), name="log_std")
        if settings.adaptive_spread:
            self.std_network = Network((), [inputs, _STD_NETWORK_WIDTH, size], "tanh", None, "std_network")
            self.std_network.initialize_orthogonally(rng, last_gain=0.01)
        if not codec.movable().all():
            self.movable = codec.movable()

    def distribution(
        self, decision: Decision, actor_inputs: tf.Tensor, legal: tf.Tensor | None, movable: tf.Tensor | None
    ) -> ActionDistribution:
        """Around the `decision` that the actor made from `actor_inputs`."""
        mean, log_std = decision.continuous, self.log_std
        if self.std_network:
            assert mean is not None
            offset = tf.reshape(self.std_network(self._scaled(actor_inputs)), mean.shape)
            log_std = tf.minimum(log_std + offset, self._widest_log_std)
        logits = [] if decision.scores is None else self._codec.split(mask_scores(decision.scores, legal))
        return ActionDistribution(self._codec, mean, log_std, movable, logits)
