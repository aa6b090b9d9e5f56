"""The agent: one gradient step on each rollout, whose returns bootstrap where it is cut off."""

from typing import Any

import keras
import tensorflow as tf

import tfrl
from tfrl import layers, seeds
from tfrl_reinforce import ReinforceSettings

Tensors = dict[str, tf.Tensor]


class LogitsHead(layers.Head):
    def __init__(self, actor: layers.Network) -> None:
        super().__init__()
        self.actor = actor

    def call(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> layers.Decision:
        return layers.Decision(scores=self.actor(features))


class Reinforce(tfrl.Agent):
    def __init__(self, spec: Any, settings: ReinforceSettings, builder: Any) -> None:
        super().__init__(spec, settings, builder)
        if spec.members or len(spec.choices) != 1 or len(spec.action_leaves) != 1:
            raise tfrl.InputError("reinforce needs one agent with a Discrete action. Use ppo.")
        self.encoder = layers.Encoder.of(spec, settings, raw=builder.raw_inputs)
        self.actor = builder.network(self.encoder.layout, settings.hidden, spec.choices[0], "tanh")
        self.actor.initialize_orthogonally(builder.rng, last_gain=0.01)
        self.critic = builder.critic(self.encoder.layout, settings.hidden, "tanh")
        self.critic.initialize_orthogonally(builder.rng, last_gain=1)
        self.policy = layers.Policy(spec, self.encoder, LogitsHead(self.actor))

    def start_training(self) -> None:
        self.optimizer = keras.optimizers.Adam()
        self.optimizer.build(self.trainable_variables)

    def model_state(self) -> dict[str, Any]:
        return {"encoder": self.encoder, "actor": self.actor, "critic": self.critic}

    def training_state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer}

    def act(self, timestep: Any, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        chosen = seeds.categorical(self.logits(timestep.inputs), seed)
        return self.policy.codec.decode(None, [chosen]), state, {"chosen": chosen}

    def learn(self, rollout: Any, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        inputs, chosen, returns = flat((rollout.inputs, rollout.extras["chosen"], self.returns(rollout)))
        with tf.GradientTape() as tape:
            error = returns - self.critic(self.encoder(inputs), training=True)[:, 0]
            surprise = tf.nn.sparse_softmax_cross_entropy_with_logits(chosen, self.logits(inputs, training=True))
            loss = tf.reduce_mean(surprise * tf.stop_gradient(error) + 0.5 * tf.square(error))
        self.optimizer.learning_rate = self.settings.learning_rate * (1 - progress)
        self.optimizer.apply(tape.gradient(loss, self.trainable_variables))
        self.encoder.update(rollout.inputs)
        return {"loss": loss}

    def logits(self, inputs: Tensors, training: bool = False) -> tf.Tensor:
        logits, legal = self.actor(self.encoder(inputs), training=training), self.policy.codec.legal(inputs)
        return logits if legal is None else tf.where(legal, logits, -1e30)

    def returns(self, rollout: Any) -> tf.Tensor:
        """[time, envs]. At a time limit, and at the rollout's end, the critic values what would have followed."""
        next_value = tf.reshape(self.critic(self.encoder(flat(rollout.next_inputs))), rollout.reward.shape)
        next_value = tf.where(rollout.terminated, 0.0, next_value)

        def earlier(later: tf.Tensor, step: tuple[tf.Tensor, ...]) -> tf.Tensor:
            reward, last, value = step
            return reward + self.settings.gamma * tf.where(last, value, later)

        return tf.scan(earlier, (rollout.reward, rollout.last, next_value), next_value[-1], reverse=True)


def flat(tensors: Any) -> Any:
    """Joins the axes of time and environments."""
    return tf.nest.map_structure(lambda values: tf.reshape(values, [-1, *values.shape[2:]]), tensors)
