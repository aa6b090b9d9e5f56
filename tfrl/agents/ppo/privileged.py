"""What PPO's critic reads and its policy does not: the `critic_only` entries, and a team's state."""

import numpy as np
import tensorflow as tf

from tfrl.agents.ppo.settings import PPOSettings
from tfrl.learning.moments import RunningMoments
from tfrl.networks.features import FeatureLayout
from tfrl.policy.encoding import Encoder
from tfrl.specs.env import ALIVE, GLOBAL_STATE, EnvSpec
from tfrl.tensors.rollout import Tensors
from tfrl.tensors.variables import State

AGENT = "agent_identity"  # a team critic's input: any one-hot code of the agent it values, then 1 if that is present


class PrivilegedInputs:
    """Encodes those, with statistics of their own. Their frames are never stacked."""

    def __init__(self, spec: EnvSpec, settings: PPOSettings) -> None:
        self._agents, self._has_state = len(spec.members), spec.global_state_size > 0 and settings.central_critic
        self._identity = np.eye(self._agents, self._agents * settings.agent_identity, dtype=np.float32)
        self._encoder = self._state_moments = None
        self.layout = FeatureLayout({})
        if spec.critic_only:
            self._encoder = Encoder.of(spec.critic_only, settings)
            self.layout = self._encoder.layout
        if self._has_state:
            self._state_moments = RunningMoments((spec.global_state_size,)) if settings.normalize_observations else None
            self.layout = self.layout.followed_by(FeatureLayout({GLOBAL_STATE: (spec.global_state_size,)}))
        if self._agents:
            self.layout = self.layout.followed_by(FeatureLayout({AGENT: (self._identity.shape[1] + 1,)}))

    def named_variables(self) -> State:
        return {"entries": self._encoder, GLOBAL_STATE: self._state_moments}

    def appended_to(self, features: tf.Tensor, inputs: Tensors) -> tf.Tensor:
        """The critic's features, [batch, (agents,) n], from the policy's."""
        parts = [features, *([self._encoder(inputs)] if self._encoder else [])]
        if self._has_state:
            state = self._state_moments(inputs[GLOBAL_STATE]) if self._state_moments else inputs[GLOBAL_STATE]
            parts.append(tf.tile(state[:, None], [1, self._agents, 1]))
        if self._agents:
            present = inputs[ALIVE][..., None]
            parts += [tf.zeros_like(present) + self._identity, present]
        return tf.concat(parts, -1)

    def measurements(self, inputs: Tensors) -> Tensors:
        measured = self._encoder.measurements(inputs) if self._encoder else {}
        return measured | ({GLOBAL_STATE: inputs[GLOBAL_STATE]} if self._state_moments else {})

    def update_from(self, measured: Tensors) -> None:
        if self._encoder:
            self._encoder.update_from(measured)
        if self._state_moments:
            self._state_moments.update(measured[GLOBAL_STATE])
