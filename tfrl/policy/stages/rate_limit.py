"""`max_action_change`: how fast the action may move."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import tensorflow as tf

from tfrl.config.groups import Controls
from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ActionVector
from tfrl.policy.memory import remembered, with_valid_flag
from tfrl.policy.stages.base import Stage
from tfrl.policy.stages.features import Features
from tfrl.specs.contract import LAST_ACTION
from tfrl.specs.env import EnvSpec
from tfrl.specs.safeguards import for_each_element
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from tfrl.policy.pipeline import Pipeline

_ROUNDING = 2.0**-23  # twice float32's relative error


class RateLimit(Stage):
    """An episode's first action is free, since nothing says where the actuator stands."""

    def __init__(self, spec: EnvSpec, max_action_change: Sequence[float]) -> None:
        super().__init__(spec, "rate_limit")
        self.max_action_change, self._actions = tuple(max_action_change), ActionVector(spec)
        self.state_layout = {LAST_ACTION: self._actions.size + 1}

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        spec, given = earlier.output_spec, settings.group(Controls).max_action_change
        return cls(spec, for_each_element(spec, given, "max_action_change")) if given else None

    def apply(self, action: Tensors, memory: Tensors) -> Tensors:
        wanted, limit = self._actions.join(action), np.array(self.max_action_change, np.float32)
        last = remembered(memory[LAST_ACTION], wanted)
        last = self._actions.clipped(last)
        reach = tf.maximum(limit - _ROUNDING * (tf.abs(last) + limit), 0.0)  # so that no sum rounds beyond the limit
        return action | self._actions.split(tf.maximum(tf.minimum(wanted, last + reach), last - reach))

    def remember(self, action: Tensors, memory: Tensors) -> Tensors:
        return memory | {LAST_ACTION: with_valid_flag(self._actions.join(action))}


class ShowLastAction(Stage):
    """Under a rate limit, what an action leads to depends on the one before, so the network must see that one."""

    def __init__(self, spec: EnvSpec) -> None:
        super().__init__(spec, "last_action")
        self._actions = ActionVector(spec)
        self._features = Features(spec, self._actions.size)
        self.output_spec = self._features.spec

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        controls = settings.group(Controls)
        is_needed = controls.max_action_change and not controls.track  # which shows the recent actions itself
        return cls(earlier.output_spec) if is_needed else None

    def observe(self, inputs: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        return self._features.added_to(inputs, remembered(memory[LAST_ACTION], self._actions.middle)), memory
