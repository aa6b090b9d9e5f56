"""How far two runtimes' outputs may lie apart."""

import numpy as np

from tfrl.specs.contract import LAST_ACTION, NEXT_STATE, Contract
from tfrl.specs.env import EnvSpec
from tfrl.specs.safeguards import action_bounds
from tfrl.specs.spaces import span_between

# Relative to an output's size. Runtimes differ by about 1e-6, since they round sums in different orders.
TOLERANCE = 5e-5
_MASKED_BELOW = -1e29


def by_agent(spec: EnvSpec, values: np.ndarray) -> np.ndarray:
    """As float64 [rows, (agents,) n]."""
    return values.reshape(len(values), *spec.team_shape, -1).astype(np.float64)


def error_scale(contract: Contract, name: str, expected: np.ndarray) -> np.ndarray:
    """What an error is measured against: an action's half range, or the largest value in the row or a state's slice."""
    expected = by_agent(contract.spec, expected)
    magnitude = np.where(np.isfinite(expected) & (expected > _MASKED_BELOW), np.abs(expected), 0)
    if leaf := contract.spec.action_leaves.get(name):
        half_range = contract.spec.per_agent(span_between(leaf.low, leaf.high, 0) / 2)
        return np.maximum(magnitude, np.where(half_range > 0, half_range, 1))
    if name != NEXT_STATE:
        return np.maximum(magnitude.max(-1, keepdims=True), 1)
    for slice_name, part in contract.state_slices.items():  # a reading of 300 must not excuse an error in an integral
        magnitude[..., part] = magnitude[..., part].max(-1, keepdims=True)
        if slice_name == LAST_ACTION:
            half_range = span_between(*action_bounds(contract.spec), 0).max() / 2
            magnitude[..., part] = np.maximum(magnitude[..., part], half_range)
    return np.maximum(magnitude, 1)
