"""PPO with separate actor and critic. Continuous actions are Gaussian and discrete ones categorical."""

import keras
import tensorflow as tf

from tfrl.agents.base import ReplicableAgent, team_refusal
from tfrl.agents.ppo.settings import PPOSettings
from tfrl.learning import distributions, losses
from tfrl.learning.moments import RewardScaler
from tfrl.learning.optimizers import Adam
from tfrl.learning.schedules import scheduled
from tfrl.networks.base import float_weights, regularization
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.dense import Network
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Decision, Head, Policy
from tfrl.specs.env import EnvSpec
from tfrl.tensors import seeds
from tfrl.tensors.loops import join_leading, scan, take_rows
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State


class GaussianOrLogitsHead(Head):
    """Reads the actor's output as the Gaussian's mean, followed by the logits."""

    def __init__(self, actor: Network, continuous_size: int, score_size: int) -> None:
        super().__init__()
        self.actor, self._sizes = actor, (continuous_size, score_size)

    def call(
        self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None, training: bool = False
    ) -> Decision:
        output = self.actor(features, training=training)
        if all(self._sizes):
            return Decision(*tf.split(output, self._sizes, axis=-1))
        return Decision(continuous=output) if self._sizes[0] else Decision(scores=output)


class PPO(ReplicableAgent):
    settings: PPOSettings
    parts = ("actor", "critic")
    episodic = ("running_return",)

    def __init__(self, spec: EnvSpec, settings: PPOSettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        if spec.members:
            raise team_refusal("ppo", spec)
        self.encoder = Encoder(spec, settings.normalize_observations, settings.convolutions)
        self.codec = ActionCodec(spec)
        layout, sizes = self.encoder.layout, (self.codec.continuous_size, self.codec.score_size)
        self.actor = builder.network(layout, settings.hidden, sum(sizes), settings.activation, name="actor")
        self.actor.initialize_orthogonally(builder.rng, last_gain=0.01)
        self.critic = builder.critic(layout, settings.hidden, settings.activation)
        self.critic.initialize_orthogonally(builder.rng, last_gain=1)
        spread = keras.initializers.Constant(settings.initial_log_std)
        self.log_std = self.add_weight(sizes[:1], spread, name="log_std") if self.codec.continuous_size else None
        self.reward_scaler = RewardScaler(settings.num_envs, settings.gamma)
        self.policy = Policy(spec, self.encoder, GaussianOrLogitsHead(self.actor, *sizes))

    def start_training(self) -> None:
        self.optimizers = {part: Adam(self.model_state()[part], self.settings.max_grad_norm) for part in self.parts}

    def model_state(self) -> State:
        return {
            "actor": {"network": self.actor, "log_std": self.log_std},
            "critic": self.critic,
            "normalizer": self.encoder.moments,
            "reward_scale": self.reward_scaler.moments,
        }

    def training_state(self) -> State:
        optimizers = {f"{part}_optimizer": optimizer for part, optimizer in self.optimizers.items()}
        return optimizers | {"running_return": self.reward_scaler.running_return}

    def batch_statistics(self) -> list[tf.Variable]:
        weights = (*float_weights(self.actor), *float_weights(self.critic))
        return [weight for weight in weights if not weight.trainable]

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        mean, logits = self._distribution(self.encoder(timestep.inputs), self.codec.legal(timestep.inputs))
        chosen = [seeds.categorical(part, seeds.fold(seed, index + 1)) for index, part in enumerate(logits)]
        extras = {"chosen": self.codec.join(chosen)} if chosen else {}
        if mean is not None:  # stored unclipped, so that its probability is the Gaussian's
            extras["sample"] = mean + tf.exp(self.log_std) * seeds.normal(mean.shape, seeds.fold(seed, 0))
        extras["log_prob"] = self._log_prob_and_entropy(extras, mean, logits)[0]
        return self.codec.decode(extras.get("sample"), chosen), state, extras

    def measurements(self, rollout: Rollout) -> Tensors:
        seen = {"observations": self.encoder.box_values(rollout.inputs)} if self.encoder.moments else {}
        if self.settings.normalize_rewards:
            seen["returns"] = self.reward_scaler.returns(rollout.reward, rollout.first)
        return seen

    def plan(self, rollout: Rollout, measurements: Tensors, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        if self.settings.normalize_rewards:
            self.reward_scaler.moments.update(measurements["returns"])
        samples = self._samples(rollout)
        if self.encoder.moments:  # last, so that the samples hold the features that the actions were drawn on
            self.encoder.moments.update(measurements["observations"])
        count, size = samples["features"].shape[0], self.settings.minibatch_size
        order = seeds.permutations(self.settings.epochs, count, seed)[:, : count // size * size]
        return samples, tf.reshape(order, [-1, size])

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

    def _samples(self, rollout: Rollout) -> Tensors:
        """The rollout as one flat batch, with what the critic made of it before the update."""
        settings, inputs = self.settings, join_leading(rollout.inputs)
        features = self.encoder(inputs)
        value = tf.reshape(self.critic(features), rollout.reward.shape)
        next_value = self._next_value(rollout, value)
        reward = self.reward_scaler(rollout.reward) if settings.normalize_rewards else rollout.reward

        def advantage_with(lambda_: float) -> tf.Tensor:
            return losses.generalized_advantage(
                reward, value, next_value, rollout.terminated, rollout.last, settings.gamma, lambda_
            )

        advantage = advantage_with(settings.gae_lambda if settings.gae else 1.0)
        target = value + (advantage if settings.critic_target == "advantage" else advantage_with(1.0))
        samples = join_leading(rollout.extras | {"value": value, "advantage": advantage, "target": target})
        if (legal := self.codec.legal(inputs)) is not None:
            samples["legal"] = legal
        return samples | {"features": features}

    def _next_value(self, rollout: Rollout, value: tf.Tensor) -> tf.Tensor:
        """The following step's value, but at the rollout's end and at time limits, where the critic runs again."""
        steps = value.shape[0]
        is_needed = tf.reduce_any(rollout.last & ~rollout.terminated, 1) | (tf.range(steps) == steps - 1)
        rank = tf.cumsum(tf.cast(is_needed, tf.int32))

        def evaluate(known: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tuple[()]]:
            time = tf.reduce_sum(tf.cast(rank <= count, tf.int32))
            # An index in brackets would make XLA compile again for each new pattern of endings.
            row = self.critic(self.encoder(take_rows(rollout.next_inputs, time)))
            return tf.tensor_scatter_nd_update(known, [[time]], tf.reshape(row, [1, -1])), ()

        return scan(evaluate, tf.roll(value, -1, 0), steps, stop=rank[-1])[0]

    def _actor_loss(self, batch: Tensors, progress: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
        settings = self.settings
        mean, logits = self._distribution(batch["features"], batch.get("legal"), training=True)
        log_prob, entropy = self._log_prob_and_entropy(batch, mean, logits)
        log_ratio, clip = log_prob - batch["log_prob"], scheduled(settings.clip, settings.clip_schedule, progress)
        loss = losses.clipped_surrogate(log_ratio, losses.standardize(batch["advantage"]), clip)
        metrics = {"pg_loss": loss, "entropy": entropy, "approx_kl": 0.5 * tf.reduce_mean(tf.square(log_ratio))}
        bonus = settings.entropy_weight * entropy if settings.entropy_weight else 0.0
        return loss - bonus + regularization(self.actor), metrics

    def _critic_loss(self, batch: Tensors) -> tuple[tf.Tensor, Tensors]:
        value = tf.squeeze(self.critic(batch["features"], training=True), -1)
        loss = losses.clipped_value_loss(value, batch["value"], batch["target"], self.settings.value_clip)
        return loss + regularization(self.critic), {"vl_loss": loss}

    def _distribution(
        self, features: tf.Tensor, legal: tf.Tensor | None, training: bool = False
    ) -> tuple[tf.Tensor | None, list[tf.Tensor]]:
        """The Gaussian's mean, and the masked logits of each group of discrete decisions."""
        mean, scores, _ = self.policy.head(features, legal, None, training=training)
        return mean, [] if scores is None else self.codec.split(mask_scores(scores, legal))

    def _log_prob_and_entropy(
        self, taken: Tensors, mean: tf.Tensor | None, logits: list[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        log_probs, entropies = [], []
        if mean is not None:
            log_probs.append(distributions.gaussian_log_prob(taken["sample"], mean, self.log_std))
            entropies.append(distributions.gaussian_entropy(self.log_std))
        for part, chosen in zip(logits, self.codec.grouped(taken["chosen"]) if logits else [], strict=True):
            normalized, decisions = tf.nn.log_softmax(part), list(range(1, chosen.shape.rank))
            log_probs.append(tf.reduce_sum(losses.take(normalized, chosen), decisions))
            entropies.append(tf.reduce_mean(tf.reduce_sum(distributions.categorical_entropy(normalized), decisions)))
        return tf.add_n(log_probs), tf.add_n(entropies)
