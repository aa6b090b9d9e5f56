"""Between a plant and the agent: `preprocess` and `track` on the way in, and `max_action_change` on the way out."""

import math
from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer
from tfrl.networks.user import run_model
from tfrl.policy.actions import ActionVector
from tfrl.policy.memory import marked, remembered
from tfrl.policy.tracking import Tracking
from tfrl.specs import spaces
from tfrl.specs.contract import LAST_ACTION, STATE
from tfrl.specs.elements import observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Leaf
from tfrl.tensors.rollout import Tensors

_PREPROCESS = "preprocess"
_FEATURES, _READINGS = "control_features", "readings"  # entries of the agent's observation, where it needs a Dict
_ROUNDING = 2.0**-23  # twice float32's relative error


class Controls(Layer):
    """Computes one vector of features, which the agent sees in place of a vector observation or beside any other.

    `preprocess` maps the observation and its own `state` to its features, followed by its next state.
    """

    def __init__(
        self,
        spec: EnvSpec,
        loops: Sequence[Sequence[int]] = (),
        preprocess: keras.Model | None = None,
        max_action_change: Sequence[float] = (),
    ) -> None:
        super().__init__("controls")
        self.spec, self.preprocess, self.max_action_change = spec, preprocess, tuple(max_action_change)
        self._leaves, self._actions = observed_leaves(spec), ActionVector(spec)
        observed = sum(math.prod(leaf.shape) for leaf in self._leaves.values())
        self.tracking = Tracking(loops, observed, self._actions.size) if loops else None
        self.state_layout = dict(self.tracking.state_layout) if self.tracking else {}
        if preprocess and STATE in preprocess.input:
            self.state_layout[_PREPROCESS] = preprocess.input[STATE].shape[-1]
        if max_action_change:
            self.state_layout[LAST_ACTION] = self._actions.size + 1

        seen = spec.observation
        is_vector = isinstance(seen, Leaf) and len(seen.shape) <= 1 and seen.dtype.kind == "f"
        self._replaces_observation = is_vector or preprocess is not None
        size = (
            preprocess.output.shape[-1] - self.state_layout.get(_PREPROCESS, 0) if preprocess else observed * is_vector
        )
        size += self.tracking.size if self.tracking else self._actions.size * bool(max_action_change)
        self.output_shape = (None, size)

    def seen_spec(self, whole: EnvSpec) -> EnvSpec:
        """The agent's. `whole` may have entries that only a critic reads, and those stay."""
        features, given = spaces.box(-np.inf, np.inf, self.output_shape[1:]), whole.observation
        if not isinstance(given, dict) or not isinstance(self.spec.observation, dict):
            return replace(
                whole, observation=features if self._replaces_observation else {_READINGS: given, _FEATURES: features}
            )
        replaced = self.spec.observation if self._replaces_observation else ()
        return replace(
            whole, observation={key: given[key] for key in given if key not in replaced} | {_FEATURES: features}
        )

    def call(self, inputs: Tensors, memory: Tensors) -> tuple[tf.Tensor, Tensors]:
        """The features [batch, n], and the memory after this observation."""
        raw = {name: tf.cast(inputs[name], tf.float32) for name in self._leaves}
        flat = tf.concat(
            [tf.reshape(raw[name], [-1, math.prod(leaf.shape)]) for name, leaf in self._leaves.items()], -1
        )
        parts = [flat] if self._replaces_observation else []
        if self.preprocess:
            given = raw | ({STATE: memory[_PREPROCESS]} if _PREPROCESS in memory else {})
            given = {name: tf.reshape(given[name], [-1, *one.shape[1:]]) for name, one in self.preprocess.input.items()}
            parts = [run_model(self.preprocess, given)]
            if width := self.state_layout.get(_PREPROCESS):
                parts, memory = [parts[0][:, :-width]], memory | {_PREPROCESS: parts[0][:, -width:]}
        if self.tracking:
            features, changed = self.tracking(flat, memory)
            parts, memory = [*parts, features], memory | changed
        elif self.max_action_change:  # what an action leads to now depends on the one before
            parts.append(remembered(memory[LAST_ACTION], self._actions.middle))
        return tf.concat(parts, -1), memory

    def seen(self, inputs: Tensors, features: tf.Tensor) -> Tensors:
        """`inputs` as `seen_spec` names them."""
        kept = {name: values for name, values in inputs.items() if name not in self._leaves}
        is_dict = isinstance(self.spec.observation, dict)
        if self._replaces_observation and not is_dict:
            return kept | {"observation": features}
        prefix = "observation" if is_dict else f"observation_{_READINGS}"
        for name in () if self._replaces_observation else self._leaves:
            kept[prefix + name.removeprefix("observation")] = inputs[name]
        return kept | {f"observation_{_FEATURES}": features}

    def limited(self, action: Tensors, memory: Tensors) -> Tensors:
        """An episode's first action is free, since nothing says where the actuator stands."""
        if not self.max_action_change:
            return action
        wanted, limit = self._actions.join(action), np.array(self.max_action_change, np.float32)
        last = self._actions.clipped(remembered(memory[LAST_ACTION], wanted))
        reach = tf.maximum(limit - _ROUNDING * (tf.abs(last) + limit), 0.0)  # so that no sum rounds beyond the limit
        return self._actions.split(tf.maximum(tf.minimum(wanted, last + reach), last - reach))

    def after(self, action: Tensors, memory: Tensors) -> Tensors:
        """The memory once this action has been taken."""
        taken = self._actions.join(action)
        if self.tracking:
            memory = memory | self.tracking.after(self._actions.to_unit(taken), memory)
        return memory | ({LAST_ACTION: marked(taken)} if self.max_action_change else {})
