"""PPO's actor as the head of a policy. A team's members all run the one actor."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.networks.dense import Network
from tfrl.networks.recurrent import RecurrentNetwork
from tfrl.policy.model import Decision, Head


class GaussianOrLogitsHead(Head):
    """Reads the actor's output as the Gaussian's mean, followed by the logits.

    In a team of `agents`, it acts for `members`, and with `tells_identity` tells the actor which of them each row is.
    """

    largest_state = 1.0

    def __init__(
        self,
        actor: Network | RecurrentNetwork,
        continuous_size: int,
        score_size: int,
        agents: int = 0,
        members: Sequence[int] = (),
        tells_identity: bool = True,
    ) -> None:
        super().__init__()
        self.actor, self._sizes = actor, (continuous_size, score_size)
        self._identity = np.eye(agents, dtype=np.float32)[list(members)]
        self._tells_identity = tells_identity
        if isinstance(actor, RecurrentNetwork):
            self.state_layout = {"hidden": actor.state_size}

    def call(self, features: tf.Tensor, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        rows = self.actor_inputs(features)
        if not self.state_layout:
            return self.split(self.by_agent(self.actor(rows)))
        output, state = self.actor(rows, self.as_rows(state))
        return self.split(self.by_agent(output))._replace(next_state=self.by_agent(state))

    def unroll(
        self, features: tf.Tensor, state: tf.Tensor, first: tf.Tensor, present: tf.Tensor | None
    ) -> tuple[Decision, tf.Tensor]:
        assert isinstance(self.actor, RecurrentNetwork)
        start, first = self.as_rows(state), tf.repeat(first, max(len(self._identity), 1))
        present = None if present is None else self.as_rows(present)
        output, states = self.actor.unroll(self.actor_inputs(features), start, first, present)
        return self.split(self.by_agent(output)), self.by_agent(states[-start.shape[0] :])

    def member(self, index: int) -> "GaussianOrLogitsHead":
        return self.with_arguments(members=[index])

    def actor_inputs(self, features: tf.Tensor) -> tf.Tensor:
        if self._identity.size and self._tells_identity:
            features = tf.concat([features, tf.zeros_like(features[..., :1]) + self._identity], -1)
        return self.as_rows(features)

    def split(self, output: tf.Tensor) -> Decision:
        if all(self._sizes):
            return Decision(*tf.split(output, self._sizes, axis=-1))
        return Decision(continuous=output) if self._sizes[0] else Decision(scores=output)

    def as_rows(self, values: tf.Tensor) -> tf.Tensor:
        """[batch, (agents,) ...] -> [batch * agents, ...]."""
        return tf.reshape(values, [-1, *values.shape[2:]]) if self._identity.size else values

    def by_agent(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(rows, [-1, len(self._identity), *rows.shape[1:]]) if self._identity.size else rows
