"""DDPG. With twin critics, target noise and a policy delay, it is TD3. Actions here are on the scale of -1 to 1."""

import math

import numpy as np
import tensorflow as tf

from tfrl import losses, seeds
from tfrl.actions import UNBOUNDED, ActionCodec
from tfrl.agents.ddpg.settings import DDPGSettings
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.errors import InputError
from tfrl.networks import StackedMLP, move_towards, weights_of
from tfrl.optimizers import Adam, ramp, scheduled
from tfrl.policy import Decision, Head, Policy
from tfrl.replay import Transitions
from tfrl.rollout import Tensors, TimeStep
from tfrl.specs.env import EnvSpec, TensorInfo

_LAST_LAYER_BOUND = 3e-3  # so that the first actions are central and the first values near zero


class ActorHead(Head):
    def __init__(self, actor: StackedMLP, squash: str) -> None:
        self._actor, self._squash = actor, squash

    def __call__(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        return Decision(continuous=self.squashed(self._actor(features)))

    def squashed(self, output: tf.Tensor) -> tf.Tensor:
        return tf.tanh(output if self._squash == "tanh" else output / 2)  # 2 sigmoid(x) - 1 = tanh(x / 2)

    def member(self, index: int) -> "ActorHead":
        return ActorHead(self._actor.member(index), self._squash)


def ornstein_uhlenbeck(previous: tf.Tensor, theta: float, dt: float, seed: tf.Tensor) -> tf.Tensor:
    """One step of the process with unit sigma."""
    return (1 - theta * dt) * previous + math.sqrt(dt) * seeds.normal(previous.shape, seed)


class DDPG(OffPolicyAgent):
    def __init__(self, spec: EnvSpec, settings: DDPGSettings, rng: np.random.Generator) -> None:
        _check_actions(spec)
        size = ActionCodec(spec).continuous_size
        super().__init__(spec, settings, {"unit": TensorInfo((*spec.team_shape, size), "float32")})
        self.settings = settings
        self.state_size = size if settings.noise == "ou" else 0

        def network(*sizes: int) -> StackedMLP:
            return StackedMLP(spec.team_shape, sizes, settings.activation, rng, _LAST_LAYER_BOUND)

        critic_hidden = settings.hidden if settings.critic_hidden is None else settings.critic_hidden
        self.actor = network(self.encoder.size, *settings.hidden, size)
        self.critics = [network(self.encoder.size + size, *critic_hidden, 1) for _ in range(1 + settings.twin_critics)]
        self.target_actor, *self.target_critics = (model.clone() for model in (self.actor, *self.critics))
        self.actor_optimizer, self.critic_optimizer = Adam(weights_of(self.actor)), Adam(weights_of(*self.critics))
        self.actor_loss = tf.Variable(0.0, trainable=False)  # the latest, since not every update has one
        self.head = ActorHead(self.actor, settings.squash)
        self.policy = Policy(spec, self.encoder, self.head)

    def knowledge(self) -> dict[str, list[tf.Variable]]:
        targets = weights_of(self.target_actor, *self.target_critics)
        networks = {"actor": weights_of(self.actor), "critic": weights_of(*self.critics), "target": targets}
        return networks | super().knowledge()

    def training_state(self) -> dict[str, list[tf.Variable]]:
        optimizers = {
            "actor_optimizer": self.actor_optimizer.variables,
            "critic_optimizer": self.critic_optimizer.variables,
        }
        return optimizers | {"actor_loss": [self.actor_loss]} | super().training_state()

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        settings = self.settings
        best = self.head.squashed(self.actor(self.encoder(timestep.inputs)))
        uniform = seeds.uniform(best.shape, seeds.fold(seed, 0), -1.0, 1.0)
        if settings.noise == "ou":
            noise = state = ornstein_uhlenbeck(state, settings.ou_theta, settings.ou_dt, seeds.fold(seed, 1))
        else:
            noise = uniform if settings.noise == "uniform" else seeds.normal(best.shape, seeds.fold(seed, 1))
        scale = ramp(settings.noise_scale, settings.final_noise_scale, settings.exploration_fraction, self.progress)
        unit = tf.where(self.warming_up, uniform, tf.clip_by_value(best + scale * noise, -1, 1))
        return self.codec.decode(unit, []), state, {"unit": unit}

    def update(self, batch: Transitions, seed: tf.Tensor) -> Tensors:
        settings = self.settings
        decay = scheduled(1.0, settings.learning_rate_schedule, self.progress)
        features = self.encoder(batch.inputs)
        next_value = self.target_value(self.encoder(batch.next_inputs), seed)
        with tf.GradientTape() as tape:
            values = [value_of(critic, features, batch.extras["unit"]) for critic in self.critics]
            errors = [losses.td_error(value, batch.reward, batch.discount, next_value) for value in values]
            loss = losses.batch_mean(tf.add_n([tf.square(error) for error in errors]), batch.weight)
        rate = settings.learning_rate if settings.critic_learning_rate is None else settings.critic_learning_rate
        self.critic_optimizer.apply(tape.gradient(loss, self.critic_optimizer.weights), rate * decay)

        def improve() -> None:
            self._update_actor(features, batch.weight, settings.learning_rate * decay)

        if settings.policy_delay == 1:
            improve()
        else:
            tf.cond(self.updates % settings.policy_delay == 0, improve, lambda: None)
        return {
            "q_loss": tf.reduce_mean(loss),
            "actor_loss": self.actor_loss.read_value(),
            "q_value": tf.reduce_mean(values[0]),
        }

    def target_value(self, features: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        settings = self.settings
        action = self.head.squashed(self.target_actor(features))
        if settings.target_noise:
            noise = settings.target_noise * seeds.normal(action.shape, seed)
            action += tf.clip_by_value(noise, -settings.target_noise_clip, settings.target_noise_clip)
            action = tf.clip_by_value(action, -1, 1)
        return tf.reduce_min([value_of(critic, features, action) for critic in self.target_critics], 0)

    def _update_actor(self, features: tf.Tensor, weight: tf.Tensor, rate: tf.Tensor) -> None:
        """Moves the actor up the first critic, and every target after its network."""
        with tf.GradientTape() as tape:
            output = self.actor(features)
            cost = -value_of(self.critics[0], features, self.head.squashed(output))
            if self.settings.saturation_penalty:  # deep in the tanh's flat part, no gradient could bring it back
                cost += self.settings.saturation_penalty * tf.reduce_mean(tf.square(output), -1)
            loss = losses.batch_mean(cost, weight)
        self.actor_optimizer.apply(tape.gradient(loss, self.actor_optimizer.weights), rate)
        self.actor_loss.assign(tf.reduce_mean(loss))
        for target, model in zip((self.target_actor, *self.target_critics), (self.actor, *self.critics), strict=True):
            move_towards(target, model, self.settings.tau)


def value_of(critic: StackedMLP, features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(critic(features, action), -1)


def _check_actions(spec: EnvSpec) -> None:
    for name, leaf in spec.action_leaves.items():
        if leaf.discrete:
            raise InputError(f"ddpg and td3 need Box actions, but {name} is discrete. Use dqn or ppo.")
        for side, bound in (("lower", leaf.low), ("upper", leaf.high)):
            if (endless := np.abs(bound) >= UNBOUNDED).any():
                raise InputError(
                    f"ddpg and td3 need bounded actions, but the {side} bound of {name} is {bound[endless][0]}. "
                    "Give the Box finite bounds, or use ppo."
                )
