"""DDPG. With twin critics, target noise and a policy delay, it is TD3. Actions here are on the scale of -1 to 1."""

import math

import numpy as np
import tensorflow as tf

from tfrl.agents.ddpg.learner import ActorCritic, squashed
from tfrl.agents.ddpg.settings import DDPGSettings
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.learning.optimizers import ramp
from tfrl.learning.replay import Transitions
from tfrl.networks.mlp import StackedMLP
from tfrl.policy.actions import UNBOUNDED, ActionCodec
from tfrl.policy.model import Decision, Head, Policy
from tfrl.specs.env import EnvSpec, TensorInfo
from tfrl.support.errors import InputError
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors, TimeStep


class ActorHead(Head):
    def __init__(self, actor: StackedMLP, squash: str) -> None:
        self._actor, self._squash = actor, squash

    def __call__(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        return Decision(continuous=squashed(self._actor(features), self._squash))

    def member(self, index: int) -> "ActorHead":
        return ActorHead(self._actor.member(index), self._squash)


def ornstein_uhlenbeck(previous: tf.Tensor, theta: float, dt: float, seed: tf.Tensor) -> tf.Tensor:
    """One step of the process with unit sigma."""
    return (1 - theta * dt) * previous + math.sqrt(dt) * seeds.normal(previous.shape, seed)


class DDPG(OffPolicyAgent):
    def __init__(self, spec: EnvSpec, settings: DDPGSettings, rng: np.random.Generator) -> None:
        check_actions(spec, "ddpg and td3")
        size = ActionCodec(spec).continuous_size
        super().__init__(spec, settings, {"unit": TensorInfo((*spec.team_shape, size), "float32")})
        self.settings = settings
        self.state_size = size if settings.noise == "ou" else 0
        self.learner = ActorCritic(spec.team_shape, self.encoder, size, settings, rng)
        self.policy = Policy(spec, self.encoder, ActorHead(self.learner.actor, settings.squash))

    def model_state(self) -> dict[str, list[tf.Variable]]:
        return self.learner.model_state() | super().model_state()

    def training_state(self) -> dict[str, list[tf.Variable]]:
        return self.learner.training_state() | super().training_state()

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        settings = self.settings
        best = squashed(self.learner.actor(self.encoder(timestep.inputs)), settings.squash)
        uniform = seeds.uniform(best.shape, seeds.fold(seed, 0), -1.0, 1.0)
        if settings.noise == "ou":
            noise = state = ornstein_uhlenbeck(state, settings.ou_theta, settings.ou_dt, seeds.fold(seed, 1))
        else:
            noise = uniform if settings.noise == "uniform" else seeds.normal(best.shape, seeds.fold(seed, 1))
        scale = ramp(settings.noise_scale, settings.final_noise_scale, settings.exploration_fraction, self.progress)
        unit = tf.where(self.warming_up, uniform, tf.clip_by_value(best + scale * noise, -1, 1))
        return self.codec.decode(unit, []), state, {"unit": unit}

    def update(self, batch: Transitions, seed: tf.Tensor) -> Tensors:
        return self.learner.update(self.encoded(batch, batch.extras["unit"]), self.updates, self.progress, seed)


def check_actions(spec: EnvSpec, algo: str) -> None:
    for name, leaf in spec.action_leaves.items():
        if leaf.discrete:
            other = "qmix" if spec.members else "ppo"
            raise InputError(f"Actions for {algo} must be a Box, but {name} is discrete. Use dqn or {other}.")
        for side, bound in (("lower", leaf.low), ("upper", leaf.high)):
            if (endless := np.abs(bound) >= UNBOUNDED).any():
                raise InputError(
                    f"Actions for {algo} must be bounded, but the {side} bound of {name} is {bound[endless][0]}. "
                    "Give the Box finite bounds, or use ppo."
                )
