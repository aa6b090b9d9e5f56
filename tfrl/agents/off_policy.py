"""What DQN, DDPG and SAC share: replay, normalisation, warm-up, and the loop of updates."""

from abc import abstractmethod
from collections.abc import Mapping

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.agents.off_policy_settings import OffPolicySettings
from tfrl.agents.privileged import PrivilegedInputs
from tfrl.config.groups import Imitation, Rows
from tfrl.learning.moments import RunningMoments
from tfrl.learning.replay import EncodedBatch, Replay, Transitions
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ActionCodec
from tfrl.policy.encoding import Encoder
from tfrl.specs.env import ALIVE, EnvSpec, TensorInfo
from tfrl.tensors import seeds
from tfrl.tensors.loops import scan
from tfrl.tensors.rollout import COST_WEIGHT, Rollout, Tensors
from tfrl.tensors.variables import State


class OffPolicyAgent(Agent):
    """A team's members learn independently, on an agent axis that no sum crosses, unless they `share_weights`."""

    settings: OffPolicySettings
    stored_extras: Mapping[str, TensorInfo]  # describes the extras that `act` returns

    def __init__(self, spec: EnvSpec, settings: OffPolicySettings, builder: NetworkBuilder) -> None:
        super().__init__(spec, settings, builder)
        self.encoder = Encoder.of(spec, settings, settings.group(Rows).per_row, builder.raw_inputs)
        self.privileged = PrivilegedInputs(spec, settings)
        self.stack_shape = () if settings.share_weights else spec.team_shape  # of the networks' weights
        self.codec = ActionCodec(spec)
        self.reward_moments = RunningMoments(spec.team_shape, pooled=settings.share_weights and bool(spec.members))

    def start_training(self) -> None:
        settings, extras = self.settings, dict(self.stored_extras)
        self.replay = Replay(
            self.spec, extras, settings.buffer_size, settings.num_envs, settings.rollout_steps, bool(settings.limits)
        )
        self.progress = tf.Variable(0.0, trainable=False)  # for the schedules that `act` follows
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)

    @abstractmethod
    def update(self, batch: Transitions, seed: tf.Tensor) -> Tensors:
        """One gradient step. `self.updates` already counts it."""

    @property
    def warming_up(self) -> tf.Tensor:
        return self.replay.steps_added < self.settings.warmup_steps

    @property
    def acts_at_random(self) -> tf.Tensor:
        """A policy that has imitated gathers its first steps itself."""
        return self.warming_up & (not self.settings.group(Imitation).imitate)

    def model_state(self) -> State:
        return {
            "normalizer": self.encoder.moments,
            "image_range": self.encoder.image_range,
            "privileged": self.privileged,
            "reward_scale": self.reward_moments,
        }

    def training_state(self) -> State:
        return {"replay": self.replay, "counters": {"progress": self.progress, "updates": self.updates}}

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        settings = self.settings
        self.progress.assign(progress)
        self.replay.add(rollout)
        self.encoder.update(rollout.inputs)
        self.privileged.update(rollout.inputs)
        self.reward_moments.update(rollout.reward, rollout.inputs.get(ALIVE))
        cost_weight = rollout.extras[COST_WEIGHT][0, 0] if COST_WEIGHT in rollout.extras else 0.0

        def update(_: tuple[()], index: tf.Tensor) -> tuple[tuple[()], Tensors]:
            sample_seed, update_seed = (seeds.fold(seeds.fold(seed, index), use) for use in range(2))
            batch = self.replay.sample(
                settings.batch_size, sample_seed, settings.gamma, settings.n_step, self.scaled, cost_weight
            )
            self.updates.assign_add(1)
            return (), self.update(batch, update_seed)

        count = settings.updates_per_iteration
        _, metrics = scan(update, (), count, stop=tf.where(self.warming_up, 0, count))
        return {name: tf.reduce_mean(values) for name, values in metrics.items()}

    def encoded(self, batch: Transitions, action: tf.Tensor) -> EncodedBatch:
        return EncodedBatch(
            features=self.encoder(batch.inputs),
            action=action,
            reward=batch.reward,
            discount=batch.discount,
            next_features=self.encoder(batch.next_inputs),
            next_legal=self.codec.legal(batch.next_inputs),
            weight=batch.weight,
            privileged=self.privileged(batch.inputs),
            next_privileged=self.privileged(batch.next_inputs),
        )

    def scaled(self, reward: tf.Tensor) -> tf.Tensor:
        """Applied when sampling, so that old and new rewards are always on one scale."""
        moments = self.reward_moments
        if self.settings.center_rewards:
            centred = reward - moments.mean
            return centred * moments.inverse_std if self.settings.normalize_rewards else centred
        return reward * moments.inverse_magnitude() if self.settings.normalize_rewards else reward
