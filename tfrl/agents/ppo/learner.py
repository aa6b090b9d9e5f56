"""PPO's advantages, its two losses, and the gradient step on each."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import tensorflow as tf

from tfrl.agents.ppo.exploration import Exploration
from tfrl.agents.ppo.head import GaussianOrLogitsHead
from tfrl.agents.ppo.settings import PPOSettings
from tfrl.agents.ppo.streams import Streams
from tfrl.config.groups import Imitation
from tfrl.learning import losses
from tfrl.learning.anchor import Anchor
from tfrl.learning.moments import RunningMoments
from tfrl.learning.optimizers import Adam
from tfrl.learning.schedules import scheduled
from tfrl.networks.base import Layer, float_weights, regularization
from tfrl.networks.dense import Network
from tfrl.networks.recurrent import RecurrentNetwork
from tfrl.tensors.loops import assign, join_leading, scan
from tfrl.tensors.rollout import Tensors
from tfrl.tensors.variables import State

Part: TypeAlias = Literal["actor", "critic"]


class Estimates(NamedTuple):
    """What the critic makes of each step."""

    value: tf.Tensor
    advantage: tf.Tensor
    target: tf.Tensor  # of the value
    critic_state: tf.Tensor | None  # with `recurrent`, the critic's memory before the step


class Batch(NamedTuple):
    """A rollout with one row for each step: by time, then environment, then agent."""

    features: tf.Tensor  # the actor's inputs
    sample: tf.Tensor | None  # the continuous action, before it was clipped
    chosen: tf.Tensor | None  # the discrete action
    log_prob: tf.Tensor  # of both, when they were drawn
    streams: Streams  # the reward, and where episodes start and end
    estimates: Estimates
    critic_features: tf.Tensor | None  # None where they are the actor's
    next_critic_features: tf.Tensor | None  # kept only for `recompute_advantages`
    actor_state: tf.Tensor | None  # with `recurrent`, the actor's memory before the step
    legal: tf.Tensor | None  # where some discrete actions are not
    movable: tf.Tensor | None  # where some continuous elements have no effect
    present: tf.Tensor | None  # in a team, 0 for an agent that has left

    @property
    def critic_inputs(self) -> tf.Tensor:
        return self.features if self.critic_features is None else self.critic_features

    def take(self, rows: tf.Tensor) -> "Batch":
        return tf.nest.map_structure(lambda column: None if column is None else tf.gather(column, rows), self)


class Step(NamedTuple):
    """What one minibatch asks of one network. Replicas average all of it."""

    gradients: list[tf.Tensor]
    statistics: list[tf.Tensor]  # what the forward pass itself updated, such as batch normalisation's moving means
    metrics: Tensors


def policy_loss(
    log_ratio: tf.Tensor, advantage: tf.Tensor, clip: tf.Tensor | float, weight: tf.Tensor | None = None
) -> tf.Tensor:
    """The clipped surrogate (Schulman et al. 2017, eq. 7), negated. [B], [B] -> scalar."""
    ratio = tf.exp(tf.minimum(log_ratio, 20.0))  # an infinite ratio would make even a clipped gradient NaN
    pessimistic = tf.where(advantage >= 0, tf.minimum(ratio, 1 + clip), tf.maximum(ratio, 1 - clip))
    return -losses.batch_mean(pessimistic * advantage, weight)


def value_loss(
    value: tf.Tensor, old_value: tf.Tensor, target: tf.Tensor, clip: float | None, weight: tf.Tensor | None = None
) -> tf.Tensor:
    """Half the squared error, with no gain from moving more than `clip` from the old value. Three [B] -> scalar."""
    error = tf.square(value - target)
    if clip is not None:
        clipped = old_value + tf.clip_by_value(value - old_value, -clip, clip)
        error = tf.maximum(error, tf.square(clipped - target))
    return 0.5 * losses.batch_mean(error, weight)


class PPOLearner(Layer):
    """Trains the actor and the critic, each with an Adam of its own. Neither loss reads the other's weights."""

    def __init__(
        self,
        head: GaussianOrLogitsHead,
        exploration: Exploration,
        critic: Network | RecurrentNetwork,
        return_moments: RunningMoments,
        settings: PPOSettings,
    ) -> None:
        super().__init__("learner")
        self.head, self.exploration, self.settings = head, exploration, settings
        self.actor, self.critic, self.return_moments = head.actor, critic, return_moments

    def start_training(self) -> None:
        limit = self.settings.max_grad_norm
        self.optimizers = {part: Adam(weights, limit) for part, weights in self.model_state().items()}
        self.anchor = Anchor(self.actor, self.settings.group(Imitation))

    def model_state(self) -> State:
        actor = {"network": self.actor, "log_std": self.exploration.log_std, "spread": self.exploration.std_network}
        return {"actor": actor, "critic": self.critic}

    def training_state(self) -> State:
        optimizers = {f"{part}_optimizer": optimizer for part, optimizer in self.optimizers.items()}
        return optimizers | {"anchor": self.anchor}

    def gradients(self, parts: Sequence[Part], minibatch: Batch, progress: tf.Tensor) -> dict[Part, Step]:
        steps = {}
        for part in parts:
            with tf.GradientTape() as tape:
                loss, metrics = self.actor_loss(minibatch, progress) if part == "actor" else self.critic_loss(minibatch)
            statistics = [variable.read_value() for variable in self._statistics(part)]
            steps[part] = Step(self.optimizers[part].gradients(tape, loss), statistics, metrics)
        return steps

    def apply(self, steps: Mapping[Part, Step], progress: tf.Tensor) -> None:
        settings = self.settings
        epsilon = scheduled(settings.adam_epsilon, settings.adam_epsilon_schedule, progress)
        for part, step in steps.items():
            rate = settings.learning_rate
            if part == "critic" and settings.critic_learning_rate is not None:
                rate = settings.critic_learning_rate
            assign(self._statistics(part), step.statistics)
            self.optimizers[part].step(
                step.gradients, scheduled(rate, settings.learning_rate_schedule, progress), epsilon
            )

    def actor_loss(self, minibatch: Batch, progress: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        settings, features, present = self.settings, minibatch.features, minibatch.present
        forward = partial(self._forward, states=minibatch.actor_state, first=minibatch.streams.first, present=present)
        output = forward(self.actor, features)
        decision = self.head.split(output)
        distribution = self.exploration.distribution(decision, features, minibatch.legal, minibatch.movable)
        log_prob, entropies = distribution.log_prob_and_entropy(minibatch.sample, minibatch.chosen)

        log_ratio = log_prob - minibatch.log_prob
        advantage = losses.standardize(minibatch.estimates.advantage, present)
        loss = policy_loss(log_ratio, advantage, scheduled(settings.clip, settings.clip_schedule, progress), present)
        entropy = losses.batch_mean(entropies, present)
        bonus = settings.entropy_weight * entropy if settings.entropy_weight else 0.0
        penalty = regularization(self.actor) + self.anchor.loss(
            features, output, progress, partial(forward, training=False)
        )
        approx_kl = 0.5 * losses.batch_mean(tf.square(log_ratio), present)
        return loss - bonus + penalty, {"pg_loss": loss, "entropy": entropy, "approx_kl": approx_kl}

    def critic_loss(self, minibatch: Batch) -> tuple[tf.Tensor, Tensors]:
        settings, old = self.settings, minibatch.estimates
        output = self._forward(self.critic, minibatch.critic_inputs, old.critic_state, minibatch.streams.first)
        # With the team's reward, an agent that has left still has a value.
        weight = minibatch.present if settings.team_reward == "own" else None
        loss = value_loss(self.value(output), old.value, old.target, settings.value_clip, weight)
        return loss + regularization(self.critic), {"vl_loss": loss}

    def value(self, output: tf.Tensor) -> tf.Tensor:
        """From the critic's output, in scaled rewards. [..., 1] -> [...]."""
        value, returns = tf.squeeze(output, -1), self.return_moments
        return value + returns.mean * returns.inverse_std if self.settings.center_values else value

    def estimate(
        self, features: tf.Tensor, next_features: tf.Tensor, streams: Streams, state: tf.Tensor | None
    ) -> tuple[Estimates, tf.Tensor | None]:
        """Values a whole rollout's rows. `state` is the critic's memory at the start; that at the end is returned."""
        settings = self.settings
        width = features.shape[0] // settings.rollout_steps

        def by_time(rows: tf.Tensor) -> tf.Tensor:
            return tf.reshape(rows, [settings.rollout_steps, width, *rows.shape[1:]])

        states_before = states_after = last_state = None
        if state is None:
            output = self.critic(features)
        else:
            output, states = self.critic.unroll(features, tf.convert_to_tensor(state), streams.first)
            states_before = tf.concat([state, states[:-width]], 0)
            states_after, last_state = by_time(states), states[-width:]
        reward, _, terminated, last = map(by_time, streams)
        value = by_time(self.value(output))
        next_value = self._next_value(value, last & ~terminated, by_time(next_features), states_after)

        def advantage_with(lambda_: float) -> tf.Tensor:
            return losses.generalized_advantage(reward, value, next_value, terminated, last, settings.gamma, lambda_)

        advantage = advantage_with(settings.gae_lambda if settings.gae else 1.0)
        target = value + (advantage if settings.critic_target == "advantage" else advantage_with(1.0))
        value, advantage, target = join_leading([value, advantage, target])
        return Estimates(value, advantage, target, states_before), last_state

    def estimate_again(self, batch: Batch) -> Estimates:
        """With the critic as it is now."""
        state = batch.estimates.critic_state
        if state is not None:
            state = state[: state.shape[0] // self.settings.rollout_steps]
        return self.estimate(batch.critic_inputs, batch.next_critic_features, batch.streams, state)[0]

    def _next_value(
        self, value: tf.Tensor, truncated: tf.Tensor, next_features: tf.Tensor, states: tf.Tensor | None
    ) -> tf.Tensor:
        """The following step's value. The critic runs again only at time limits and at the rollout's end."""
        steps = value.shape[0]
        is_needed = tf.reduce_any(truncated, 1) | (tf.range(steps) == steps - 1)
        rank = tf.cumsum(tf.cast(is_needed, tf.int32))

        def evaluate(known: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tuple[()]]:
            time = tf.reduce_sum(tf.cast(rank <= count, tf.int32))
            # An index in brackets would make XLA compile again for each new pattern of endings.
            features = tf.gather(next_features, time)
            output = self.critic(features) if states is None else self.critic(features, tf.gather(states, time))[0]
            return tf.tensor_scatter_nd_update(known, [[time]], self.value(output)[None]), ()

        return scan(evaluate, tf.roll(value, -1, 0), steps, stop=rank[-1])[0]

    def _forward(
        self,
        network: Network | RecurrentNetwork,
        features: tf.Tensor,
        states: tf.Tensor | None,
        first: tf.Tensor,
        present: tf.Tensor | None = None,
        training: bool = True,
    ) -> tf.Tensor:
        """The output on a minibatch. Each sequence starts from the memory that was stored for its first step."""
        if states is None:
            return network(features, training=training)
        start = states[: states.shape[0] // self.settings.sequence_length]
        return network.unroll(features, start, first, present, training=training)[0]

    def _statistics(self, part: Part) -> list[tf.Variable]:
        network = self.actor if part == "actor" else self.critic
        return [weight for weight in float_weights(network) if not weight.trainable]
