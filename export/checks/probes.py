"""The inputs that files are tried on: real ones, recorded from episodes, and extreme ones made from those."""

import numpy as np

from tfrl.export.checks.comparison import compare, difference
from tfrl.specs.contract import NEXT_STATE, STATE, Contract, PolicyFunction
from tfrl.specs.env import MASK
from tfrl.specs.spaces import Arrays, Leaf, copied, joined, row_count, rows_of
from tfrl.support.errors import VerificationError

_MAGNITUDES = (0.0, 1.0, 1e3, 1e6, 3e38)
_ACROSS_MACHINES = 1e-3  # in the measure of `compare`
_MOST_EXTREMES = 1024


def distinct_rows(*batches: Arrays) -> np.ndarray:
    """The first place of each row, read across all the batches. A fixed start repeats its rows many times."""
    columns = [values.reshape(len(values), -1) for batch in batches for values in batch.values()]
    places = {b"".join(column[row].tobytes() for column in columns): row for row in reversed(range(len(columns[0])))}
    return np.sort(list(places.values()))


def sample(real: Arrays, rows: int, rng: np.random.Generator) -> Arrays:
    return rows_of(real, rng.choice(row_count(real), rows, replace=rows > row_count(real)))


def for_contract(stored: Arrays, policy: PolicyFunction, contract: Contract) -> Arrays:
    """A run's stored inputs. What `state` they lack, such as the action that a fallback holds, the policy fills in."""
    rows = {name: stored[name] for name in contract.spec.policy_inputs}
    if STATE not in contract.inputs:
        return rows
    known = stored.get(STATE, np.zeros((row_count(rows), *contract.spec.team_shape, 0), np.float32))
    known = known[..., : contract.state_size]  # this export may hold no action, where the run did
    start = np.pad(known, [(0, 0)] * (known.ndim - 1) + [(0, contract.state_size - known.shape[-1])])
    following = np.roll(policy(rows | {STATE: start})[NEXT_STATE], 1, 0)
    return rows | {STATE: np.concatenate([known, following[..., known.shape[-1] :]], -1)}


def difference_from(
    policy: PolicyFunction, contract: Contract, inputs: Arrays, outputs: Arrays, has_hidden_choices: bool
) -> str | None:
    """How the policy differs from one that gave these outputs, perhaps on another kind of processor."""
    now = policy(inputs)
    if has_hidden_choices:
        now, _ = tip_close_calls(policy, inputs, now, outputs)
    try:
        compare(contract, now, outputs, _ACROSS_MACHINES)
    except VerificationError as error:
        return str(error)
    return None


def most_extreme(contract: Contract, real: Arrays) -> Arrays:
    """The rows in which each element of the observation is lowest and highest, without their state."""
    columns = np.concatenate([real[name].reshape(row_count(real), -1) for name in contract.spec.observation_leaves], 1)
    rows = np.unique([columns.argmin(0), columns.argmax(0)])[:_MOST_EXTREMES]
    return rows_of({name: real[name] for name in contract.spec.policy_inputs}, rows)


def rare(contract: Contract, visited: Arrays, extremes: Arrays | None, rng: np.random.Generator) -> Arrays:
    """Real rows that a few episodes may miss: training's most extreme ones, and every discrete code.

    Training's rows hold no state, so each comes once as an episode's start and once with a state that was visited.
    """
    parts = [_recoded(contract, sample(visited, 64, rng), rng)]
    if extremes is not None:
        parts.append(sample(visited, row_count(extremes), rng) | extremes)
        if STATE in visited:
            parts.append(extremes | {STATE: np.zeros_like(parts[-1][STATE])})
    return joined(parts)


def extreme(contract: Contract, real: Arrays, rng: np.random.Generator) -> Arrays:
    """Rows that episodes do not reach: wide, huge, oddly masked, and not finite."""
    parts = [_varied(contract, sample(real, 96, rng), rng)]
    for magnitude in _MAGNITUDES:
        part = _varied(contract, sample(real, 8, rng), rng)
        for name in contract.spec.observation_leaves:
            if part[name].dtype == np.float32:
                part[name] = (magnitude * rng.choice([-1, 1], part[name].shape)).astype(np.float32)
        parts.append(part)
    for name in (name for name, values in real.items() if values.dtype == np.float32):
        part = sample(real, 4, rng)  # the last row stays sound, beside the others
        flat = part[name].reshape(4, -1)
        flat[[0, 1, 2], rng.integers(flat.shape[1], size=3)] = np.nan, np.inf, -np.inf
        parts.append(part)
    if MASK in real:
        parts.append(sample(real, 2, rng))
        parts[-1][MASK][:] = 0
    rows = joined(parts)
    return rows_of(rows, rng.permutation(row_count(rows)))


def _recoded(contract: Contract, rows: Arrays, rng: np.random.Generator) -> Arrays:
    for name, (_, leaf) in contract.spec.observation_leaves.items():
        if leaf.discrete:
            rows[name] = _any_within(leaf, rows[name], rng)
    return rows


def _any_within(leaf: Leaf, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    low, high = leaf.low.astype(np.int64), leaf.high.astype(np.int64)
    return rng.integers(low, high, like.shape, endpoint=True).astype(like.dtype)


def _varied(contract: Contract, rows: Arrays, rng: np.random.Generator) -> Arrays:
    for name, (_, leaf) in contract.spec.observation_leaves.items():
        values = rows[name]
        if values.dtype == np.float32:
            centre, spread = values.mean(0, np.float64), values.std(0, np.float64)
            spread = np.where(spread > 0, 2 * spread, 1)
            rows[name] = rng.normal(centre, spread, values.shape).clip(-3e38, 3e38).astype(np.float32)
        else:
            rows[name] = _any_within(leaf, values, rng)
    if MASK in rows:
        rows[MASK] = rng.choice(np.array([0, 1, 1, -2.5], np.float32), rows[MASK].shape)
    return rows


def _nudged(inputs: Arrays, share: float, rng: np.random.Generator) -> Arrays:
    names = [name for name, values in inputs.items() if values.dtype == np.float32 and name not in (MASK, STATE)]
    factors = {name: rng.uniform(1 - share, 1 + share, inputs[name].shape) for name in names}
    return inputs | {name: (inputs[name] * factors[name]).astype(np.float32) for name in names}


def tip_close_calls(policy: PolicyFunction, inputs: Arrays, expected: Arrays, actual: Arrays) -> tuple[Arrays, int]:
    """Where a file branched otherwise on a knife's edge, the policy's outputs for that branch, and how many rows.

    Only a rare row is excused, and only if the policy itself takes the file's branch within rounding of that input.
    """
    same = np.isclose(expected[NEXT_STATE], actual[NEXT_STATE], equal_nan=True)
    rows = np.flatnonzero(~same.reshape(len(same), -1).all(-1))
    if not 0 < len(rows) <= 1 + len(same) // 200:
        return expected, 0
    expected, rng = copied(expected), np.random.default_rng(0)
    for row in rows:
        nearby = policy(_nudged(rows_of(inputs, np.full(64, row)), 1e-5, rng))
        for match in np.flatnonzero((nearby[NEXT_STATE] == actual[NEXT_STATE][row]).reshape(64, -1).all(-1))[:1]:
            for name, values in expected.items():
                values[row] = nearby[name][match]
    return expected, len(rows)


def rounding_slack(policy: PolicyFunction, contract: Contract, inputs: Arrays, rng: np.random.Generator) -> Arrays:
    """How far rounding alone moves each output. Huge inputs can cancel in a sum, and no two runtimes then agree."""
    spec, expected = contract.spec, policy(inputs)
    moves: dict[str, list[np.ndarray]] = {name: [] for name in expected}
    for _ in range(8):
        outputs = policy(_nudged(inputs, 1e-6, rng))
        for name, values in outputs.items():
            moves[name].append(difference(spec, expected[name], values))
    return {name: 4 * np.concatenate(gaps, -1).max(-1, keepdims=True) for name, gaps in moves.items()}
