"""Checks that a file keeps what its manifest promises: the fallback, its readings' valid range, and the rate limit.

These checks do not ask the policy, so they would also find a fault that the policy shares with the file.
"""

import numpy as np

from tfrl.export.checks.probes import sample
from tfrl.specs import ranges
from tfrl.specs.contract import LAST_ACTION, NEXT_STATE, STATE, VALID, Contract, PolicyFunction
from tfrl.specs.safeguards import Safeguards, action_bounds, per_element
from tfrl.specs.spaces import Arrays, joined
from tfrl.specs.takeover import RECENT_ACTIONS, can_take_over, state_after
from tfrl.specs.tracked import INTEGRAL, KEPT_ON_FALLBACK
from tfrl.support.errors import VerificationError

_MOST_PROBED = 32  # elements of one array
_MOST_FAILURES = 6  # in a row
_SMALLEST = np.finfo(np.float32).smallest_normal
_GARBAGE = np.float32(1e30)  # a state of this size may or may not be one that the policy left


def failures(
    policy: PolicyFunction, contract: Contract, promised: Safeguards, real: Arrays, rng: np.random.Generator
) -> Arrays:
    """Real rows with one reading on or just beyond an end of its range, with a lasting failure, or with garbage."""
    parts = [sample(real, 1, rng)]
    for name, ends in ranges.from_json(contract.spec, promised.valid_range or {}).items():
        if real[name].dtype == np.float32:
            low, high = ends.reshape(2, -1)
            # Some runtimes read the number next to 0 as 0.
            below, above = np.nextafter(low, -np.inf) - _SMALLEST, np.nextafter(high, np.inf) + _SMALLEST
            for values in (low, below, high, above):
                if len(places := rng.permutation(np.flatnonzero(np.abs(values) < _GARBAGE))[:_MOST_PROBED]):
                    parts.append(sample(real, len(places), rng))
                    parts[-1][name].reshape(len(places), -1)[np.arange(len(places)), places] = values[places]
    if STATE in real:
        sound = sample(real, 2, rng)
        parts.append(sound | {STATE: np.full_like(sound[STATE], _GARBAGE)})
        if can_take_over(contract, bool(promised.max_action_change)):
            taken = rng.uniform(*(bound.clip(-1e6, 1e6) for bound in action_bounds(contract.spec))).astype(np.float32)
            parts.append(sound | {STATE: 0 * sound[STATE] + state_after(contract, taken)})
            parts.append(sound | {STATE: policy(parts[-1])[NEXT_STATE]})
        floats = [name for name in contract.spec.policy_inputs if real[name].dtype == np.float32]
        failed = sound | {name: np.full_like(sound[name], np.nan) for name in floats[:1]}
        for _ in range(min((promised.hold_steps or 0) + 1, _MOST_FAILURES)):
            failed = failed | {STATE: policy(failed)[NEXT_STATE]}
            parts += [failed, sound | {STATE: failed[STATE]}]
    return joined(parts)


def check_promises(contract: Contract, promised: Safeguards, inputs: Arrays, outputs: Arrays) -> None:
    is_valid = outputs[VALID] != 0
    for is_outside in ranges.is_outside(ranges.from_json(contract.spec, promised.valid_range or {}), inputs).values():
        if (is_outside.reshape(*is_valid.shape, -1).any(-1) & is_valid).any():
            raise VerificationError("it takes a reading outside its bounds for valid")
    state = inputs.get(STATE, np.zeros((*is_valid.shape, 0), np.float32))
    is_damaged = np.asarray(~np.isfinite(state).all(-1))
    if (is_damaged & is_valid).any():
        raise VerificationError("it takes a damaged state for valid")
    state = np.where(is_damaged[..., None], 0, state)
    is_known = np.asarray((np.abs(state) < _GARBAGE).all(-1))
    _check_actions(contract, promised, state, outputs, is_known)
    if STATE in inputs:
        _check_memory(contract, promised, state[is_known & ~is_valid], outputs[NEXT_STATE][is_known & ~is_valid])


def _check_memory(contract: Contract, promised: Safeguards, state: np.ndarray, next_state: np.ndarray) -> None:
    """Of invalid rows, whose readings must leave no trace."""
    can_fade = promised.safe_action is not None and RECENT_ACTIONS in contract.state_layout
    falls_back = ~_holds(contract, promised, state) & can_fade
    for name, part in contract.state_slices.items():
        before, after = state[..., part], next_state[..., part]
        is_right = after == before
        if name == INTEGRAL:
            is_right = np.where(falls_back, np.isclose(after, KEPT_ON_FALLBACK * before, 1e-6, _SMALLEST), is_right)
        elif name == RECENT_ACTIONS:
            is_right |= falls_back & np.isfinite(after)
        if name != LAST_ACTION and not is_right.all():
            raise VerificationError(f"an invalid row moves the state's {name} wrongly")
        if name == LAST_ACTION and promised.hold_steps:
            counted = np.minimum(np.maximum(before[:, -1], 1) + 1, promised.hold_steps + 1)
            if not np.array_equal(after[:, -1], counted):
                raise VerificationError("it miscounts the steps for which it has held the action")


def _holds(contract: Contract, promised: Safeguards, state: np.ndarray) -> np.ndarray:
    """Bool [..., 1]: whether an invalid row must repeat the last action."""
    if LAST_ACTION not in contract.state_layout:
        return np.zeros((*state.shape[:-1], 1), bool)
    count = state[..., contract.state_slices[LAST_ACTION]][..., -1:]
    return (count > 0) & (count <= (np.inf if promised.hold_steps is None else promised.hold_steps))


def _check_actions(
    contract: Contract, promised: Safeguards, state: np.ndarray, outputs: Arrays, is_known: np.ndarray
) -> None:
    spec, is_valid = contract.spec, outputs[VALID] != 0
    actions = np.concatenate([outputs[name].reshape(*is_valid.shape, -1) for name in spec.action_leaves], -1)
    (low, high), is_code = action_bounds(spec), per_element(spec, lambda leaf: leaf.discrete)
    last, count = actions, np.zeros(actions.shape)
    if LAST_ACTION in contract.state_layout:
        stored = state[..., contract.state_slices[LAST_ACTION]]
        last, count = np.clip(stored[..., :-1] + np.where(is_code, low, 0), low, high), stored[..., -1:]
    safe = np.clip(np.array(promised.safe_action or [None], np.float64), low, high)
    wanted = np.where(_holds(contract, promised, state), last, safe)
    is_promised = (is_known & ~is_valid)[..., None] & ~np.isnan(wanted)
    is_promised &= ~(is_code & spec.masked)  # a mask overrules the fallback
    if not np.isclose(actions, wanted, rtol=1e-6, atol=0)[is_promised].all():
        raise VerificationError("an invalid row does not give the fallback")
    limit = promised.max_action_change
    if limit and ((np.abs(actions - last) > limit) & (count > 0))[is_valid].any():
        raise VerificationError("an action changes by more than max_action_change")
