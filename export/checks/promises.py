"""Checks that a file keeps what its manifest promises: the fallback, the bounds of its readings, and the rate limit.

These checks do not ask the policy, so they would also find a fault that the policy shares with the file.
"""

import numpy as np

from tfrl.export.checks.probes import sample
from tfrl.specs.contract import LAST_ACTION, NEXT_STATE, STATE, VALID, Contract
from tfrl.specs.elements import as_columns, element_bounds, element_names, from_columns, observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.specs.safeguards import HOLD, Safeguards, action_bounds, per_element
from tfrl.specs.spaces import Arrays, joined
from tfrl.support.errors import VerificationError
from tfrl.support.text import say

_MOST_PROBED = 32  # elements of one array
_SMALLEST = np.finfo(np.float32).smallest_normal


def at_the_bounds(spec: EnvSpec, real: Arrays, rng: np.random.Generator) -> Arrays:
    """Real rows in which one reading lies on a bound of its Box, or just beyond it."""
    parts = [sample(real, 1, rng)]
    for name, leaf in observed_leaves(spec).items():
        if real[name].dtype == np.float32:
            low, high = element_bounds({name: leaf})
            places = rng.permutation(len(low))[:_MOST_PROBED]
            # Some runtimes read the number next to 0 as 0.
            below, above = np.nextafter(low, -np.inf) - _SMALLEST, np.nextafter(high, np.inf) + _SMALLEST
            for values in (low, below, high, above):
                parts.append(sample(real, len(places), rng))
                parts[-1][name].reshape(len(places), -1)[np.arange(len(places)), places] = values[places]
    return joined(parts)


def warn_of_readings_outside(spec: EnvSpec, real: Arrays) -> None:
    is_outside = _is_outside(spec, real) & (not spec.members)  # an absent agent's readings are zeros
    if is_outside.any():
        say(
            f"warning: {element_names(observed_leaves(spec))[is_outside.sum(0).argmax()]} leaves its Box in normal "
            f"running, so with --check-bounds {is_outside.any(1).mean():.1%} of the steps get the fallback. Widen the "
            "Box and train again, or drop the flag."
        )


def check_promises(contract: Contract, promised: Safeguards, inputs: Arrays, outputs: Arrays) -> None:
    spec, is_valid = contract.spec, outputs[VALID] != 0
    if promised.check_bounds and (_by_agent(spec, inputs).any(-1) & is_valid).any():
        raise VerificationError("it takes a reading outside its bounds for valid")
    if promised.fallback:
        _check_actions(contract, promised, inputs, outputs)
        _check_state_holds_still(contract, inputs, outputs)


def _check_actions(contract: Contract, promised: Safeguards, inputs: Arrays, outputs: Arrays) -> None:
    spec, is_valid = contract.spec, outputs[VALID] != 0
    actions = np.concatenate([outputs[name].reshape(*is_valid.shape, -1) for name in spec.action_leaves], -1)
    (low, high), is_code = action_bounds(spec), per_element(spec, lambda leaf: leaf.discrete)
    is_promised = ~is_valid[..., None] & ~(is_code & spec.masked)  # a mask overrules the fallback
    last, has_last = actions, np.zeros(actions.shape, bool)
    if LAST_ACTION in contract.state_layout:
        stored = inputs[STATE][..., contract.state_slices[LAST_ACTION]]
        last = np.clip(stored[..., :-1] + np.where(is_code, low, 0), low, high)
        has_last = (stored[..., -1:] > 0) & np.isfinite(stored[..., :-1])
    wanted = last if promised.fallback == HOLD else np.clip(np.array(promised.fallback), low, high)
    is_promised &= has_last | (promised.fallback != HOLD)
    if not np.isclose(actions, wanted, rtol=1e-6, atol=0)[is_promised].all():
        raise VerificationError("an invalid row does not give the fallback")
    if (
        promised.max_action_change
        and ((np.abs(actions - last) > promised.max_action_change) & has_last)[is_valid].any()
    ):
        raise VerificationError("an action changes by more than max_action_change")


def _check_state_holds_still(contract: Contract, inputs: Arrays, outputs: Arrays) -> None:
    for name, part in contract.state_slices.items():
        before, after = (state[..., part][outputs[VALID] == 0] for state in (inputs[STATE], outputs[NEXT_STATE]))
        if name != LAST_ACTION and not np.array_equal(before, after, equal_nan=True):
            raise VerificationError(f"an invalid row moves the state's {name}")


def _is_outside(spec: EnvSpec, inputs: Arrays) -> np.ndarray:
    """[rows, elements]."""
    values, (low, high) = as_columns(observed_leaves(spec), inputs), element_bounds(observed_leaves(spec))
    return (values < low) | (values > high)


def _by_agent(spec: EnvSpec, inputs: Arrays) -> np.ndarray:
    """The same, as [rows, (agents,) elements]."""
    parts = from_columns(observed_leaves(spec), _is_outside(spec, inputs))
    return np.concatenate([part.reshape(len(part), *spec.team_shape, -1) for part in parts.values()], -1)
