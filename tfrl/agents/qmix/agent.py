"""QMIX and VDN: every agent acts on its own values, and the team learns from their mixture."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent, misfit
from tfrl.agents.qmix.episodes import EpisodeReplay, Episodes
from tfrl.agents.qmix.networks import MIXERS, AgentNetwork
from tfrl.agents.qmix.settings import QMIXSettings
from tfrl.config.groups import Networks
from tfrl.learning import losses
from tfrl.learning.moments import RunningMoments
from tfrl.learning.optimizers import Adam, RMSprop
from tfrl.learning.schedules import ramp, scheduled
from tfrl.networks.base import move_towards, regularization
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ActionCodec, epsilon_greedy, mask_scores
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Decision, Head, Policy
from tfrl.specs.env import ALIVE, GLOBAL_STATE, EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors import seeds
from tfrl.tensors.loops import scan
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State

_METRICS = ("loss", "td_error", "q_total")


class TeamHead(Head):
    """`members` are the agents that it acts for, among all `agents` of the team."""

    largest_state = 1.0

    def __init__(self, network: AgentNetwork, agents: int, members: Sequence[int]) -> None:
        super().__init__()
        self.network, self.identity = network, np.eye(agents, dtype=np.float32)[list(members)]
        widths = zip(("previous_action", "hidden"), network.state_widths, strict=True)
        self.state_layout = {name: width for name, width in widths if width}

    def call(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        values, hidden = self.network(features, self.identity, state)
        chosen = tf.argmax(mask_scores(values, legal), -1)
        return Decision(scores=values, next_state=self.network.next_state(chosen, hidden))

    def member(self, index: int) -> "TeamHead":
        return self.with_arguments(members=[index])


class QMIX(Agent):
    settings: QMIXSettings

    def __init__(self, spec: EnvSpec, settings: QMIXSettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        if not spec.members:
            raise misfit("qmix and vdn train a team, which is a PettingZoo environment.", spec)
        if len(spec.choices) != 1 or len(spec.action_leaves) != 1:
            raise misfit("qmix and vdn need a Discrete action space for every agent.", spec)
        if settings.freeze_agent and settings.mixer == "sum":
            raise InputError("VDN's mixer has no weights, so freeze_agent leaves nothing to train. Leave it out.")
        self.encoder = Encoder.of(spec, settings, raw=builder.raw_inputs)
        self.codec = ActionCodec(spec)
        self.state_moments, self.reward_moments = RunningMoments((spec.global_state_size,)), RunningMoments(())
        self.has_seen_ending = tf.Variable(False, trainable=False)
        agents, layout = len(spec.members), self.encoder.layout
        self.network, self.target_network = (
            AgentNetwork.create(builder, layout, agents, self.codec.score_size, settings) for _ in range(2)
        )
        state_size = spec.global_state_size or agents * layout.size
        self.mixer, self.target_mixer = (
            MIXERS[settings.mixer](agents, state_size, settings, builder.rng) for _ in range(2)
        )
        self._copy_to_targets(1.0)
        self.policy = Policy(spec, self.encoder, TeamHead(self.network, agents, list(range(agents))))
        self.state_size = sum(self.network.state_widths)

    def start_training(self) -> None:
        settings = self.settings
        self.replay = EpisodeReplay(self.spec, self.state_size, settings)
        trained = {"network": None if settings.freeze_agent else self.network, "mixer": self.mixer}
        if settings.optimizer == "adam":
            self.optimizer: Adam | RMSprop = Adam(trained, settings.max_grad_norm)
        else:
            self.optimizer = RMSprop(trained, settings.max_grad_norm, settings.rmsprop_epsilon)
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._latest = tf.Variable(tf.zeros([len(_METRICS)]), trainable=False)  # some iterations make no update

    def model_state(self) -> State:
        return {
            "network": self.network,
            "mixer": self.mixer,
            "targets": {"network": self.target_network, "mixer": self.target_mixer},
            "normalizer": {"observations": self.encoder.moments, "global_state": self.state_moments},
            "image_range": self.encoder.image_range,
            "reward_scale": {"moments": self.reward_moments, "has_seen_ending": self.has_seen_ending},
        }

    def training_state(self) -> State:
        counters = {"updates": self.updates, "latest_metrics": self._latest}
        return {"optimizer": self.optimizer, "replay": self.replay, "counters": counters}

    @property
    def epsilon(self) -> tf.Tensor:
        settings, steps = self.settings, tf.cast(self.replay.steps.added, tf.float32)
        return ramp(settings.epsilon, settings.final_epsilon, settings.epsilon_steps, steps)

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        values, hidden = self.network(self.encoder(timestep.inputs), self.policy.head.identity, state)
        chosen = epsilon_greedy(values, self.codec.legal(timestep.inputs), self.epsilon, seed)
        following = self.network.next_state(chosen, hidden) if self.state_size else state
        if ALIVE in timestep.inputs:
            following = tf.where(timestep.inputs[ALIVE][..., None] > 0, following, state)
        return self.codec.decode(None, [chosen]), following, {"chosen": chosen, "state": state}

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        settings = self.settings
        self._record(rollout)
        earned = tf.cast(self.replay.episodes.added - settings.batch_size + 1, tf.float64)
        due = tf.cast(tf.maximum(earned, 0) * settings.updates_per_episode, tf.int64) - self.updates
        most = math.ceil(settings.updates_per_episode * settings.iteration_steps)

        def update(total: tf.Tensor, index: tf.Tensor) -> tuple[tf.Tensor, tuple[()]]:
            batch = self.replay.sample(settings.batch_size, seeds.fold(seed, index))
            return total + self.update(batch, progress), ()

        count = tf.cast(tf.minimum(due, most), tf.int32)
        total, _ = scan(update, tf.zeros_like(self._latest), most, stop=count)
        latest = self._latest.assign(tf.where(count > 0, total / tf.cast(count, tf.float32), self._latest))
        return dict(zip(_METRICS, tf.unstack(latest), strict=True)) | {"epsilon": self.epsilon}

    def update(self, batch: Episodes, progress: tf.Tensor) -> tf.Tensor:
        """One gradient step. Returns the `_METRICS`."""
        settings = self.settings
        with tf.GradientTape() as tape:
            metrics = self.td_loss(batch)
            loss = metrics[0] + regularization(self.network)
        rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, progress)
        self.optimizer.step(self.optimizer.gradients(tape, loss), rate)
        self._copy_to_targets(tf.cast(self.updates.assign_add(1) % settings.target_period == 0, tf.float32))
        return metrics

    def td_loss(self, batch: Episodes) -> tf.Tensor:
        """The mean squared TD error over the real steps, and after it the mean absolute one and the mean Q_tot."""
        settings, present = self.settings, batch.inputs[ALIVE]
        features, legal = self.encoder(batch.inputs), self.codec.legal(batch.inputs)
        state = self.global_state(batch.inputs, features)
        values = self.network.unroll(features, batch.chosen, present, batch.state, not settings.freeze_agent)
        later = tf.stop_gradient(self.target_network.unroll(features, batch.chosen, present, batch.state))
        best = losses.double_q_value(mask_scores(values if settings.double_q else later, legal), later)
        next_total = tf.stop_gradient(self.target_mixer((best * present)[1:], state[1:]))
        total = self.mixer(losses.take(values[:-1], batch.chosen) * present[:-1], state[:-1])

        time = tf.range(1, total.shape[0] + 1, dtype=tf.int64)[:, None]
        real, last = time <= batch.length, time >= batch.length
        reward, terminal = self.scaled(batch.reward), last & batch.terminal
        target = losses.lambda_return(reward, next_total, terminal, last, settings.gamma, settings.td_lambda)
        error = tf.where(real, target - total, 0.0)
        sums = [tf.reduce_sum(part) for part in (tf.square(error), tf.abs(error), tf.where(real, total, 0.0))]
        return tf.stack(sums) / tf.maximum(tf.reduce_sum(tf.cast(real, tf.float32)), 1)

    def global_state(self, inputs: Tensors, features: tf.Tensor) -> tf.Tensor:
        """The environment's own, or else the agents' observations, joined."""
        if GLOBAL_STATE not in inputs:
            features = self.encoder.layout.without_raw(features)
            return tf.reshape(features * inputs[ALIVE][..., None], [*features.shape[:-2], -1])
        state, moments = inputs[GLOBAL_STATE], self.state_moments
        return moments(state) if self.settings.group(Networks).normalize_observations else state

    def scaled(self, reward: tf.Tensor) -> tf.Tensor:
        """Subtracting a constant changes no best policy as long as only time limits end episodes."""
        moments, centers = self.reward_moments, ~self.has_seen_ending & self.settings.center_rewards
        scale = tf.where(centers, moments.inverse_std, moments.inverse_magnitude())
        return (reward - tf.where(centers, moments.mean, 0.0)) * (scale if self.settings.normalize_rewards else 1.0)

    def _record(self, rollout: Rollout) -> None:
        reward = tf.reduce_sum(rollout.reward, -1)
        if self.settings.team_reward == "mean":
            reward /= tf.maximum(tf.reduce_sum(rollout.inputs[ALIVE], -1), 1)
        self.replay.add(rollout, reward)
        self.encoder.update(rollout.inputs)
        if GLOBAL_STATE in rollout.inputs:
            self.state_moments.update(rollout.inputs[GLOBAL_STATE])
        self.reward_moments.update(reward)
        ended = tf.reduce_any(rollout.last & tf.reduce_all(rollout.terminated, -1))
        self.has_seen_ending.assign(self.has_seen_ending | ended)

    def _copy_to_targets(self, rate: tf.Tensor | float) -> None:
        move_towards(self.target_network, self.network, rate)
        move_towards(self.target_mixer, self.mixer, rate)
