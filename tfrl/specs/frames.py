"""An environment's spaces with an axis of stacked frames, and without it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Leaf


def stacked_spec(spec: EnvSpec, frames: int) -> EnvSpec:
    """Every observation leaf gains an axis of frames, oldest first, after the agents'. One frame needs no axis."""
    return spec if frames == 1 else _with_bounds(spec, frames, lambda bound, axis: np.stack([bound] * frames, axis))


def unstacked_spec(spec: EnvSpec) -> EnvSpec:
    return spec if spec.frames == 1 else _with_bounds(spec, 1, lambda bound, axis: np.asarray(bound.take(0, axis)))


def _with_bounds(spec: EnvSpec, frames: int, change: Callable[[np.ndarray, int], np.ndarray]) -> EnvSpec:
    axis = len(spec.team_shape)

    def changed(_: str, leaf: Leaf) -> Leaf:
        return Leaf(change(leaf.low, axis), change(leaf.high, axis), leaf.dtype, leaf.discrete)

    members = {name: _with_bounds(member, frames, change) for name, member in spec.members.items()}
    return replace(spec, observation=spaces.rebuild(spec.observation, "", changed), members=members, frames=frames)
