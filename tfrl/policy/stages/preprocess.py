"""`preprocess`: the user's own layer, whose output the network sees in place of the observation."""

from typing import TYPE_CHECKING, Self

import keras
import tensorflow as tf

from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.networks.user import run_model
from tfrl.policy.stages.base import Stage
from tfrl.policy.stages.features import Features
from tfrl.specs import teams
from tfrl.specs.contract import STATE
from tfrl.specs.env import EnvSpec
from tfrl.tensors.rollout import Tensors
from tfrl.tensors.variables import State, named_variables

if TYPE_CHECKING:
    from tfrl.policy.pipeline import Pipeline

_MEMORY = "preprocess"


class Preprocess(Stage):
    """`model` maps one agent's observation and `state` to its features, followed by its next state."""

    def __init__(self, spec: EnvSpec, model: keras.Model) -> None:
        super().__init__(spec, "preprocess")
        self.model = model
        state_size = model.input[STATE].shape[-1] if STATE in model.input else 0
        self.state_layout = {_MEMORY: state_size} if state_size else {}
        self._size = model.output.shape[-1] - state_size
        self._features = Features(spec, self._size, replaces=True)
        self.output_spec = self._features.spec

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        model = builder.preprocess(teams.any_member(earlier.output_spec))
        return cls(earlier.output_spec, model) if model else None

    def observe(self, inputs: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        given = inputs | {STATE: memory[_MEMORY]} if self.state_layout else inputs
        # To the user's layer, a team's members are so many more rows.
        rows = {
            name: tf.reshape(tf.cast(given[name], tf.float32), [-1, *tensor.shape[1:]])
            for name, tensor in self.model.input.items()
        }
        output = run_model(self.model, rows)
        if self.spec.members:
            output = tf.reshape(output, [-1, *self.spec.team_shape, output.shape[-1]])
        if self.state_layout:
            output, memory = output[..., : self._size], memory | {_MEMORY: output[..., self._size :]}
        return self._features.added_to(inputs, output), memory

    def named_variables(self) -> State:
        return named_variables(self.model)
