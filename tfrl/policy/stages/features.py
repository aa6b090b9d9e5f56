"""How stages put the features that they compute into an observation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.spaces import Leaf, Space
from tfrl.tensors.rollout import Tensors

# Entries of a Dict. Users' networks and stored replay know their inputs by these names.
_FEATURES, _READINGS = "control_features", "readings"


class Features:
    """Adds `size` numbers to an observation: at the end of a vector of floats, and beside anything else.

    With `replaces`, they take the observation's place.
    """

    def __init__(self, spec: EnvSpec, size: int, replaces: bool = False) -> None:
        self._given, observation = spec, spec.observation
        if not (isinstance(observation, dict) or replaces or _is_vector(spec, observation)):
            observation = {_READINGS: observation}
        if replaces:
            observation = {} if isinstance(observation, dict) else ()
        self._prefix = "observation" if observation is spec.observation else f"observation_{_READINGS}"
        self._name = f"observation_{_FEATURES}" if isinstance(observation, dict) else "observation"
        self._kept = [] if replaces else list(spec.observation_leaves)

        extended = observation.get(_FEATURES) if isinstance(observation, dict) else observation
        self._extended_size = flat_size(spec, extended) if isinstance(extended, Leaf) else 0
        vector = spaces.box(-np.inf, np.inf, (*spec.team_shape, self._extended_size + size))
        self.spec = _with_observation(
            spec, observation | {_FEATURES: vector} if isinstance(observation, dict) else vector
        )

    def added_to(self, inputs: Tensors, features: tf.Tensor) -> Tensors:
        """`inputs` as `spec` names them, with `features` [batch, (agents,) size]."""
        outputs = {name: values for name, values in inputs.items() if name not in self._given.observation_leaves}
        outputs |= {self._prefix + name.removeprefix("observation"): inputs[name] for name in self._kept}
        if self._extended_size:
            earlier = tf.reshape(inputs[self._name], [-1, *self.spec.team_shape, self._extended_size])
            features = tf.concat([earlier, features], -1)
        return outputs | {self._name: features}


def flattened(spec: EnvSpec, readings: Mapping[str, tf.Tensor], prefix: str = "") -> tf.Tensor:
    """Each agent's whole observation as one float32 vector."""
    parts = [
        tf.reshape(tf.cast(readings[prefix + name], tf.float32), [-1, *spec.team_shape, flat_size(spec, leaf)])
        for name, (_, leaf) in spec.observation_leaves.items()
    ]
    return tf.concat(parts, -1)


def _is_vector(spec: EnvSpec, space: Space) -> bool:
    return isinstance(space, Leaf) and len(space.shape) <= 1 + len(spec.team_shape) and space.dtype.kind == "f"


def _with_observation(spec: EnvSpec, observation: Space) -> EnvSpec:
    def row(index: int) -> Space:
        def of_member(_: str, leaf: Leaf) -> Leaf:
            return Leaf(np.asarray(leaf.low[index]), np.asarray(leaf.high[index]), leaf.dtype, leaf.discrete)

        return spaces.rebuild(observation, "", of_member)

    members = {name: replace(own, observation=row(index)) for index, (name, own) in enumerate(spec.members.items())}
    return replace(spec, observation=observation, members=members)
