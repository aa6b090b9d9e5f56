"""DDPG. With twin critics, target noise and a policy delay, it is TD3. Actions here are on the scale of -1 to 1."""

import numpy as np
import tensorflow as tf

from tfrl.agents.base import misfit
from tfrl.agents.ddpg.learner import ActorCritic, make_actor, squashed
from tfrl.agents.ddpg.settings import DDPGSettings
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.learning.distributions import ornstein_uhlenbeck
from tfrl.learning.replay import Transitions
from tfrl.learning.schedules import ramp
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.dense import Network
from tfrl.policy.actions import UNBOUNDED
from tfrl.policy.model import Decision, Head, Policy
from tfrl.specs.env import EnvSpec, TensorInfo
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors, TimeStep
from tfrl.tensors.variables import State


class ActorHead(Head):
    def __init__(self, actor: Network, squash: str) -> None:
        super().__init__()
        self.actor, self._squash = actor, squash

    def call(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        return Decision(continuous=squashed(self.actor(features), self._squash))

    def member(self, index: int) -> "ActorHead":
        return ActorHead(self.actor.member(index), self._squash)


class DDPG(OffPolicyAgent):
    settings: DDPGSettings

    def __init__(self, spec: EnvSpec, settings: DDPGSettings, builder: NetworkBuilder) -> None:
        check_actions(spec, "ddpg and td3")
        super().__init__(spec, settings, builder)
        size = self.codec.continuous_size
        self.stored_extras = {"unit": TensorInfo((*spec.team_shape, size), "float32")}
        self.state_size = size if settings.noise == "ou" else 0
        actor = make_actor(builder, self.encoder.layout, size, settings, self.stack_shape)
        self.learner = ActorCritic(actor, builder, self.encoder.layout, settings, self.privileged.layout)
        self.policy = Policy(spec, self.encoder, ActorHead(actor, settings.squash))

    def start_training(self) -> None:
        super().start_training()
        self.learner.start_training()

    def model_state(self) -> State:
        return self.learner.model_state() | super().model_state()

    def training_state(self) -> State:
        return self.learner.training_state() | super().training_state()

    def keep_imitated(self) -> None:
        super().keep_imitated()
        self.learner.keep_imitated()

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        settings = self.settings
        best = squashed(self.learner.actor(self.encoder(timestep.inputs)), settings.squash)
        uniform = seeds.uniform(best.shape, seeds.fold(seed, 0), -1.0, 1.0)
        if settings.noise == "ou":
            noise = state = ornstein_uhlenbeck(state, settings.ou_theta, settings.ou_dt, seeds.fold(seed, 1))
        else:
            noise = uniform if settings.noise == "uniform" else seeds.normal(best.shape, seeds.fold(seed, 1))
        scale = ramp(settings.noise_scale, settings.final_noise_scale, settings.exploration_fraction, self.progress)
        unit = tf.where(self.acts_at_random, uniform, tf.clip_by_value(best + scale * noise, -1, 1))
        return self.codec.decode(unit, []), state, {"unit": unit}

    def update(self, batch: Transitions, seed: tf.Tensor) -> Tensors:
        return self.learner.update(self.encoded(batch, batch.extras["unit"]), self.updates, self.progress, seed)


def check_actions(spec: EnvSpec, algo: str) -> None:
    for name, leaf in spec.action_leaves.items():
        if leaf.discrete:
            raise misfit(f"Actions for {algo} must be a Box, but {name} is discrete.", spec)
        for side, bound in (("lower", leaf.low), ("upper", leaf.high)):
            if (endless := np.abs(bound) >= UNBOUNDED).any():
                fault = f"the {side} bound of {name} is {bound[endless][0]}"
                raise misfit(f"Actions for {algo} must be bounded, but {fault}. Finite bounds would do.", spec)
