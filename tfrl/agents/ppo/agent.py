"""PPO with separate actor and critic. Continuous actions are Gaussian and discrete ones categorical."""

import keras
import numpy as np
import tensorflow as tf

from tfrl import losses, seeds
from tfrl.actions import ActionCodec, mask_scores
from tfrl.agents.base import Agent
from tfrl.agents.ppo.settings import PPOSettings
from tfrl.encoding import Encoder, RewardScaler
from tfrl.errors import InputError
from tfrl.loops import scan
from tfrl.networks import mlp, weights_of
from tfrl.optimizers import Adam, scheduled
from tfrl.policy import Decision, Head, Policy
from tfrl.rollout import Rollout, Tensors, TimeStep
from tfrl.specs.env import EnvSpec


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


class PPO(Agent):
    def __init__(self, spec: EnvSpec, settings: PPOSettings, rng: np.random.Generator) -> None:
        if spec.members:
            raise InputError("ppo trains a single agent, but this environment has a team. Use ddpg, td3 or dqn.")
        self.settings = settings
        self.encoder = Encoder(spec, settings.normalize_observations, settings.convolutions)
        self.codec = ActionCodec(spec)
        outputs = self.codec.continuous_size + self.codec.score_size
        sizes, vision = (self.encoder.size, *settings.hidden), self.encoder.vision
        self.actor = mlp([*sizes, outputs], settings.activation, rng, vision, output_gain=0.01)
        self.critic = mlp([*sizes, 1], settings.activation, rng, vision)
        self.log_std = tf.Variable(tf.fill([self.codec.continuous_size], settings.initial_log_std))
        spread = [self.log_std] if self.codec.continuous_size else []
        self.actor_optimizer = Adam(weights_of(self.actor) + spread, settings.max_grad_norm)
        self.critic_optimizer = Adam(weights_of(self.critic), settings.max_grad_norm)
        self.reward_scaler = RewardScaler(settings.num_envs, settings.gamma)
        self.policy = Policy(spec, self.encoder, _ActorHead(self.actor, self.codec))

    def knowledge(self) -> dict[str, list[tf.Variable]]:
        return {
            "actor": self.actor_optimizer.weights,
            "critic": self.critic_optimizer.weights,
            "normalizer": self.encoder.variables,
            "reward_scale": self.reward_scaler.moments.variables,
        }

    def training_state(self) -> dict[str, list[tf.Variable]]:
        return {
            "actor_optimizer": self.actor_optimizer.variables,
            "critic_optimizer": self.critic_optimizer.variables,
            "running_return": [self.reward_scaler.running_return],
        }

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        mean, logits = self._distribution(self.encoder(timestep.inputs), self.codec.legal(timestep.inputs))
        chosen = [seeds.categorical(part, seeds.fold(seed, index + 1)) for index, part in enumerate(logits)]
        extras = {"chosen": tf.stack(chosen, -1)} if chosen else {}
        if mean is not None:  # stored unclipped, so that its probability is the Gaussian's
            extras["sample"] = mean + tf.exp(self.log_std) * seeds.normal(mean.shape, seeds.fold(seed, 0))
        return self.codec.decode(extras.get("sample"), chosen), state, extras

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        samples = self._samples(rollout)
        count, size = samples["features"].shape[0], self.settings.minibatch_size
        order = seeds.permutations(self.settings.epochs, count, seed)[:, : count // size * size]
        minibatches = tf.reshape(order, [-1, size])

        def update(_: tuple[()], index: tf.Tensor) -> tuple[tuple[()], Tensors]:
            rows = minibatches[index]
            return (), self._update({name: tf.gather(values, rows) for name, values in samples.items()}, progress)

        _, metrics = scan(update, (), minibatches.shape[0])
        # Last, so that the whole update sees the features that the actions were drawn on.
        self.encoder.update(rollout.inputs)
        return {name: tf.reduce_mean(values) for name, values in metrics.items()}

    def _samples(self, rollout: Rollout) -> Tensors:
        """The rollout as one flat batch, with what the networks made of it before the update."""
        settings = self.settings

        def flat(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(values, [-1, *values.shape[2:]])

        features = flat(self.encoder(rollout.inputs))
        value = tf.reshape(self.critic(features), rollout.reward.shape)
        next_value = tf.reshape(self.critic(flat(self.encoder(rollout.next_inputs))), rollout.reward.shape)
        reward = self.reward_scaler(rollout.reward, rollout.first) if settings.normalize_rewards else rollout.reward

        def advantage_with(lambda_: float) -> tf.Tensor:
            return losses.generalized_advantage(
                reward, value, next_value, rollout.terminated, rollout.last, settings.gamma, lambda_
            )

        advantage = advantage_with(settings.gae_lambda if settings.gae else 1.0)
        target = value + (advantage if settings.critic_target == "advantage" else advantage_with(1.0))
        samples = rollout.extras | {"value": value, "advantage": advantage, "target": target}
        if (legal := self.codec.legal(rollout.inputs)) is not None:
            samples["legal"] = legal
        samples = {name: flat(values) for name, values in samples.items()} | {"features": features}
        return samples | {"log_prob": self._log_prob_and_entropy(samples)[0]}

    def _update(self, batch: Tensors, progress: tf.Tensor) -> Tensors:
        settings = self.settings
        clip = scheduled(settings.clip, settings.clip_schedule, progress)
        advantage = losses.standardize(batch["advantage"])
        with tf.GradientTape() as tape:
            log_prob, entropy = self._log_prob_and_entropy(batch)
            log_ratio = log_prob - batch["log_prob"]
            policy_loss = losses.clipped_surrogate(log_ratio, advantage, clip)
            value = tf.squeeze(self.critic(batch["features"]), -1)
            value_loss = losses.clipped_value_loss(value, batch["value"], batch["target"], settings.value_clip)
            loss = policy_loss + value_loss  # the two share no weight
            if settings.entropy_weight:
                loss -= settings.entropy_weight * entropy
        gradients = tape.gradient(loss, (self.actor_optimizer.weights, self.critic_optimizer.weights))

        decay = scheduled(1.0, settings.learning_rate_schedule, progress)
        epsilon = scheduled(settings.adam_epsilon, settings.adam_epsilon_schedule, progress)
        critic_rate = settings.learning_rate if settings.critic_learning_rate is None else settings.critic_learning_rate
        self.actor_optimizer.apply(gradients[0], settings.learning_rate * decay, epsilon)
        self.critic_optimizer.apply(gradients[1], critic_rate * decay, epsilon)
        divergence = 0.5 * tf.reduce_mean(tf.square(log_ratio))
        return {"pg_loss": policy_loss, "vl_loss": value_loss, "entropy": entropy, "approx_kl": divergence}

    def _distribution(self, features: tf.Tensor, legal: tf.Tensor | None) -> tuple[tf.Tensor | None, list[tf.Tensor]]:
        """The Gaussian's mean, and the masked logits of each discrete decision."""
        mean, scores, _ = self.policy.head(features, legal, None)
        return mean, [] if scores is None else self.codec.split(mask_scores(scores, legal))

    def _log_prob_and_entropy(self, batch: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
        mean, logits = self._distribution(batch["features"], batch.get("legal"))
        log_probs, entropies = [], []
        if mean is not None:
            log_probs.append(losses.gaussian_log_prob(batch["sample"], mean, self.log_std))
            entropies.append(losses.gaussian_entropy(self.log_std))
        for index, part in enumerate(logits):
            normalized = tf.nn.log_softmax(part)
            log_probs.append(losses.take(normalized, batch["chosen"][:, index]))
            entropies.append(tf.reduce_mean(losses.categorical_entropy(normalized)))
        return tf.add_n(log_probs), tf.add_n(entropies)
