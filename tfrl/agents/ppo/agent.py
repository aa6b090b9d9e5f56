"""PPO with separate actor and critic. Continuous actions are Gaussian and discrete ones categorical."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.agents.base import ReplicableAgent, team_refusal
from tfrl.agents.ppo.settings import PPOSettings
from tfrl.learning import losses
from tfrl.learning.moments import RewardScaler
from tfrl.learning.optimizers import Adam, scheduled
from tfrl.networks.mlp import mlp, weights_of
from tfrl.policy.actions import ActionCodec, mask_scores
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Decision, Head, Policy
from tfrl.specs.env import EnvSpec
from tfrl.tensors import seeds
from tfrl.tensors.loops import join_leading, scan, take_rows
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep


class _ActorHead(Head):
    """Reads the actor's output as the Gaussian's mean, followed by the logits."""

    def __init__(self, actor: keras.Model, codec: ActionCodec) -> None:
        self._actor = actor
        self._sizes = codec.continuous_size, codec.score_size

    def __call__(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        output = self._actor(features)
        if all(self._sizes):
            return Decision(*tf.split(output, self._sizes, axis=-1))
        return Decision(continuous=output) if self._sizes[0] else Decision(scores=output)


class PPO(ReplicableAgent):
    parts = ("actor", "critic")
    episodic = ("running_return",)

    def __init__(self, spec: EnvSpec, settings: PPOSettings, rng: np.random.Generator) -> None:
        if spec.members:
            raise team_refusal("ppo")
        self.settings = settings
        self.encoder = Encoder(spec, settings.normalize_observations, settings.convolutions)
        self.codec = ActionCodec(spec)
        outputs = self.codec.continuous_size + self.codec.score_size
        sizes, vision = (self.encoder.size, *settings.hidden), self.encoder.vision
        self.actor = mlp([*sizes, outputs], settings.activation, rng, vision, output_gain=0.01)
        self.critic = mlp([*sizes, 1], settings.activation, rng, vision)
        self.log_std = tf.Variable(tf.fill([self.codec.continuous_size], settings.initial_log_std))
        spread = [self.log_std] if self.codec.continuous_size else []
        self.optimizers = {
            "actor": Adam(weights_of(self.actor) + spread, settings.max_grad_norm),
            "critic": Adam(weights_of(self.critic), settings.max_grad_norm),
        }
        self.reward_scaler = RewardScaler(settings.num_envs, settings.gamma)
        self.policy = Policy(spec, self.encoder, _ActorHead(self.actor, self.codec))

    def model_state(self) -> dict[str, list[tf.Variable]]:
        scales = {"normalizer": self.encoder.variables, "reward_scale": self.reward_scaler.moments.variables}
        return {part: optimizer.weights for part, optimizer in self.optimizers.items()} | scales

    def training_state(self) -> dict[str, list[tf.Variable]]:
        optimizers = {f"{part}_optimizer": optimizer.variables for part, optimizer in self.optimizers.items()}
        return optimizers | {"running_return": [self.reward_scaler.running_return]}

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        mean, logits = self._distribution(self.encoder(timestep.inputs), self.codec.legal(timestep.inputs))
        chosen = [seeds.categorical(part, seeds.fold(seed, index + 1)) for index, part in enumerate(logits)]
        extras = {"chosen": tf.stack(chosen, -1)} if chosen else {}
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
        return tape.gradient(loss, self.optimizers[part].weights), metrics

    def apply(self, part: str, gradients: list[tf.Tensor], progress: tf.Tensor) -> None:
        settings = self.settings
        own_rate = settings.critic_learning_rate if part == "critic" else None
        rate = settings.learning_rate if own_rate is None else own_rate
        epsilon = scheduled(settings.adam_epsilon, settings.adam_epsilon_schedule, progress)
        self.optimizers[part].apply(gradients, scheduled(rate, settings.learning_rate_schedule, progress), epsilon)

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
        log_prob, entropy = self._log_prob_and_entropy(
            batch, *self._distribution(batch["features"], batch.get("legal"))
        )
        log_ratio, clip = log_prob - batch["log_prob"], scheduled(settings.clip, settings.clip_schedule, progress)
        loss = losses.clipped_surrogate(log_ratio, losses.standardize(batch["advantage"]), clip)
        metrics = {"pg_loss": loss, "entropy": entropy, "approx_kl": 0.5 * tf.reduce_mean(tf.square(log_ratio))}
        return loss - settings.entropy_weight * entropy if settings.entropy_weight else loss, metrics

    def _critic_loss(self, batch: Tensors) -> tuple[tf.Tensor, Tensors]:
        value = tf.squeeze(self.critic(batch["features"]), -1)
        loss = losses.clipped_value_loss(value, batch["value"], batch["target"], self.settings.value_clip)
        return loss, {"vl_loss": loss}

    def _distribution(self, features: tf.Tensor, legal: tf.Tensor | None) -> tuple[tf.Tensor | None, list[tf.Tensor]]:
        """The Gaussian's mean, and the masked logits of each discrete decision."""
        mean, scores, _ = self.policy.head(features, legal, None)
        return mean, [] if scores is None else self.codec.split(mask_scores(scores, legal))

    def _log_prob_and_entropy(
        self, taken: Tensors, mean: tf.Tensor | None, logits: list[tf.Tensor]
    ) -> tuple[tf.Tensor, tf.Tensor]:
        log_probs, entropies = [], []
        if mean is not None:
            log_probs.append(losses.gaussian_log_prob(taken["sample"], mean, self.log_std))
            entropies.append(losses.gaussian_entropy(self.log_std))
        for index, part in enumerate(logits):
            normalized = tf.nn.log_softmax(part)
            log_probs.append(losses.take(normalized, taken["chosen"][:, index]))
            entropies.append(tf.reduce_mean(losses.categorical_entropy(normalized)))
        return tf.add_n(log_probs), tf.add_n(entropies)
