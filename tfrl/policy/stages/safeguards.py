"""What a policy does about unusable input: `check_bounds`, `hold_steps` and `fallback`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import tensorflow as tf

from tfrl.config.groups import Controls
from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.actions import ILLEGAL_SCORE, ActionCodec, ActionVector, as_constant
from tfrl.policy.encoding import is_finite
from tfrl.policy.memory import with_valid_flag
from tfrl.policy.stages.base import Stage
from tfrl.specs import ranges
from tfrl.specs.contract import LAST_ACTION, SCORES, VALID
from tfrl.specs.elements import observed_leaves
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.safeguards import Safeguards, action_elements, for_each_element
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from tfrl.policy.pipeline import Pipeline


class Safeguard(Stage):
    """Gives an invalid row the last action for `hold_steps`, and then the safe one. Its arguments are as `Safeguards`.

    Training stops at an unusable input, so there it does nothing. The last element of `last_action` is 0 as an episode
    starts, and otherwise 1 more than the number of invalid rows in a row.
    """

    remembers_invalid_rows = True

    def __init__(
        self,
        spec: EnvSpec,
        safe_action: Sequence[float | None] | None = None,
        hold_steps: int | None = 0,
        check_bounds: bool | str = False,
        valid_range: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(spec, "safeguards")
        self._actions = ActionVector(spec)
        self.state_layout = {} if hold_steps == 0 else {LAST_ACTION: self._actions.size + 1}
        values = np.array([None] * self._actions.size if safe_action is None else safe_action, np.float64)
        self._is_named = ~np.isnan(values)
        self._safe = self._actions.from_values(np.where(self._is_named, values, 0))
        self._valid_range = ranges.from_json(spec, valid_range or {})

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        spec, limit = earlier.output_spec, settings.group(Controls).max_action_change
        if spec.about is None:  # a run of the first release, which gains the rest when it is exported
            return cls(spec, hold_steps=None) if limit else None
        limits = for_each_element(spec, limit, "max_action_change") if limit else None
        promised = Safeguards.of(spec, settings.fallback, settings.check_bounds, settings.hold_steps, limits)
        return cls(spec, *promised[:-1])

    @property
    def promised(self) -> Safeguards:
        return Safeguards(**{name: value for name, value in self._given.arguments.items() if name != "spec"})

    def checks(self, readings: Tensors) -> list[tf.Tensor]:
        checks, largest = [], np.finfo(np.float32).max
        for name, ends in self._valid_range.items():
            low, high = (self.spec.per_agent(end).clip(-largest, largest) for end in ends)
            is_byte = readings[name].dtype == tf.uint8
            if ((low > 0) | (high < 255) if is_byte else (low > -largest) | (high < largest)).any():
                values = tf.cast(tf.reshape(readings[name], [-1, *low.shape]), tf.float32)
                checks.append((values >= as_constant(low)) & (values <= as_constant(high)))
        return checks

    def memory_checks(self, memory: Tensors) -> list[tf.Tensor]:
        """An action outside its bounds, or a count that no step could have left, was not written by the policy."""
        promised = self.promised
        if LAST_ACTION not in memory or promised.safe_action is None:
            return []
        last, count = memory[LAST_ACTION][..., :-1], memory[LAST_ACTION][..., -1:]
        is_possible = tf.abs(last - self._actions.clipped(last)) <= 1e-3 * (1 + tf.abs(last))
        return [is_possible | (count <= 0), (count >= 0) & (count <= 1 + (promised.hold_steps or 0))]

    def holds(self, memory: Tensors) -> tf.Tensor:
        """Bool [batch, (agents,) 1]: whether an invalid row would repeat the last action."""
        count, hold_steps = memory[LAST_ACTION][..., -1:], self.promised.hold_steps
        return count > 0 if hold_steps is None else (count > 0) & (count <= hold_steps)

    def apply(self, action: Tensors, memory: Tensors) -> Tensors:
        if VALID not in action or not (self.state_layout or self._is_named.any()):
            return action
        given, is_valid = self._actions.join(action), action[VALID][..., None] > 0

        def replaced(usual: tf.Tensor, wanted: tf.Tensor, applies: tf.Tensor) -> tf.Tensor:
            return tf.where(
                applies & self._is_legal(wanted, action[SCORES]) if self.spec.masked else applies, wanted, usual
            )

        fallback = given
        if self._is_named.any():
            safe = tf.zeros_like(given) + self._safe
            fallback = replaced(given, safe, is_finite(safe) & self._is_named)
        if self.state_layout:
            fallback = replaced(fallback, self._actions.clipped(memory[LAST_ACTION][..., :-1]), self.holds(memory))
        return action | self._actions.split(tf.where(is_valid, given, fallback))

    def remember(self, action: Tensors, memory: Tensors) -> Tensors:
        """A limited action goes on from the fallback, where the actuator now stands."""
        if LAST_ACTION not in memory:
            return memory
        promised, last = self.promised, with_valid_flag(self._actions.join(action))
        if VALID in action:
            before = failed = memory[LAST_ACTION]
            if promised.safe_action is not None:
                count = tf.minimum(tf.maximum(before[..., -1:], 1.0) + 1, 1.0 + (promised.hold_steps or 0))
                failed = tf.concat([last[..., :-1], count], -1)
            last = tf.where(action[VALID][..., None] > 0, last, failed)
        return memory | {LAST_ACTION: last}

    def for_member(self, name: str) -> Self:
        own, safe_action = self.spec.members[name], self.promised.safe_action
        if safe_action is not None:
            by_element = dict(zip(action_elements(self.spec), safe_action, strict=True))
            safe_action = [by_element[element] for element in action_elements(own)]
        valid_range = ranges.to_json(ranges.of_member(self.spec, self._valid_range, name))
        return self.with_arguments(spec=own, safe_action=safe_action, valid_range=valid_range or None)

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


def reading_checks(spec: EnvSpec, readings: Tensors) -> list[tf.Tensor]:
    """Bool tensors [batch, (agents,) n] that are false for a number that is not finite, or a code outside its space."""
    checks = []
    for name, leaf in observed_leaves(spec).items():
        values = tf.reshape(readings[name], [-1, *spec.team_shape, flat_size(spec, leaf)])
        if leaf.discrete:
            low, high = (spec.per_agent(bound).astype(np.int64) for bound in (leaf.low, leaf.high))
            checks.append((values >= low) & (values <= high))
        elif values.dtype == tf.float32:
            checks.append(is_finite(values))
    return checks
