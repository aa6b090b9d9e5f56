"""What the readers of logs are told, and what they return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays, span_between

_MARGIN = 0.05  # of the range


@dataclass(frozen=True)
class LogOptions:
    columns: Mapping[str, str] = field(default_factory=dict)  # the logs' own heading for each of tfrl's
    gaps: Literal["refuse", "split"] = "refuse"  # what a gap in time, or an unusable value, leads to


class Episode(NamedTuple):
    """Arrays are [steps, ...], and a team's are [steps, agents, ...]."""

    inputs: Arrays  # the policy's, and a team's `alive`
    actions: Arrays


class Recording(NamedTuple):
    episodes: list[Episode]
    step_seconds: float | None  # None where the logs have no times, or do not say in what unit


def is_near_bounds(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A recorded value may overshoot its bounds a little. One that is far beyond them has other units."""
    margin = _MARGIN * span_between(low, high, 1)
    return (values >= low - margin) & (values <= high + margin)


def as_actions(spec: EnvSpec, values: Arrays) -> Arrays:
    """Within the bounds, and in the types of a policy's outputs."""
    infos = spec.action_outputs
    return {
        name: values[name].clip(leaf.low, leaf.high).astype(infos[name].dtype)
        for name, leaf in spec.action_leaves.items()
    }
