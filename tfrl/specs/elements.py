"""The single numbers in an observation or an action: their names, their bounds, and tables with a column for each."""

import math
from collections.abc import Mapping

import numpy as np

from tfrl.specs.about import About
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays, Leaf


def observed_leaves(spec: EnvSpec) -> dict[str, Leaf]:
    return {name: leaf for name, (_, leaf) in spec.observation_leaves.items()}


def element_names(leaves: Mapping[str, Leaf]) -> list[str]:
    """Such as observation_0, or observation_grid_2_1. A leaf with no axis keeps its own name."""
    return ["_".join([name, *map(str, index)]) for name, leaf in leaves.items() for index in np.ndindex(leaf.shape)]


def element_bounds(leaves: Mapping[str, Leaf]) -> tuple[np.ndarray, np.ndarray]:
    """As float32 rounds them, which is how a policy's inputs and outputs are compared with them."""
    with np.errstate(over="ignore"):
        low, high = (
            np.concatenate([getattr(leaf, side).ravel() for leaf in leaves.values()]).astype(np.float32)
            for side in ("low", "high")
        )
    return low, high


def as_columns(leaves: Mapping[str, Leaf], rows: Arrays) -> np.ndarray:
    """[rows, *shape] for each leaf -> float64 [rows, elements]."""
    parts = [rows[name].reshape(-1, math.prod(leaf.shape)) for name, leaf in leaves.items()]
    return np.concatenate(parts, 1, dtype=np.float64)


def from_columns(leaves: Mapping[str, Leaf], columns: np.ndarray) -> Arrays:
    """The reverse of `as_columns`, but for the types."""
    parts = np.split(columns, np.cumsum([math.prod(leaf.shape) for leaf in leaves.values()])[:-1], 1)
    return {name: part.reshape(-1, *leaf.shape) for (name, leaf), part in zip(leaves.items(), parts, strict=True)}


def about_elements(spec: EnvSpec) -> About:
    """The names and units of the spec's own elements. A team's are those of one member, and so fit none of them."""
    return About() if spec.members else spec.about or About()
