"""Tries a written file against the trained policy, on single inputs and over whole episodes."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tfrl.export.checks import probes
from tfrl.export.checks.comparison import check_contract, compare
from tfrl.export.checks.probes import Recorder, rows_of
from tfrl.runtime.local import in_batches_of
from tfrl.specs.contract import VALID, Contract, PolicyFunction
from tfrl.specs.spaces import Arrays, row_count
from tfrl.support.errors import VerificationError

# Plays that many episodes, always the same ones, and gives their returns.
Play: TypeAlias = Callable[[PolicyFunction, Contract, int], np.ndarray]

EPISODES = 16
SCORED_EPISODES = 100  # where a difference in return decides: quantisation and `--against`
_REAL_ROWS, _FEWEST_REAL_ROWS, _REAL_VALUES = 512, 64, 2**22  # large images get fewer rows


class Verifier:
    def __init__(
        self, policy: PolicyFunction, contract: Contract, play: Play, batch_size: int | None, hidden_choices: bool
    ) -> None:
        self._hidden_choices = hidden_choices
        self.policy, self._contract, self._play, self._batch_size = policy, contract, play, batch_size
        rng = np.random.default_rng(0)
        recorder = Recorder(policy)
        self.returns = play(recorder, contract, EPISODES)
        self.visited, _ = recorder.recording()
        row_size = sum(values[0].size for values in self.visited.values())
        rows = max(_FEWEST_REAL_ROWS, min(_REAL_ROWS, _REAL_VALUES // row_size))
        self.real = probes.sample(self.visited, rows, rng)
        self._extreme = probes.extreme(contract, self.real, rng)
        self._slack = probes.rounding_slack(policy, contract, self._extreme, rng)
        # A batch as long as the observation exposes a graph that mixes up the two axes.
        width = min(next(iter(self.real.values()))[0].size, rows)
        self._sizes = [batch_size] if batch_size else sorted({1, 2, 33, width, rows})
        self._expected = policy(self.real), policy(self._extreme)

    @cached_property
    def scored_returns(self) -> np.ndarray:
        return self.score(self.policy, self._contract)

    def score(self, function: PolicyFunction, contract: Contract) -> np.ndarray:
        return self._play(function, contract, SCORED_EPISODES)

    def check_exact(self, file: PolicyFunction) -> dict[str, Any]:
        """Raises unless the file is the policy, up to rounding."""
        agreements = []
        for size in self._sizes:
            real, extreme = (in_batches_of(size, file)(inputs) for inputs in (self.real, self._extreme))
            agreements.append(self._agree(self.real, self._expected[0], real, f"in batches of {size}"))
            self._agree(self._extreme, self._expected[1], extreme, "on extreme inputs", self._slack)
        # Judged on the states that the file itself reaches, so chaos can part the episodes without hiding a fault.
        recorder = Recorder(in_batches_of(self._batch_size, file))
        returns = self._play(recorder, self._contract, EPISODES)
        met, answered = recorder.recording()
        agreements.append(self._agree(met, self.policy(met), answered, "in its own episodes"))
        change, standard_error = paired_change(self.returns, returns)
        if abs(change) > 0.01 * np.abs(self.returns).mean() + 5 * standard_error + 1e-6:
            raise VerificationError(f"it scores {returns.mean():.6g} where the policy scores {self.returns.mean():.6g}")
        return {
            "batch_sizes": self._sizes,
            "rows": row_count(self.real) + row_count(self._extreme) + row_count(met),
            "max_error": max(agreement.error for agreement in agreements),
            "near_ties": max(agreement.near_ties for agreement in agreements),
            **self._report(file, returns, self.returns),
        }

    def check_quantized(self, file: PolicyFunction, tolerance: float) -> dict[str, Any]:
        """Raises unless the file keeps the contract, treats rows independently and loses little return."""
        inputs = probes.joined([self.real, self._extreme])
        expected = self.policy(inputs)
        alone = in_batches_of(self._sizes[0], file)(inputs)
        check_contract(self._contract, inputs, alone)
        if not np.array_equal(alone[VALID], expected[VALID]):
            raise VerificationError("valid differs")
        order = np.random.default_rng(0).permutation(row_count(inputs))
        together = in_batches_of(self._sizes[-1], file)(rows_of(inputs, order))
        agreeing = 0
        for place, row in enumerate(order):
            with suppress(VerificationError):
                compare(self._contract, rows_of(alone, np.array([row])), rows_of(together, np.array([place])))
                agreeing += 1
        if agreeing < 0.99 * len(order):  # a last-bit difference can tip a rare value into the next int8 step
            raise VerificationError(f"{len(order) - agreeing} of {len(order)} rows depend on the rest of their batch")
        before, after = self.scored_returns, self.score(in_batches_of(self._batch_size, file), self._contract)
        if -paired_change(before, after)[0] > tolerance * abs(before.mean()):
            raise VerificationError(
                f"its return falls from {before.mean():.6g} to {after.mean():.6g}, by more than the tolerance of "
                f"{tolerance:g} of the return; try float16, or raise --tolerance"
            )
        return self._report(file, after, before)

    def _agree(self, inputs: Arrays, expected: Arrays, outputs: Arrays, where: str, slack: Arrays | None = None) -> Any:
        try:
            check_contract(self._contract, inputs, outputs)
            tipped = 0
            if self._hidden_choices:
                expected, tipped = probes.tip_close_calls(self.policy, inputs, expected, outputs)
            agreement = compare(self._contract, expected, outputs, slack=slack)
            return agreement._replace(near_ties=agreement.near_ties + tipped)
        except VerificationError as error:
            raise VerificationError(f"{where}, {error}") from error

    def _report(self, file: PolicyFunction, returns: np.ndarray, reference: np.ndarray) -> dict[str, Any]:
        one_call = probes.sample(self.real, self._batch_size or 1, np.random.default_rng(0))
        return {
            "episodes": len(returns),
            "mean_return": float(returns.mean()),
            "policy_mean_return": float(reference.mean()),
            "median_microseconds": latency(file, one_call, 200)[0],
        }


def paired_change(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The mean change over the episodes that both played, and its standard error."""
    shared = min(len(before), len(after))
    changes = after[:shared] - before[:shared]
    return float(changes.mean()), float(changes.std(ddof=1) / np.sqrt(shared))


def latency(function: PolicyFunction, inputs: Arrays, calls: int) -> tuple[float, float]:
    """The median and 99th percentile of one call, in microseconds."""
    times = []
    for _ in range(calls + 10):
        started = time.perf_counter()
        function(inputs)
        times.append(time.perf_counter() - started)
    median, tail = np.percentile(times[10:], [50, 99]) * 1e6
    return round(float(median), 1), round(float(tail), 1)
