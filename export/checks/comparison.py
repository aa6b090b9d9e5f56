"""Decides whether a file's outputs are the policy's. Needs only NumPy, so it also runs on a device."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfrl.export.tolerance import TOLERANCE, by_agent, error_scale
from tfrl.specs.contract import NEXT_STATE, SCORES, VALID, Contract
from tfrl.specs.env import MASK, EnvSpec
from tfrl.specs.safeguards import action_bounds, per_element
from tfrl.specs.spaces import Arrays, row_count, span_between
from tfrl.support.errors import VerificationError


class Agreement(NamedTuple):
    error: float  # the largest relative difference
    near_ties: int  # rows where another action was taken, whose score was equal within the tolerance


def check_contract(contract: Contract, inputs: Arrays, outputs: Arrays) -> None:
    """What holds whatever the weights: names, shapes, types, finite numbers, and actions that are allowed."""
    rows = row_count(inputs)
    wanted = {name: ((rows, *info.shape), info.dtype) for name, info in contract.outputs.items()}
    found = {name: (values.shape, values.dtype.name) for name, values in outputs.items()}
    if found != wanted:
        raise VerificationError(f"its outputs are {found}, not {wanted}")
    valid = outputs[VALID] != 0
    for name, values in outputs.items():
        if not np.isfinite(values).all():
            raise VerificationError(f"{name} is not finite")
    for name, leaf in contract.spec.action_leaves.items():
        with np.errstate(over="ignore"):
            low, high = (np.float32(bound) if leaf.dtype.kind == "f" else bound for bound in (leaf.low, leaf.high))
        if ((outputs[name] < low) | (outputs[name] > high)).any():
            raise VerificationError(f"{name} is outside its space")
    if MASK in inputs and not np.take_along_axis(inputs[MASK], _chosen(contract.spec, outputs), -1)[valid].all():
        raise VerificationError("it takes an action that the mask forbids")


def compare(
    contract: Contract,
    expected: Arrays,
    actual: Arrays,
    tolerance: float = TOLERANCE,
    slack: Mapping[str, np.ndarray] | None = None,
) -> Agreement:
    """Raises unless every row agrees. `slack` is a further absolute allowance for each agent of each row."""
    spec = contract.spec
    if not np.array_equal(expected[VALID], actual[VALID]):
        raise VerificationError("valid differs")
    sizes = {name: error_scale(contract, name, values) for name, values in expected.items()}
    allowed = {name: tolerance * size + (slack[name] if slack else 0) for name, size in sizes.items()}

    tied = np.zeros(expected[VALID].shape, bool)
    if spec.choices:
        best, taken = (np.take_along_axis(expected[SCORES], _chosen(spec, side), -1) for side in (expected, actual))
        if (best - taken > 2 * allowed[SCORES]).any():
            raise VerificationError(f"it takes another action in {(best != taken).any(-1).sum()} of {tied.size} rows")
        tied = (_chosen(spec, expected) != _chosen(spec, actual)).any(-1)
        if (tied & (expected[VALID] == 0)).any():  # where all scores are equal
            raise VerificationError("it falls back on another action")

    worst = 0.0
    for name in expected:
        leaf = spec.action_leaves.get(name)
        if leaf and leaf.discrete:
            continue
        gap = difference(spec, expected[name], actual[name])
        if name == NEXT_STATE:  # it may record the action, which a tie changes
            gap[tied] = 0
        elif leaf and expected[name].dtype.kind == "i" and (gap == 1).sum() <= 1 + gap.size // 200:
            gap[gap == 1] = 0  # a rare value halfway between two integers
        if not (gap <= allowed[name]).all():
            raise VerificationError(f"{name} differs by up to {gap.max():.3g}")
        worst = max(worst, float((gap / sizes[name]).max()))
    return Agreement(worst, int(tied.sum()))


def stray_of_actions(spec: EnvSpec, expected: Arrays, actual: Arrays) -> float:
    """The mean distance between two sets of actions as a share of the range, in the element where it is largest."""
    gaps = np.concatenate([difference(spec, expected[name], actual[name]) for name in spec.action_leaves], -1)
    span = np.maximum(span_between(*action_bounds(spec), 2), 1e-30)
    return float(np.where(per_element(spec, lambda leaf: leaf.discrete), gaps > 0, gaps / span).mean(0).max())


def difference(spec: EnvSpec, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Absolute, as [rows, (agents,) n]. A NaN or an infinity that both sides have is no difference."""
    left, right = by_agent(spec, left), by_agent(spec, right)
    with np.errstate(invalid="ignore"):
        return np.where((left == right) | (np.isnan(left) & np.isnan(right)), 0, np.abs(left - right))


def _chosen(spec: EnvSpec, outputs: Arrays) -> np.ndarray:
    """Where in `scores` each discrete decision fell, as [rows, (agents,) decisions]."""
    discrete = [by_agent(spec, outputs[name] - leaf.low) for name, leaf in spec.action_leaves.items() if leaf.discrete]
    return np.concatenate(discrete, -1).astype(int) + np.cumsum([0, *spec.choices[:-1]])
