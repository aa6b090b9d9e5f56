"""How each kind of controller learns. In an `EncodedBatch`, all but the features have an axis of slots."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.ddpg.learner import ActorCritic
from tfrl.agents.ddpg.settings import DDPGSettings
from tfrl.agents.dqn.learner import QLearner
from tfrl.agents.dqn.settings import DQNSettings
from tfrl.agents.options.controllers import Controller
from tfrl.agents.options.settings import OptionsSettings
from tfrl.learning import losses
from tfrl.learning.replay import EncodedBatch
from tfrl.learning.schedules import scheduled
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.features import FeatureLayout
from tfrl.policy.actions import epsilon_greedy, mask_scores
from tfrl.tensors.kernels import transposed_product
from tfrl.tensors.variables import State


class Learner:
    """Leaves its controller as it is, which is all that `rand` needs."""

    wants_unit_rewards = False

    def __init__(
        self,
        controller: Controller,
        rate: float | None,
        settings: OptionsSettings,
        layout: FeatureLayout,
        builder: NetworkBuilder,
    ) -> None:
        self.controller, self._rate, self._settings = controller, rate, settings
        self._add_networks(layout, builder)

    def _add_networks(self, layout: FeatureLayout, builder: NetworkBuilder) -> None: ...

    def start_training(self) -> None: ...

    def model_state(self) -> State:
        return self.controller.named_variables()

    def training_state(self) -> State:
        return {}

    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """One step of learning. Returns the mean squared TD error."""
        return tf.constant(0.0)


class _PlainQ(Learner, ABC):
    """Q-learning with no optimiser and no target network. From zero weights, the rewards' scale does not matter."""

    @abstractmethod
    def _default_rate(self) -> float: ...

    @abstractmethod
    def _move(self, features: tf.Tensor, action: tf.Tensor, change: tf.Tensor) -> None: ...

    def _next_action(self, values: tf.Tensor, legal: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        return tf.argmax(mask_scores(values, legal), -1)

    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        next_values = self.controller(batch.next_features)
        next_value = losses.take(next_values, self._next_action(next_values, batch.next_legal, seed))
        value = losses.take(self.controller(batch.features), batch.action)
        error = batch.weight * losses.td_error(value, batch.reward, batch.discount, next_value)
        start = self._default_rate() if self._rate is None else self._rate
        self._move(
            batch.features, batch.action, scheduled(start, self._settings.learning_rate_schedule, progress) * error
        )
        return tf.reduce_mean(tf.square(error))


class LinearQ(_PlainQ):
    def _default_rate(self) -> float:
        # A step moves a value by up to the rate times this sum, so a fixed default would overshoot in a large basis.
        return 0.8 / float(self.controller.basis.step_scale.sum())

    def _move(self, features: tf.Tensor, action: tf.Tensor, change: tf.Tensor) -> None:
        controller, rows = self.controller, features.shape[0]
        by_output = tf.reshape(tf.one_hot(action, controller.outputs) * change[..., None], [rows, -1])
        step = transposed_product(by_output, features) * (controller.basis.step_scale / rows)
        controller.values.assign_add(tf.reshape(step, controller.values.shape))


class Sarsa(LinearQ):
    def _next_action(self, values: tf.Tensor, legal: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        return epsilon_greedy(values, legal, self._settings.epsilon, seed)


class TabularQ(_PlainQ):
    def _default_rate(self) -> float:
        return 0.5

    def _move(self, features: tf.Tensor, action: tf.Tensor, change: tf.Tensor) -> None:
        entry = features[:, None] * self.controller.outputs + action
        repeats = tf.reduce_sum(tf.cast(entry[:, None] == entry[None], tf.float32), 1)
        slot, cell = tf.meshgrid(tf.range(self.controller.slots, dtype=tf.int64), features)
        self.controller.values.scatter_nd_add(tf.stack([slot, cell, action], -1), change / repeats)

    def iterate(self, batch: EncodedBatch, slot: int) -> None:
        """Value iteration on all the transitions seen, for one slot. What was never tried stays at zero."""
        table = np.zeros(self.controller.values.shape[1:])
        taken = batch.features.numpy() * self.controller.outputs + batch.action.numpy()[:, slot]
        moves = taken * len(table) + batch.next_features.numpy()
        distinct, first, which = np.unique(moves, return_index=True, return_inverse=True)
        entry, successor = np.divmod(distinct, len(table))
        rewards, discounts = (np.bincount(which, column.numpy()[:, slot]) for column in (batch.reward, batch.discount))
        legal = True if batch.next_legal is None else batch.next_legal.numpy()[first, 0]
        visits = np.maximum(np.bincount(taken, minlength=table.size), 1)
        for _ in range(2000):
            best = np.where(legal, table[successor], -np.inf).max(-1)
            targets = rewards + discounts * np.where(np.isfinite(best), best, 0)
            earlier, table = table, (np.bincount(entry, targets, table.size) / visits).reshape(table.shape)
            if np.abs(table - earlier).max() < 1e-7:
                break
        self.controller.values[slot].assign(table.astype(np.float32))


class _Deep(Learner):
    """Borrows the learner of the DQN or the DDPG agent."""

    wants_unit_rewards = True
    _learner: QLearner | ActorCritic

    def start_training(self) -> None:
        self._learner.start_training(staggered=True)

    def model_state(self) -> State:
        return self._learner.model_state()

    def training_state(self) -> State:
        return self._learner.training_state()

    def _shared_settings(self) -> dict[str, Any]:
        names = "hidden", "activation", "tau", "learning_rate_schedule"
        shared = {name: getattr(self._settings, name) for name in names}
        return shared | {"learning_rate": 1e-3 if self._rate is None else self._rate}


class DeepQ(_Deep):
    _learner: QLearner

    def _add_networks(self, layout: FeatureLayout, builder: NetworkBuilder) -> None:
        self._learner = QLearner(self.controller.network, DQNSettings(**self._shared_settings(), target_period=1))

    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._learner.update(batch, tf.constant(0), progress)["q_loss"]


class DeepDeterministic(_Deep):
    _learner: ActorCritic

    def _add_networks(self, layout: FeatureLayout, builder: NetworkBuilder) -> None:
        self._learner = ActorCritic(self.controller.network, builder, layout, DDPGSettings(**self._shared_settings()))

    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._learner.update(batch, tf.constant(0), progress, seed)["q_loss"]


LEARNERS: dict[str, type[Learner]] = {
    "linear": LinearQ,
    "sarsa": Sarsa,
    "tabular": TabularQ,
    "dqn": DeepQ,
    "ddpg": DeepDeterministic,
    "rand": Learner,
}
