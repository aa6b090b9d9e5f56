"""The stages between a plant and a network, in their order. Drivers, the cloner and the policy all run them here."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Self, TypeVar

import tensorflow as tf

from tfrl.config.settings import Settings
from tfrl.networks.base import Layer
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.memory import join_state, split_state
from tfrl.policy.stages.base import RAW, Stage
from tfrl.policy.stages.critic_only import HideFromPolicy
from tfrl.policy.stages.preprocess import Preprocess
from tfrl.policy.stages.rate_limit import RateLimit, ShowLastAction
from tfrl.policy.stages.safeguards import Safeguard, reading_checks
from tfrl.policy.stages.stacking import FrameStack
from tfrl.policy.stages.tracking import Tracking
from tfrl.specs.contract import VALID
from tfrl.specs.env import EnvSpec
from tfrl.specs.safeguards import Safeguards
from tfrl.specs.spaces import Arrays
from tfrl.tensors.loops import join_leading
from tfrl.tensors.rollout import Rollout, Tensors

# From the plant to the network. Observations pass them in this order, and actions in the reverse.
STAGES: list[type[Stage]] = [
    HideFromPolicy,
    Safeguard,
    RateLimit,
    Preprocess,
    Tracking,
    ShowLastAction,
    FrameStack,
]

_Kind = TypeVar("_Kind", bound=Stage)
_SEEN, _MEMORY = "pipeline_seen_", "pipeline_memory"  # extras of a rollout


class Pipeline(Layer):
    """`spec` is the environment's, `policy_spec` the exported policy's, and `output_spec` the agent's."""

    def __init__(self, spec: EnvSpec, stages: Sequence[Stage] = ()) -> None:
        super().__init__("pipeline")
        self.spec, self.stages = spec, list(stages)
        self.output_spec = stages[-1].output_spec if stages else spec
        self.policy_spec = hidden.output_spec if (hidden := self.find(HideFromPolicy)) else spec
        self.state_layout = _layout_of(self.stages)
        self._successor_layout = _layout_of([stage for stage in stages if stage.needs_memory_for_successor])
        self.output_shape = (None, *spec.team_shape, None)

    @classmethod
    def of(cls, spec: EnvSpec, settings: Settings, builder: NetworkBuilder) -> Self:
        pipeline = cls(spec)
        for kind in STAGES:
            if stage := kind.of(pipeline, settings, builder):
                pipeline = cls(spec, [*pipeline.stages, stage])
        return pipeline

    def find(self, kind: type[_Kind]) -> _Kind | None:
        return next((stage for stage in self.stages if isinstance(stage, kind)), None)

    def calibrate(self, sample_readings: Callable[[], Arrays]) -> None:
        """The readings are sampled once, and only if a stage asks for them."""
        sample_once = cache(sample_readings)
        for stage in self.stages:
            stage.calibrate(sample_once)

    def checks(self, readings: Tensors) -> list[tf.Tensor]:
        """Bool tensors [batch, (agents,) n] that are false for an unusable reading."""
        # The encoder checks only what it is shown.
        checks = [] if self.output_spec is self.policy_spec else reading_checks(self.policy_spec, readings)
        return checks + [check for stage in self.stages for check in stage.checks(readings)]

    def memory_checks(self, memory: Tensors) -> list[tf.Tensor]:
        return [check for stage in self.stages for check in stage.memory_checks(memory)]

    def observe(self, inputs: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        """The inputs as the agent sees them, and the memory after them."""
        inputs = self._with_raw_readings(inputs)
        for stage in self.stages:
            inputs, memory = stage.observe(inputs, memory)
        return _without_raw_readings(inputs), memory

    def apply(self, action: Tensors, memory: Tensors) -> Tensors:
        """The action as the plant gets it."""
        for stage in reversed(self.stages):
            action = stage.apply(action, memory)
        return action

    def remember(self, action: Tensors, memory: Tensors, before: Tensors, present: tf.Tensor | None = None) -> Tensors:
        """The memory for the next step. An invalid row, or an agent that is not `present`, goes on from `before`."""
        for stage in reversed(self.stages):
            memory = stage.remember(action, memory)
            if VALID in action and not stage.remembers_invalid_rows:
                failed = before | self._changes_on_failure(stage, action, before)
                memory = memory | _only_where(action[VALID], stage.state_layout, memory, failed)
        return memory if present is None else memory | _only_where(present, self.state_layout, memory, before)

    def extras(self, inputs: Tensors, seen: Tensors, memory: Tensors) -> Tensors:
        """What a rollout must keep of a step for `seen_by_agent`. `memory` is that for the next step."""
        changed = {_SEEN + name: values for name, values in seen.items() if values is not inputs.get(name)}
        return changed | ({_MEMORY: join_state(memory, self._successor_layout)} if self._successor_layout else {})

    def seen_by_agent(self, rollout: Rollout) -> Rollout:
        """The rollout with the observations that the agent saw, and their successors as it would see them."""
        seen = {name.removeprefix(_SEEN): one for name, one in rollout.extras.items() if name.startswith(_SEEN)}
        extras = {name: one for name, one in rollout.extras.items() if not name.startswith((_SEEN, _MEMORY))}
        if not seen:
            return rollout._replace(extras=extras)
        seen = rollout.inputs | seen
        memory = {}
        if self._successor_layout:
            memory = split_state(join_leading(rollout.extras[_MEMORY]), self._successor_layout)
        later, seen_rows = self._with_raw_readings(join_leading(rollout.next_inputs)), join_leading(seen)
        for stage in self.stages:
            later, memory = stage.observe_successor(later, memory, seen_rows)
        later = {name: tf.reshape(rows, seen[name].shape) for name, rows in _without_raw_readings(later).items()}
        return rollout._replace(inputs={name: seen[name] for name in later}, next_inputs=later, extras=extras)

    @property
    def safeguards(self) -> Safeguards:
        """What a manifest promises."""
        guard, limit = self.find(Safeguard), self.find(RateLimit)
        promised = guard.promised if guard else Safeguards()
        return promised._replace(max_action_change=list(limit.max_action_change) if limit else None)

    def with_safeguards(self, promised: Safeguards) -> "Pipeline":
        """The same stages and weights, with another answer to unusable input."""
        guard = Safeguard(self.policy_spec, *promised[:-1])
        others = [stage for stage in self.stages if not isinstance(stage, Safeguard)]
        place = 1 if self.find(HideFromPolicy) else 0
        return Pipeline(self.spec, [*others[:place], guard, *others[place:]])

    def for_member(self, name: str) -> "Pipeline":
        return Pipeline(self.spec.members[name], [stage.for_member(name) for stage in self.stages])

    def _changes_on_failure(self, stage: Stage, action: Tensors, before: Tensors) -> Tensors:
        """Only under a safe action. While the last action is held, the plant goes on as it was."""
        guard = self.find(Safeguard)
        if not guard or guard.promised.safe_action is None:
            return {}
        changes = stage.remember_fallback(action, before)
        if not guard.state_layout:
            return changes
        return {name: tf.where(guard.holds(before), before[name], part) for name, part in changes.items()}

    def _with_raw_readings(self, inputs: Tensors) -> Tensors:
        return inputs | {RAW + name: inputs[name] for name in self.policy_spec.observation_leaves}


def _without_raw_readings(inputs: Tensors) -> Tensors:
    return {name: values for name, values in inputs.items() if not name.startswith(RAW)}


def _layout_of(stages: Sequence[Stage]) -> dict[str, int]:
    """`state` begins at the network's end, as stored runs and files have it."""
    return {name: width for stage in reversed(stages) for name, width in stage.state_layout.items()}


def _only_where(flag: tf.Tensor, names: Iterable[str], memory: Tensors, before: Tensors) -> Tensors:
    return {name: tf.where(flag[..., None] > 0, memory[name], before[name]) for name in names}
