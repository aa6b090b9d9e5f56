"""Memory: a GRU (Cho et al. 2014) between dense layers."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer
from tfrl.networks.dense import Network


def gru_step(from_input: tf.Tensor, from_hidden: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
    """The next hidden state [..., n], from the two projections [..., 3n] of the input and of the state."""
    given, own = tf.split(from_input, 3, -1), tf.split(from_hidden, 3, -1)
    reset, keep = tf.sigmoid(given[0] + own[0]), tf.sigmoid(given[1] + own[1])
    return keep * hidden + (1 - keep) * tf.tanh(given[2] + reset * own[2])


class RecurrentNetwork(Layer):
    """A network whose last hidden layer also reads a GRU, so that what needs no memory is learned as fast as without.

    `embed` gives the GRU's input projection, and then its own share of that last layer.
    """

    def __init__(self, embed: Network, from_hidden: Network, from_memory: Network, last: Network, name: str) -> None:
        super().__init__(name)
        self.embed, self.from_hidden, self.from_memory, self.last = embed, from_hidden, from_memory, last
        self.state_size = from_hidden.output_shape[-1] // 3
        self.output_shape = last.output_shape

    @staticmethod
    def around(embed: Network, memory: int, outputs: int, name: str) -> "RecurrentNetwork":
        """`embed` has 3 * `memory` outputs more than the last hidden layer is wide."""
        width = embed.output_shape[-1] - 3 * memory
        sizes = {"from_hidden": [memory, 3 * memory], "from_memory": [memory, width], "last": [width, outputs]}
        parts = {part: Network((), own, embed.activation, None, part) for part, own in sizes.items()}
        return RecurrentNetwork(embed, **parts, name=name)

    def initialize_orthogonally(self, rng: np.random.Generator, last_gain: float) -> "RecurrentNetwork":
        for network in (self.embed, self.from_hidden, self.from_memory):
            network.initialize_orthogonally(rng, last_gain=1)
        self.last.initialize_orthogonally(rng, last_gain)
        # The units start by remembering for 2 to 32 steps, so that gradients reach that far (Tallec and Ollivier 2018).
        keep = np.linspace(0, np.log(31), self.state_size, dtype=np.float32)
        self.from_hidden.dense[0].bias.assign(np.concatenate([0 * keep, keep, 0 * keep]))
        return self

    def call(self, features: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One step. [B, n], [B, memory] -> the outputs and the next state."""
        drive, direct = self._embedded(features, training=False)
        state = gru_step(drive, self.from_hidden(state), state)
        return self._outputs(direct, state), state

    def unroll(
        self,
        features: tf.Tensor,
        state: tf.Tensor,
        first: tf.Tensor,
        present: tf.Tensor | None = None,
        training: bool = False,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The outputs of many steps, and the state after each. All but `state` [B, memory] have T * B rows, by time.

        The state is zeroed before a step that is `first`, and waits through one that is not `present`.
        """
        drive, direct = self._embedded(features, training)
        given = {"drive": drive, "first": first} | ({} if present is None else {"present": present})
        steps = {
            name: tf.reshape(rows, [features.shape[0] // state.shape[0], state.shape[0], -1])
            for name, rows in given.items()
        }

        def step(hidden: tf.Tensor, now: dict[str, tf.Tensor]) -> tf.Tensor:
            hidden = tf.where(now["first"], 0.0, hidden)
            following = gru_step(now["drive"], self.from_hidden(hidden), hidden)
            return following if present is None else tf.where(now["present"] > 0, following, hidden)

        states = tf.reshape(tf.scan(step, steps, state), [features.shape[0], self.state_size])
        return self._outputs(direct, states), states

    def _embedded(self, features: tf.Tensor, training: bool) -> list[tf.Tensor]:
        sizes = [3 * self.state_size, self.from_memory.output_shape[-1]]
        return tf.split(self.embed(features, training=training), sizes, -1)

    def _outputs(self, direct: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        return self.last(keras.activations.get(self.last.activation)(direct + self.from_memory(state)))
