"""The learners behind the high level, the primitive slot and the options. Each is a stack of one for every slot."""

from abc import ABC, abstractmethod

import numpy as np
import tensorflow as tf

from tfrl.agents.ddpg.learner import ActorCritic, squashed
from tfrl.agents.ddpg.settings import DDPGSettings
from tfrl.agents.dqn.learner import QLearner
from tfrl.agents.dqn.settings import DQNSettings
from tfrl.agents.options.settings import OptionsSettings
from tfrl.agents.options.views import MOST_CELLS, FourierBasis, ViewEncoder, Views
from tfrl.learning import losses
from tfrl.learning.optimizers import scheduled
from tfrl.learning.replay import EncodedBatch
from tfrl.networks.mlp import weights_of
from tfrl.policy.actions import epsilon_greedy, mask_scores
from tfrl.support.errors import InputError
from tfrl.support.limits import check_memory
from tfrl.tensors.kernels import transposed_product


class Controller(ABC):
    """The slots come first in every weight, and after the batch in every `EncodedBatch` but its features."""

    wants_unit_rewards = False

    def __init__(
        self,
        encoder: ViewEncoder,
        slots: int,
        outputs: int,
        rate: float | None,
        settings: OptionsSettings,
        rng: np.random.Generator,
    ) -> None:
        self._slots, self._outputs, self._settings = slots, outputs, settings
        self.weights: list[tf.Variable] = []
        self.training_state: list[tf.Variable] = []
        self._build(encoder, rate, rng)

    @abstractmethod
    def _build(self, encoder: ViewEncoder, rate: float | None, rng: np.random.Generator) -> None: ...

    @abstractmethod
    def read(self, views: Views) -> tf.Tensor:
        """The features for `__call__` and for a `EncodedBatch`."""

    @abstractmethod
    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """Q-values, or actions from -1 to 1, as [B, slots, outputs]."""

    @abstractmethod
    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """One step of learning. Returns the mean squared TD error."""


class Random(Controller):
    """Values that all tie, which exploration breaks at random."""

    def _build(self, encoder: ViewEncoder, rate: float | None, rng: np.random.Generator) -> None: ...

    def read(self, views: Views) -> tf.Tensor:
        return views.coordinates[:, :1, None]

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return tf.tile(tf.zeros_like(features), [1, self._slots, self._outputs])

    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.constant(0.0)


class _PlainQ(Controller):
    """Q-learning with no optimiser and no target network. From zero weights, the rewards' scale does not matter."""

    _rate: float

    @abstractmethod
    def _move(self, features: tf.Tensor, action: tf.Tensor, change: tf.Tensor) -> None: ...

    def _next_action(self, values: tf.Tensor, legal: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        return tf.argmax(mask_scores(values, legal), -1)

    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        next_values = self(batch.next_features)
        next_value = losses.take(next_values, self._next_action(next_values, batch.next_legal, seed))
        value = losses.take(self(batch.features), batch.action)
        error = batch.weight * losses.td_error(value, batch.reward, batch.discount, next_value)
        rate = scheduled(self._rate, self._settings.learning_rate_schedule, progress)
        self._move(batch.features, batch.action, rate * error)
        return tf.reduce_mean(tf.square(error))


class Linear(_PlainQ):
    def _build(self, encoder: ViewEncoder, rate: float | None, rng: np.random.Generator) -> None:
        self._basis = FourierBasis(encoder.dimensions, self._settings.order, "Lower order, or use the dqn controllers.")
        # A step moves a value by up to the rate times this sum, so a fixed default would overshoot in a large basis.
        self._rate = 0.8 / float(self._basis.step_scale.sum()) if rate is None else rate
        self.weights = [tf.Variable(tf.zeros([self._slots, self._outputs, self._basis.size]))]

    def read(self, views: Views) -> tf.Tensor:
        return self._basis(views.coordinates)

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(self.weights[0], [-1, self._basis.size])
        return tf.reshape(tf.matmul(features, flat, transpose_b=True), [-1, self._slots, self._outputs])

    def _move(self, features: tf.Tensor, action: tf.Tensor, change: tf.Tensor) -> None:
        batch = features.shape[0]
        spread = tf.reshape(tf.one_hot(action, self._outputs) * change[..., None], [batch, -1])
        step = transposed_product(spread, features) * (self._basis.step_scale / batch)
        self.weights[0].assign_add(tf.reshape(step, self.weights[0].shape))


class Sarsa(Linear):
    def _next_action(self, values: tf.Tensor, legal: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        return epsilon_greedy(values, legal, self._settings.epsilon, seed)


class Tabular(_PlainQ):
    def _build(self, encoder: ViewEncoder, rate: float | None, rng: np.random.Generator) -> None:
        if encoder.cells is None:
            raise InputError(
                f"low_method=tabular needs whole-number observations with at most {MOST_CELLS:,} states. "
                "Use linear or dqn."
            )
        check_memory(4 * self._slots * encoder.cells * self._outputs, "The table", "Use low_method=dqn.")
        self._rate = 0.5 if rate is None else rate
        self.weights = [tf.Variable(tf.zeros([self._slots, encoder.cells, self._outputs]))]

    def read(self, views: Views) -> tf.Tensor:
        return views.cell

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return tf.transpose(tf.gather(tf.convert_to_tensor(self.weights[0]), features, axis=1), [1, 0, 2])

    def _move(self, features: tf.Tensor, action: tf.Tensor, change: tf.Tensor) -> None:
        entry = features[:, None] * self._outputs + action
        repeats = tf.reduce_sum(tf.cast(entry[:, None] == entry[None], tf.float32), 1)
        slot, cell = tf.meshgrid(tf.range(self._slots, dtype=tf.int64), features)
        self.weights[0].scatter_nd_add(tf.stack([slot, cell, action], -1), change / repeats)

    def iterate(self, batch: EncodedBatch, slot: int) -> None:
        """Value iteration on all the transitions seen, for one slot. What was never tried stays at zero."""
        entry = batch.features.numpy() * self._outputs + batch.action.numpy()[:, slot]
        columns = [entry, batch.next_features, batch.reward[:, slot], batch.discount[:, slot]]
        distinct, first, counts = np.unique(np.stack(columns, 1), axis=0, return_index=True, return_counts=True)
        (entry, successor), (reward, discount) = distinct[:, :2].T.astype(int), distinct[:, 2:].T
        legal = True if batch.next_legal is None else batch.next_legal.numpy()[first, 0]
        table = np.zeros(self.weights[0].shape[1:])
        visits = np.maximum(np.bincount(entry, counts, table.size), 1)
        for _ in range(2000):
            best = np.where(legal, table[successor], -np.inf).max(-1)
            target = reward + discount * np.where(np.isfinite(best), best, 0)
            earlier, table = table, (np.bincount(entry, counts * target, table.size) / visits).reshape(table.shape)
            if np.abs(table - earlier).max() < 1e-7:
                break
        self.weights[0][slot].assign(table.astype(np.float32))


class _Network(Controller):
    wants_unit_rewards = True

    def read(self, views: Views) -> tf.Tensor:
        return tf.tile(views.features[:, None], [1, self._slots, 1])

    def _shared_settings(self, rate: float | None) -> dict:
        shared = {name: getattr(self._settings, name) for name in ("hidden", "activation", "tau")}
        schedule = self._settings.learning_rate_schedule
        return shared | {"learning_rate": 1e-3 if rate is None else rate, "learning_rate_schedule": schedule}


class DeepQ(_Network):
    def _build(self, encoder: ViewEncoder, rate: float | None, rng: np.random.Generator) -> None:
        settings = DQNSettings(**self._shared_settings(rate), target_period=1)
        self._learner = QLearner((self._slots,), encoder, self._outputs, settings, rng, staggered=True)
        self.weights = weights_of(self._learner.network, self._learner.target)
        self.training_state = self._learner.optimizer.variables

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return self._learner.network(features)

    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self._learner.update(batch, tf.constant(0), progress)["q_loss"]


class DeepDeterministic(_Network):
    def _build(self, encoder: ViewEncoder, rate: float | None, rng: np.random.Generator) -> None:
        settings = DDPGSettings(**self._shared_settings(rate))
        self.learner = ActorCritic((self._slots,), encoder, self._outputs, settings, rng, staggered=True)
        self.weights = tf.nest.flatten(self.learner.model_state())
        self.training_state = tf.nest.flatten(self.learner.training_state())

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        return squashed(self.learner.actor(features), "tanh")

    def update(self, batch: EncodedBatch, progress: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return self.learner.update(batch, tf.constant(0), progress, seed)["q_loss"]


CONTROLLERS: dict[str, type[Controller]] = {
    "linear": Linear,
    "sarsa": Sarsa,
    "tabular": Tabular,
    "dqn": DeepQ,
    "ddpg": DeepDeterministic,
    "rand": Random,
}
