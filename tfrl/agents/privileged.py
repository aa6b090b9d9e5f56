"""What a critic reads and its policy does not: the `critic_only` entries, and what it is told about a team."""

import numpy as np
import tensorflow as tf

from tfrl.config.groups import Networks
from tfrl.config.settings import Settings
from tfrl.learning.moments import RunningMoments
from tfrl.networks.features import FeatureLayout
from tfrl.policy.encoding import Encoder
from tfrl.specs.env import ALIVE, GLOBAL_STATE, EnvSpec
from tfrl.tensors.rollout import Tensors
from tfrl.tensors.variables import State

AGENT = "agent_identity"  # a team critic's input: any one-hot code of the agent it values, then 1 if that is present


class PrivilegedInputs:
    """Encodes those inputs, with statistics of their own. Their frames are never stacked.

    A critic that serves a whole team may also read the environment's global state, whether the agent that it values is
    still present, and with that the agent's identity.
    """

    def __init__(
        self,
        spec: EnvSpec,
        settings: Settings,
        *,
        with_state: bool = False,
        with_presence: bool = False,
        with_identity: bool = False,
    ) -> None:
        self._agents = len(spec.members)
        self._has_state = with_state and spec.global_state_size > 0
        self._has_presence = with_presence and self._agents > 0
        self._identity = np.eye(self._agents, self._agents if with_identity else 0, dtype=np.float32)
        self._encoder: Encoder | None = None
        self._state_moments: RunningMoments | None = None
        self.layout = FeatureLayout({})
        if spec.critic_only:
            self._encoder = Encoder.of(spec.critic_only, settings)
            self.layout = self._encoder.layout
        if self._has_state:
            if settings.group(Networks).normalize_observations:
                self._state_moments = RunningMoments((spec.global_state_size,))
            self.layout = self.layout.followed_by(FeatureLayout({GLOBAL_STATE: (spec.global_state_size,)}))
        if self._has_presence:
            self.layout = self.layout.followed_by(FeatureLayout({AGENT: (self._identity.shape[1] + 1,)}))

    def named_variables(self) -> State:
        return {"entries": self._encoder, GLOBAL_STATE: self._state_moments}

    def __call__(self, inputs: Tensors) -> tf.Tensor | None:
        """[batch, (agents,) layout.size], or None where the critic knows no more than the policy."""
        parts = []
        if self._encoder:
            parts.append(self._encoder(inputs))
        if self._has_state:
            state = self._state_moments(inputs[GLOBAL_STATE]) if self._state_moments else inputs[GLOBAL_STATE]
            parts.append(tf.tile(state[:, None], [1, self._agents, 1]))
        if self._has_presence:
            present = inputs[ALIVE][..., None]
            parts += [tf.zeros_like(present) + self._identity, present]
        return tf.concat(parts, -1) if parts else None

    def update(self, inputs: Tensors) -> None:
        """Adds inputs to the running statistics."""
        self.update_from(self.measurements(inputs))

    def measurements(self, inputs: Tensors) -> Tensors:
        """All that the statistics need of some inputs. Replicas pool these."""
        measured = self._encoder.measurements(inputs) if self._encoder else {}
        if self._state_moments:
            measured[GLOBAL_STATE] = inputs[GLOBAL_STATE]
        return measured

    def update_from(self, measured: Tensors) -> None:
        if self._encoder:
            self._encoder.update_from(measured)
        if self._state_moments:
            self._state_moments.update(measured[GLOBAL_STATE])
