"""The named tensors of a policy, which are the same in the run and in every exported format."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from tfrl.specs.env import EnvSpec, TensorInfo
from tfrl.specs.spaces import Arrays

STATE = "state"
NEXT_STATE = "next_state"
VALID = "valid"
SCORES = "scores"
LAST_ACTION = "last_action"  # a slice of `state`: the elements of the previous action, and then a 1

# A policy in any runtime: batched named inputs to batched named outputs.
PolicyFunction: TypeAlias = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Contract:
    spec: EnvSpec
    state_layout: Mapping[str, int] = field(default_factory=dict)  # the width of each named slice, in order

    @property
    def state_size(self) -> int:
        return sum(self.state_layout.values())

    @cached_property
    def state_slices(self) -> dict[str, slice]:
        slices, start = {}, 0
        for name, width in self.state_layout.items():
            slices[name] = slice(start, start + width)
            start += width
        return slices

    def _state(self, name: str) -> dict[str, TensorInfo]:
        return {name: TensorInfo((*self.spec.team_shape, self.state_size), "float32")} if self.state_size else {}

    @cached_property
    def inputs(self) -> dict[str, TensorInfo]:
        return self.spec.policy_inputs | self._state(STATE)

    @cached_property
    def outputs(self) -> dict[str, TensorInfo]:
        outputs = self.spec.action_outputs | {VALID: TensorInfo(self.spec.team_shape, "float32")}
        if self.spec.choices:
            outputs[SCORES] = TensorInfo((*self.spec.team_shape, sum(self.spec.choices)), "float32")
        return outputs | self._state(NEXT_STATE)

    def to_json(self) -> dict[str, Any]:
        state = [{"name": name, "start": part.start, "stop": part.stop} for name, part in self.state_slices.items()]
        return {"spaces": self.spec.to_json(), "state": state}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Contract":
        layout = {part["name"]: part["stop"] - part["start"] for part in stored["state"]}
        return Contract(EnvSpec.from_json(stored["spaces"]), layout)
