"""The interface of a stage."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Self

import tensorflow as tf

from tfrl.config.settings import Settings
from tfrl.networks.base import Layer
from tfrl.networks.builder import NetworkBuilder
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from tfrl.policy.pipeline import Pipeline

RAW = "raw_"  # under this prefix, every stage also finds the readings as the plant gave them


class Stage(Layer):
    """Changes what the network sees or what the plant gets, alike in training, in evaluation and in every export.

    Each method does nothing unless it is overridden. Tensors are [batch, (agents,) ...]: a team keeps its axis, since
    its members' bounds may differ. `memory` holds the parts of `state` by name, and is all zeros as an episode starts.
    """

    state_layout: Mapping[str, int] = {}  # the parts of the memory that are this stage's, and their widths
    remembers_invalid_rows = False  # otherwise only `remember_fallback` changes the memory of such a row
    needs_memory_for_successor = True

    def __init__(self, spec: EnvSpec, name: str) -> None:
        """`spec` describes what this stage is given, and `output_spec` what it passes on."""
        super().__init__(name)
        self.spec = self.output_spec = spec
        self.output_shape = (None, *spec.team_shape, None)

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        """The stage that follows the `earlier` ones, or None if the settings do not ask for it."""
        raise NotImplementedError

    def calibrate(self, sample_readings: Callable[[], Arrays]) -> None:
        """Sets weights from the plant's readings, once, before a new run learns."""

    def checks(self, readings: Tensors) -> list[tf.Tensor]:
        """Bool tensors [batch, (agents,) n]. A row is invalid if any of its elements is false."""
        return []

    def memory_checks(self, memory: Tensors) -> list[tf.Tensor]:
        """Likewise, false where a finite memory cannot be one that this stage left. The episode then starts afresh."""
        return []

    def observe(self, inputs: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        """The inputs for the next stage, and the memory after them."""
        return inputs, memory

    def observe_successor(self, inputs: Tensors, memory: Tensors, seen: Tensors) -> tuple[Tensors, Tensors]:
        """`observe`, for the true successors in a rollout. `seen` is what the agent saw one step before."""
        return self.observe(inputs, memory)

    def apply(self, action: Tensors, memory: Tensors) -> Tensors:
        """The action, one stage nearer to the plant. Outside training it comes with `valid` and any `scores`."""
        return action

    def remember(self, action: Tensors, memory: Tensors) -> Tensors:
        """The memory once the plant has got this action, which other stages may have changed after `apply`."""
        return memory

    def remember_fallback(self, action: Tensors, memory: Tensors) -> Tensors:
        """The parts of the memory that change where an invalid row gives the safe action, and holds no earlier one."""
        return {}

    def for_member(self, name: str) -> Self:
        """A team's stage for one member alone, with no agent axis."""
        stage = self.with_arguments(spec=self.spec.members[name])
        stage.set_weights(self.get_weights())
        return stage
