"""The `state` with which a policy takes over from another controller, without a bump."""

import numpy as np

from tfrl.specs.contract import LAST_ACTION, Contract
from tfrl.specs.safeguards import action_bounds, centre_and_half_range, per_element

RECENT_ACTIONS = "recent_actions"  # a slice of `state` under `track`: moving averages of the action, and then a flag
# The flag is 1 in normal running. It counts down from the sum of these two to the first, while the action moves from
# the other controller's to the policy's own.
TAKEN_OVER, TAKEOVER_STEPS = 10, 10


def can_take_over(contract: Contract, has_rate_limit: bool, can_blend: bool = True) -> bool:
    """Files of the first release cannot blend."""
    is_float = per_element(contract.spec, lambda leaf: leaf.dtype.kind == "f").all()
    return bool(is_float) and (has_rate_limit or (can_blend and RECENT_ACTIONS in contract.state_layout))


def takeover_terms(contract: Contract, can_blend: bool = True) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The state is `action[..., place] * factor + constant`, for an action [(agents,) elements] within its bounds."""
    low, high = action_bounds(contract.spec)
    size, shape = low.shape[-1], (*contract.spec.team_shape, contract.state_size)
    place, factor, constant = (
        np.zeros(contract.state_size, int),
        np.zeros(shape, np.float32),
        np.zeros(shape, np.float32),
    )
    for name, part in contract.state_slices.items():
        if name in (LAST_ACTION, RECENT_ACTIONS):
            elements = slice(part.start, part.stop - 1)
            place[elements], factor[..., elements] = np.arange(part.stop - 1 - part.start) % size, 1
            constant[..., part.stop - 1] = TAKEN_OVER + TAKEOVER_STEPS if name == RECENT_ACTIONS and can_blend else 1
            if name == RECENT_ACTIONS:
                middle, half_range = (ends[..., place[elements]] for ends in centre_and_half_range(low, high))
                factor[..., elements] = 1 / np.where(half_range > 0, half_range, 1)
                constant[..., elements] = -middle * factor[..., elements]
    return place, factor, constant


def state_after(contract: Contract, action: np.ndarray, can_blend: bool = True) -> np.ndarray:
    place, factor, constant = takeover_terms(contract, can_blend)
    return action[..., place] * factor + constant
