"""The network that every agent runs, and the mixers that join their values (Rashid et al. 2018)."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.qmix.settings import QMIXSettings
from tfrl.learning.losses import one_hot
from tfrl.networks.base import Layer
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.dense import Network
from tfrl.networks.features import FeatureLayout
from tfrl.networks.recurrent import gru_step


class AgentNetwork(Layer):
    """Dense, GRU, dense. Tensors are [..., agents, n], and the state is the previous action's code, then the GRU's."""

    def __init__(
        self, embed: Network, from_input: Network, from_hidden: Network | None, value: Network, previous_action: bool
    ) -> None:
        super().__init__("network")
        self.embed, self.from_input, self.from_hidden, self.value = embed, from_input, from_hidden, value
        self.actions, self.recurrent = value.output_shape[-1], from_hidden is not None
        self._shown_actions = self.actions * previous_action
        self.state_widths = self._shown_actions, embed.output_shape[-1] * self.recurrent
        self.output_shape = value.output_shape

    @staticmethod
    def create(
        builder: NetworkBuilder, layout: FeatureLayout, agents: int, actions: int, settings: QMIXSettings
    ) -> "AgentNetwork":
        width, extra, rng = settings.width, actions * settings.previous_action + agents, builder.rng
        return AgentNetwork(
            builder.network(layout, (), width, "relu", extra_inputs=extra, name="embed").initialize_uniformly(rng),
            _mlp([width, 3 * width if settings.recurrent else width], rng, "from_input"),
            _mlp([width, 3 * width], rng, "from_hidden") if settings.recurrent else None,
            _mlp([width, actions], rng, "value"),
            settings.previous_action,
        )

    def call(
        self, features: tf.Tensor, identity: tf.Tensor, state: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """One step, for the agents whose codes are the rows of `identity`. Returns Q-values and the GRU's state."""
        previous = state[..., : self.actions] if state is not None and self._shown_actions else None
        drive = self._drive(features, previous, identity)
        if state is None or not self.recurrent:
            return _dense(self.value, tf.nn.relu(drive)), None
        hidden = self._gate(drive, state[..., self._shown_actions :])
        return _dense(self.value, hidden), hidden

    def next_state(self, chosen: tf.Tensor, hidden: tf.Tensor | None) -> tf.Tensor | None:
        parts = [one_hot(chosen, self.actions)] * bool(self._shown_actions) + [hidden] * self.recurrent
        return tf.concat(parts, -1) if parts else None

    def unroll(
        self, features: tf.Tensor, chosen: tf.Tensor, present: tf.Tensor, state: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        """Q-values [T + 1, B, agents, actions], from T actions. Only the GRU's own product is inside the loop."""
        previous = None
        if self._shown_actions:
            first, taken = state[..., : self.actions], (one_hot(chosen, self.actions), present[:-1, ..., None])
            kept = tf.scan(lambda earlier, step: tf.where(step[1] > 0, step[0], earlier), taken, first)
            previous = tf.stop_gradient(tf.concat([first[None], kept], 0))
        drive = self._drive(features, previous, np.eye(features.shape[-2], dtype=np.float32), training)
        if not self.recurrent:
            return _dense(self.value, tf.nn.relu(drive))

        def step(hidden: tf.Tensor, given: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            return tf.where(given[1][..., None] > 0, self._gate(given[0], hidden), hidden)

        return _dense(self.value, tf.scan(step, (drive, present), state[..., self._shown_actions :]))

    def _drive(
        self, features: tf.Tensor, previous: tf.Tensor | None, identity: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        parts = [features, *([] if previous is None else [previous]), tf.zeros_like(features[..., :1]) + identity]
        return _dense(self.from_input, tf.nn.relu(_dense(self.embed, tf.concat(parts, -1), training)))

    def _gate(self, drive: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        return gru_step(drive, _dense(self.from_hidden, hidden), hidden)


class MonotonicMixer(Layer):
    """A network over the agents' values whose weights come from the global state, and are never negative."""

    def __init__(self, agents: int, state_size: int, settings: QMIXSettings, rng: np.random.Generator) -> None:
        super().__init__("mixer")
        width, generator = settings.mixer_width, [state_size, *settings.generator_hidden]
        self.first_kernel = _mlp([*generator, agents * width], rng, "first_kernel")
        self.first_bias = _mlp([state_size, width], rng, "first_bias")
        self.second_kernel = _mlp([*generator, width], rng, "second_kernel")
        self.state_value = _mlp([state_size, width, 1], rng, "state_value")

    def call(self, values: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        """[..., agents], [..., n] -> [...]."""
        kernel = tf.reshape(tf.abs(_dense(self.first_kernel, state)), [*values.shape, -1])
        hidden = tf.nn.elu(tf.reduce_sum(values[..., None] * kernel, -2) + _dense(self.first_bias, state))
        mixed = tf.reduce_sum(hidden * tf.abs(_dense(self.second_kernel, state)), -1)
        return mixed + _dense(self.state_value, state)[..., 0]


class SumMixer(Layer):
    """VDN (Sunehag et al. 2018)."""

    def __init__(self, agents: int, state_size: int, settings: QMIXSettings, rng: np.random.Generator) -> None:
        super().__init__("mixer")

    def call(self, values: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(values, -1)


MIXERS: dict[str, type[MonotonicMixer | SumMixer]] = {"monotonic": MonotonicMixer, "sum": SumMixer}


def _mlp(sizes: list[int], rng: np.random.Generator, name: str) -> Network:
    return Network((), sizes, "relu", None, name).initialize_uniformly(rng)


def _dense(network: Any, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
    """Over any leading axes, as one plain matrix product."""
    outputs = network(tf.reshape(inputs, [-1, inputs.shape[-1]]), training=training)
    return tf.reshape(outputs, [-1, *inputs.shape[1:-1], outputs.shape[-1]])
