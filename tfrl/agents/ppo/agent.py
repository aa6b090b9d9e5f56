"""PPO with separate actor and critic. Continuous actions are Gaussian and discrete ones categorical.

Samples are rows: the steps of a rollout by time, then environment, then agent.
"""

import math
from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf

from tfrl.agents.ppo.head import GaussianOrLogitsHead
from tfrl.agents.ppo.privileged import PrivilegedInputs
from tfrl.agents.ppo.settings import PPOSettings
from tfrl.agents.ppo.streams import Streams, shuffled_minibatches, streams_of, successors
from tfrl.agents.replicable import ReplicableAgent
from tfrl.learning import distributions, losses
from tfrl.learning.anchor import Anchor
from tfrl.learning.moments import RewardScaler
from tfrl.learning.optimizers import Adam
from tfrl.learning.schedules import scheduled
from tfrl.networks.base import float_weights, regularization
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.dense import Network
from tfrl.networks.recurrent import RecurrentNetwork
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Decision, Policy
from tfrl.specs.env import ALIVE, EnvSpec
from tfrl.tensors import seeds
from tfrl.tensors.loops import join_leading, scan
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State

_SPREAD_WIDTH = 32
_WIDEST_LOG_STD = -0.5  # where an action has no effect, the entropy bonus would widen the spread without end


class PPO(ReplicableAgent):
    settings: PPOSettings
    parts = ("actor", "critic")
    episodic = ("running_return", "critic_state")

    def __init__(self, spec: EnvSpec, settings: PPOSettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        agents = len(spec.members)
        self.encoder, self.codec = Encoder.of(spec, settings, settings.per_row), ActionCodec(spec)
        self.privileged = PrivilegedInputs(spec, settings)
        layout, sizes = self.encoder.layout, (self.codec.continuous_size, self.codec.score_size)
        actor = partial(builder.network, layout, extra_inputs=agents * settings.agent_identity)
        self.actor = self._network(actor, sum(sizes), "actor")
        self.actor.initialize_orthogonally(builder.rng, last_gain=0.01)
        self.critic = self._network(partial(builder.critic, layout, privileged=self.privileged.layout), 1, "critic")
        self.critic.initialize_orthogonally(builder.rng, last_gain=1)
        spread = keras.initializers.Constant(settings.initial_log_std)
        self.log_std = self.add_weight(sizes[:1], spread, name="log_std") if self.codec.continuous_size else None
        self.spread = None
        if settings.adaptive_spread and self.codec.continuous_size:
            inputs = self.encoder.output_shape[-1] + agents * settings.agent_identity
            self.spread = Network((), [inputs, _SPREAD_WIDTH, sizes[0]], "tanh", None, "spread")
            self.spread.initialize_orthogonally(builder.rng, last_gain=0.01)
        self.streams = settings.num_envs * math.prod(spec.team_shape)
        self.reward_scaler = RewardScaler(self.streams, settings.gamma)
        head = GaussianOrLogitsHead(self.actor, *sizes, agents, list(range(agents)), settings.agent_identity)
        self.policy = Policy(spec, self.encoder, head)
        self.state_size = settings.memory_size if settings.recurrent else 0

    def start_training(self) -> None:
        self.optimizers = {part: Adam(self.model_state()[part], self.settings.max_grad_norm) for part in self.parts}
        self.anchor = Anchor(self.actor, bool(self.settings.imitate))
        # The critic never runs while acting, so its memory is carried from one rollout to the next here.
        memory = tf.zeros([self.streams, self.state_size])
        self.critic_state = tf.Variable(memory, trainable=False) if self.state_size else None

    def model_state(self) -> State:
        return {
            "actor": {"network": self.actor, "log_std": self.log_std, "spread": self.spread},
            "critic": self.critic,
            "normalizer": self.encoder.moments,
            "image_range": self.encoder.image_range,
            "privileged": self.privileged,
            "reward_scale": self.reward_scaler.moments,
        }

    def training_state(self) -> State:
        optimizers = {f"{part}_optimizer": optimizer for part, optimizer in self.optimizers.items()}
        episodic = {"running_return": self.reward_scaler.running_return, "critic_state": self.critic_state}
        return optimizers | episodic | {"anchor": self.anchor}

    def keep_imitated(self) -> None:
        super().keep_imitated()
        self.anchor.drop()

    def batch_statistics(self) -> list[tf.Variable]:
        weights = (*float_weights(self.actor), *float_weights(self.critic))
        return [weight for weight in weights if not weight.trainable]

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        head, features = self.policy.head, self.encoder(timestep.inputs)
        decision = head(features, None, state)
        log_std = head.by_agent(self._log_std(head.actor_inputs(features))) if self.spread else self.log_std
        mean, logits = decision.continuous, self._logits(decision, self.codec.legal(timestep.inputs))
        chosen = [seeds.categorical(part, seeds.fold(seed, index + 1)) for index, part in enumerate(logits)]
        extras = {"chosen": self.codec.join(chosen)} if chosen else {}
        if mean is not None:  # stored unclipped, so that its probability is the Gaussian's
            extras["sample"] = mean + tf.exp(log_std) * seeds.normal(mean.shape, seeds.fold(seed, 0))
        extras["log_prob"] = self._log_prob_and_entropy(extras, mean, log_std, logits)[0]
        if self.state_size:
            present = timestep.inputs[ALIVE][..., None] > 0 if ALIVE in timestep.inputs else True
            extras["actor_state"], state = state, tf.where(present, decision.next_state, state)
        return self.codec.decode(extras.get("sample"), chosen), state, extras

    def measurements(self, rollout: Rollout) -> dict[str, Tensors]:
        measured = {"seen": self.encoder.measurements(rollout.inputs)}
        measured["privileged"] = self.privileged.measurements(rollout.inputs)
        if self.settings.normalize_rewards:
            streams = streams_of(rollout, self.settings.team_reward)
            measured["rewards"] = {"returns": self.reward_scaler.returns(streams.reward, streams.first)}
        return measured

    def plan(self, rollout: Rollout, measurements: dict[str, Tensors], seed: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        if self.settings.normalize_rewards:
            self.reward_scaler.moments.update(measurements["rewards"]["returns"])
        samples = self._samples(rollout)
        estimates, critic_state = self._estimates(samples, self.critic_state)
        if self.critic_state is not None:
            self.critic_state.assign(critic_state)
        # Last, so that the samples hold the features that the actions were drawn on.
        self.encoder.update_from(measurements["seen"])
        self.privileged.update_from(measurements["privileged"])
        epochs = shuffled_minibatches(self.settings, self.streams, seed)
        if self.settings.recompute_advantages:
            return samples | estimates, epochs
        del samples["next_critic_features"]
        return samples | estimates, join_leading(epochs)[None]

    def refresh(self, samples: Tensors) -> Tensors:
        return self._estimates(samples, samples["critic_state"][: self.streams] if self.state_size else None)[0]

    def gradients(self, part: str, batch: Tensors, progress: tf.Tensor) -> tuple[list[tf.Tensor], Tensors]:
        with tf.GradientTape() as tape:
            loss, metrics = self._actor_loss(batch, progress) if part == "actor" else self._critic_loss(batch)
        return self.optimizers[part].gradients(tape, loss), metrics

    def apply_gradients(self, part: str, gradients: list[tf.Tensor], progress: tf.Tensor) -> None:
        settings = self.settings
        own_rate = settings.critic_learning_rate if part == "critic" else None
        rate = settings.learning_rate if own_rate is None else own_rate
        epsilon = scheduled(settings.adam_epsilon, settings.adam_epsilon_schedule, progress)
        self.optimizers[part].step(gradients, scheduled(rate, settings.learning_rate_schedule, progress), epsilon)

    def _network(self, build: Callable[..., Network], outputs: int, name: str) -> Network | RecurrentNetwork:
        settings = self.settings
        if not settings.recurrent:
            return build(settings.hidden, outputs=outputs, activation=settings.activation, name=name)
        *earlier, last = settings.hidden or [settings.memory_size]
        embed = build(earlier, outputs=3 * settings.memory_size + last, activation=settings.activation, name="embed")
        return RecurrentNetwork.around(embed, settings.memory_size, outputs, name)

    def _samples(self, rollout: Rollout) -> Tensors:
        head, inputs, later = self.policy.head, join_leading(rollout.inputs), join_leading(successors(rollout))
        features, streams = self.encoder(inputs), streams_of(rollout, self.settings.team_reward)
        if self.settings.normalize_rewards:
            streams = streams._replace(reward=self.reward_scaler(streams.reward))
        by_agent = join_leading(rollout.extras)
        by_agent["next_critic_features"] = self.privileged.appended_to(self.encoder(later), later)
        if self.privileged.layout.size:
            by_agent["critic_features"] = self.privileged.appended_to(features, inputs)
        if (legal := self.codec.legal(inputs)) is not None:
            by_agent["legal"] = tf.broadcast_to(legal, [*features.shape[:-1], self.codec.score_size])
        if ALIVE in inputs:
            by_agent["present"] = inputs[ALIVE]
        rows = tf.nest.map_structure(head.as_rows, by_agent)
        return rows | join_leading(streams._asdict()) | {"features": head.actor_inputs(features)}

    def _estimates(self, samples: Tensors, state: tf.Tensor | None) -> tuple[Tensors, tf.Tensor | None]:
        """What the critic now makes of the rollout, and its memory at the end, from its `state` at the start."""
        settings, features = self.settings, samples.get("critic_features", samples["features"])

        def by_time(rows: tf.Tensor) -> tf.Tensor:
            return tf.reshape(rows, [settings.rollout_steps, self.streams, *rows.shape[1:]])

        estimates, states = {}, None
        if state is None:
            output = self.critic(features)
        else:
            output, states = self.critic.unroll(features, tf.convert_to_tensor(state), samples["first"])
            estimates["critic_state"] = tf.concat([state, states[: -self.streams]], 0)
            states, state = by_time(states), states[-self.streams :]
        streams, value = Streams(*(by_time(samples[name]) for name in Streams._fields)), by_time(self._value(output))
        next_value = self._next_value(streams, value, by_time(samples["next_critic_features"]), states)

        def advantage_with(lambda_: float) -> tf.Tensor:
            return losses.generalized_advantage(
                streams.reward, value, next_value, streams.terminated, streams.last, settings.gamma, lambda_
            )

        advantage = advantage_with(settings.gae_lambda if settings.gae else 1.0)
        target = value + (advantage if settings.critic_target == "advantage" else advantage_with(1.0))
        return estimates | join_leading({"value": value, "advantage": advantage, "target": target}), state

    def _next_value(
        self, streams: Streams, value: tf.Tensor, next_features: tf.Tensor, states: tf.Tensor | None
    ) -> tf.Tensor:
        """The following step's value, but at the rollout's end and at time limits, where the critic runs again."""
        steps = value.shape[0]
        is_needed = tf.reduce_any(streams.last & ~streams.terminated, 1) | (tf.range(steps) == steps - 1)
        rank = tf.cumsum(tf.cast(is_needed, tf.int32))

        def evaluate(known: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tuple[()]]:
            time = tf.reduce_sum(tf.cast(rank <= count, tf.int32))
            # An index in brackets would make XLA compile again for each new pattern of endings.
            features = tf.gather(next_features, time)
            output = self.critic(features) if states is None else self.critic(features, tf.gather(states, time))[0]
            return tf.tensor_scatter_nd_update(known, [[time]], self._value(output)[None]), ()

        return scan(evaluate, tf.roll(value, -1, 0), steps, stop=rank[-1])[0]

    def _value(self, output: tf.Tensor) -> tf.Tensor:
        value, returns = tf.squeeze(output, -1), self.reward_scaler.moments
        return value + returns.mean * returns.inverse_spread if self.settings.center_values else value

    def _actor_loss(self, batch: Tensors, progress: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        settings, present = self.settings, batch.get("present")
        output = self._outputs(self.actor, batch["features"], batch.get("actor_state"), batch["first"], present)
        decision = self.policy.head.split(output)
        logits = self._logits(decision, batch.get("legal"))
        log_std = self._log_std(batch["features"]) if self.spread else self.log_std
        log_prob, entropies = self._log_prob_and_entropy(batch, decision.continuous, log_std, logits)
        log_ratio, clip = log_prob - batch["log_prob"], scheduled(settings.clip, settings.clip_schedule, progress)
        loss = losses.clipped_surrogate(log_ratio, losses.standardize(batch["advantage"], present), clip, present)
        entropy, kl = losses.batch_mean(entropies, present), 0.5 * losses.batch_mean(tf.square(log_ratio), present)
        bonus = settings.entropy_weight * entropy if settings.entropy_weight else 0.0
        penalty = regularization(self.actor) + self.anchor.loss(batch["features"], output, progress)
        return loss - bonus + penalty, {"pg_loss": loss, "entropy": entropy, "approx_kl": kl}

    def _critic_loss(self, batch: Tensors) -> tuple[tf.Tensor, Tensors]:
        settings, features = self.settings, batch.get("critic_features", batch["features"])
        value = self._value(self._outputs(self.critic, features, batch.get("critic_state"), batch["first"]))
        counted = batch.get("present") if settings.team_reward == "own" else None
        loss = losses.clipped_value_loss(value, batch["value"], batch["target"], settings.value_clip, counted)
        return loss + regularization(self.critic), {"vl_loss": loss}

    def _outputs(
        self,
        network: Network | RecurrentNetwork,
        features: tf.Tensor,
        states: tf.Tensor | None,
        first: tf.Tensor,
        present: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """On a minibatch. Each sequence starts from the state that was stored for its first step."""
        if states is None:
            return network(features, training=True)
        start = states[: states.shape[0] // self.settings.sequence_length]
        return network.unroll(features, start, first, present, training=True)[0]

    def _log_std(self, rows: tf.Tensor) -> tf.Tensor:
        """With `adaptive_spread`."""
        assert self.spread
        return tf.minimum(self.log_std + self.spread(rows), max(_WIDEST_LOG_STD, self.settings.initial_log_std))

    def _logits(self, decision: Decision, legal: tf.Tensor | None) -> list[tf.Tensor]:
        """Masked, for each group of discrete decisions."""
        return [] if decision.scores is None else self.codec.split(mask_scores(decision.scores, legal))

    def _log_prob_and_entropy(
        self, taken: Tensors, mean: tf.Tensor | None, log_std: tf.Tensor | None, logits: list[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """One of each for every row, or for every agent of every row."""
        log_probs, entropies = [], []
        if mean is not None:
            log_probs.append(distributions.gaussian_log_prob(taken["sample"], mean, log_std))
            entropies.append(distributions.gaussian_entropy(log_std) + tf.zeros_like(log_probs[0]))
        for part, chosen in zip(logits, self.codec.grouped(taken["chosen"]) if logits else [], strict=True):
            normalized, decisions = tf.nn.log_softmax(part), [-1] if len(self.codec.choices) > 1 else []
            log_probs.append(tf.reduce_sum(losses.take(normalized, chosen), decisions))
            entropies.append(tf.reduce_sum(distributions.categorical_entropy(normalized), decisions))
        return tf.add_n(log_probs), tf.add_n(entropies)
