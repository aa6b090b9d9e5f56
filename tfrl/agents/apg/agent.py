"""Analytic policy gradients on short windows, with a critic for what lies beyond them (as SHAC, Xu et al. 2022).

`training/differentiating.py` works out how each action moves the return. The actor follows that.
"""

import tensorflow as tf

from tfrl.agents.apg.settings import APGSettings
from tfrl.agents.base import misfit, team_refusal
from tfrl.agents.ddpg.agent import ActorHead, check_actions
from tfrl.agents.differentiating import ACTION_GRADIENT, UNIT_ACTION, DifferentiatingAgent
from tfrl.agents.privileged import PrivilegedInputs
from tfrl.config.groups import Imitation
from tfrl.learning import losses
from tfrl.learning.anchor import Anchor
from tfrl.learning.moments import RunningMoments
from tfrl.learning.optimizers import Adam
from tfrl.learning.schedules import scheduled
from tfrl.networks.base import regularization
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ActionCodec
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Policy
from tfrl.specs.env import EnvSpec
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled_ahead
from tfrl.tensors.loops import join_leading, scan
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State

_LARGEST_GRADIENT = 10.0  # of one step, in mean sizes of its window's
_SATURATED, _SATURATION_WEIGHT = 2.5, 0.01  # beyond this output, tanh passes on hardly any gradient


def tamed(gradient: tf.Tensor) -> tf.Tensor:
    """To a mean size of about 1, so that no unit matters, and no one unstable episode steers an update. [B, n]."""
    size = tf.norm(gradient, axis=-1, keepdims=True)
    usual = tf.reduce_mean(size)
    return tf.math.divide_no_nan(gradient, tf.maximum(usual, size / _LARGEST_GRADIENT))


class APG(DifferentiatingAgent):
    settings: APGSettings

    def __init__(self, spec: EnvSpec, settings: APGSettings, builder: NetworkBuilder) -> None:
        if spec.members:
            raise team_refusal("apg", spec)
        check_actions(spec, "apg")
        if not spec.has_actuators:
            raise misfit("Actions for apg must be floats, since whole numbers have no gradient.", spec)
        super().__init__(spec, settings, builder)
        self.gamma, self.trace_decay = settings.gamma, settings.trace_decay if settings.critic else 1.0
        self.encoder, self.codec = Encoder.of(spec, settings, raw=builder.raw_inputs), ActionCodec(spec)
        self.privileged = PrivilegedInputs(spec, settings)
        layout, hidden, activation = self.encoder.layout, settings.hidden, settings.activation

        self.actor = builder.network(layout, hidden, self.codec.continuous_size, activation, name="actor")
        self.actor.initialize_uniformly(builder.rng, last_bound=0.01)
        self.policy = Policy(spec, self.encoder, ActorHead(self.actor, "tanh"))
        self.critic = self.returns = None
        if settings.critic:
            self.critic = builder.critic(layout, hidden, activation, privileged=self.privileged.layout)
            self.critic.initialize_uniformly(builder.rng, last_bound=0.01)
            self.returns = RunningMoments(())

    def start_training(self) -> None:
        self.actor_optimizer = Adam(self.actor, max_grad_norm=1.0)
        self.critic_optimizer = self.critic and Adam(self.critic, max_grad_norm=1.0)
        self.anchor = Anchor(self.actor, self.settings.group(Imitation), tf.tanh)
        self.progress = tf.Variable(0.0, trainable=False)

    def model_state(self) -> State:
        scales = {"normalizer": self.encoder.moments, "image_range": self.encoder.image_range, "returns": self.returns}
        return {"actor": self.actor, "critic": self.critic, "privileged": self.privileged} | scales

    def training_state(self) -> State:
        optimizers = {"actor_optimizer": self.actor_optimizer, "critic_optimizer": self.critic_optimizer}
        return optimizers | {"anchor": self.anchor, "progress": self.progress}

    def keep_imitated(self) -> None:
        super().keep_imitated()
        self.anchor.capture_reference()

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        unit = tf.tanh(self.actor(self.encoder(timestep.inputs)))
        noise = self.settings.noise_scale * (1 - getattr(self, "progress", 0.0)) * seeds.normal(unit.shape, seed)
        unit = tf.clip_by_value(unit + noise, -1, 1)
        return self.codec.decode(unit, []), state, {UNIT_ACTION: unit}

    def value(self, inputs: Tensors) -> tf.Tensor:
        features = self._critic_features(inputs)
        if not (self.critic and self.returns):
            return tf.zeros(features.shape[:1])
        return self.returns.mean + self.critic(features)[:, 0] / self.returns.inverse_std

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        return compiled_ahead(self._learn)(rollout, progress)

    def _learn(self, rollout: Rollout, progress: tf.Tensor) -> Tensors:
        rate = scheduled(self.settings.learning_rate, self.settings.learning_rate_schedule, progress)
        metrics = self._update_actor(join_leading(rollout), rate, progress)
        metrics |= self._update_critic(rollout, rate) if self.critic else {}
        self.encoder.update(rollout.inputs)
        self.privileged.update(rollout.inputs)
        self.progress.assign(progress)
        return metrics

    def _update_actor(self, steps: Rollout, rate: tf.Tensor, progress: tf.Tensor) -> Tensors:
        features, gradient = self.encoder(steps.inputs), steps.extras[ACTION_GRADIENT]
        with tf.GradientTape() as tape:
            output = self.actor(features, training=True)
            gain = tamed(gradient) * tf.tanh(output)
            saturation = _SATURATION_WEIGHT * tf.square(tf.nn.relu(tf.abs(output) - _SATURATED))
            loss = tf.reduce_sum(tf.reduce_mean(saturation - gain, 0))
            loss += regularization(self.actor) + self.anchor.loss(features, output, progress)
        self.actor_optimizer.step(self.actor_optimizer.gradients(tape, loss), rate)
        return {"action_gradient": tf.reduce_mean(tf.abs(gradient))}

    def _update_critic(self, rollout: Rollout, rate: tf.Tensor) -> Tensors:
        critic, optimizer, returns, updates = (
            self.critic,
            self.critic_optimizer,
            self.returns,
            self.settings.critic_updates,
        )
        assert critic and optimizer and returns
        reward, terminated, last = rollout.reward, rollout.terminated, rollout.last
        next_value = tf.reshape(self.value(join_leading(rollout.next_inputs)), reward.shape)
        is_cut = tf.concat([last[:-1], tf.ones_like(last[:1])], 0)
        target = losses.lambda_return(reward, next_value, terminated, is_cut, self.gamma, self.trace_decay)
        returns.update(target)
        features = self._critic_features(join_leading(rollout.inputs))
        size = features.shape[0] // updates

        def dealt(rows: tf.Tensor) -> tf.Tensor:
            """In turn, like cards, so that each minibatch has steps from the whole window."""
            return tf.reshape(rows[: size * updates], [size, updates, *rows.shape[1:]])

        minibatches = dealt(features), dealt(returns(join_leading(target)))

        def update(_: tuple[()], index: tf.Tensor) -> tuple[tuple[()], tf.Tensor]:
            features, target = (tf.gather(part, index, axis=1) for part in minibatches)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(critic(features, training=True)[:, 0] - target))
                total = loss + regularization(critic)
            optimizer.step(optimizer.gradients(tape, total), rate)
            return (), loss

        return {"vl_loss": tf.reduce_mean(scan(update, (), updates)[1])}

    def _critic_features(self, inputs: Tensors) -> tf.Tensor:
        features, privileged = self.encoder(inputs), self.privileged(inputs)
        return features if privileged is None else tf.concat([features, privileged], -1)
