"""What a policy does about unusable input: `check_bounds` and `fallback`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import tensorflow as tf

from tfrl.config.groups import Controls
from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ILLEGAL_SCORE, ActionCodec, ActionVector
from tfrl.policy.encoding import is_finite
from tfrl.policy.memory import with_valid_flag
from tfrl.policy.stages.base import Stage
from tfrl.specs.contract import LAST_ACTION, SCORES, VALID
from tfrl.specs.elements import element_bounds, observed_leaves
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.safeguards import HOLD
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from tfrl.policy.pipeline import Pipeline


class Safeguard(Stage):
    """Gives an invalid row the `fallback`. Training stops at an unusable input, so there it does nothing."""

    remembers_invalid_rows = True

    def __init__(self, spec: EnvSpec, fallback: str | Sequence[float] | None, check_bounds: bool = False) -> None:
        super().__init__(spec, "safeguards")
        self.fallback, self.check_bounds, self._actions = fallback, check_bounds, ActionVector(spec)
        self.state_layout = {LAST_ACTION: self._actions.size + 1} if fallback == HOLD else {}

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        # The usual fallback, the middle of the bounds, would break a rate limit.
        return cls(earlier.output_spec, HOLD) if settings.group(Controls).max_action_change else None

    def checks(self, readings: Tensors) -> list[tf.Tensor]:
        return reading_checks(self.spec, readings, check_bounds=True) if self.check_bounds else []

    def apply(self, action: Tensors, memory: Tensors) -> Tensors:
        if not self.fallback or VALID not in action:
            return action
        given = self._actions.join(action)
        if self.fallback == HOLD:
            last = memory[LAST_ACTION]
            wanted = self._actions.clipped(last[..., :-1])
            applies = (last[..., -1:] > 0) & is_finite(last[..., :-1])
        else:
            wanted = tf.zeros_like(given) + self._actions.from_values(np.array(self.fallback))
            applies = is_finite(wanted)
        if self.spec.masked:
            applies &= self._is_legal(wanted, action[SCORES])
        is_valid = action[VALID][..., None] > 0
        return action | self._actions.split(tf.where(~is_valid & applies, wanted, given))

    def remember(self, action: Tensors, memory: Tensors) -> Tensors:
        """A limited action goes on from the fallback, where the actuator now stands."""
        if not self.fallback or LAST_ACTION not in memory:
            return memory
        last = with_valid_flag(self._actions.join(action))
        if self.fallback == HOLD and VALID in action:
            last = tf.where(action[VALID][..., None] > 0, last, memory[LAST_ACTION])
        return memory | {LAST_ACTION: last}

    def _is_legal(self, wanted: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """For each element of an action vector, whether the mask allows it."""
        codec, is_discrete = ActionCodec(self.spec), self._actions.is_discrete
        codes = tf.gather(wanted, np.flatnonzero(is_discrete).astype(np.int32), axis=-1)
        wanted_scores = []
        for part, code in zip(codec.split(scores), codec.grouped(codes), strict=True):
            is_wanted = tf.equal(code[..., None], np.arange(part.shape[-1], dtype=np.float32))
            wanted_scores.append(tf.reduce_max(tf.where(is_wanted, part, ILLEGAL_SCORE), -1))
        decision = np.maximum(np.cumsum(is_discrete, dtype=np.int32) - 1, 0)
        return (tf.gather(codec.join(wanted_scores), decision, axis=-1) > ILLEGAL_SCORE / 2) | ~is_discrete


def reading_checks(spec: EnvSpec, readings: Tensors, check_bounds: bool = False) -> list[tf.Tensor]:
    """Bool tensors [batch, (agents,) n] that are false where a reading is unusable."""
    checks = []
    for name, leaf in observed_leaves(spec).items():
        values = tf.reshape(readings[name], [-1, *spec.team_shape, flat_size(spec, leaf)])
        if leaf.discrete:
            low, high = (spec.per_agent(bound).astype(np.int64) for bound in (leaf.low, leaf.high))
            checks.append((values >= low) & (values <= high))
        elif check_bounds:
            values, largest = tf.cast(values, tf.float32), np.finfo(np.float32).max
            low, high = (spec.per_agent(bound).clip(-largest, largest) for bound in element_bounds({name: leaf}))
            checks.append((values >= low) & (values <= high))
        elif values.dtype == tf.float32:
            checks.append(is_finite(values))
    return checks
