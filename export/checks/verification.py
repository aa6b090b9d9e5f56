"""Tries a written file against the trained policy, on single inputs and over whole episodes."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tfrl.export.checks import probes
from tfrl.export.checks.comparison import TOLERANCE, Agreement, check_contract, compare, difference, stray_of_actions
from tfrl.export.checks.promises import check_promises, failures
from tfrl.export.checks.returns import Play, ReturnJudge
from tfrl.export.checks.timing import latency
from tfrl.export.tolerance import error_scale
from tfrl.runtime.local import in_batches_of
from tfrl.specs import ranges
from tfrl.specs.contract import VALID, Contract, PolicyFunction
from tfrl.specs.recording import Recorder
from tfrl.specs.safeguards import Safeguards
from tfrl.specs.spaces import Arrays, copied, joined, row_count, rows_of
from tfrl.support.errors import VerificationError

EPISODES = 16
_REAL_ROWS, _FEWEST_REAL_ROWS, _REAL_VALUES = 512, 64, 2**22  # large images get fewer rows
# On rare inputs, in the measure of `compare`; and the most that rounding on usual ones may add to that.
_QUANTIZED_TOLERANCE, _MOST_ROUNDING = 0.1, 0.2
_NO_PROMISE = Safeguards()


class Verifier:
    def __init__(
        self,
        policy: PolicyFunction,
        contract: Contract,
        play: Play | None,
        *,
        batch_size: int | None = None,
        episodes: int | None = None,
        extremes: Arrays | None = None,
        hidden_choices: bool = False,
        promised: Safeguards = _NO_PROMISE,
        stored: Arrays | None = None,
    ) -> None:
        """`extremes` are the most extreme inputs of training. Without `play`, the `stored` inputs are the real ones."""
        self.policy, self._contract, self._play, self._batch_size = policy, contract, play, batch_size
        self._episodes, self._hidden_choices, self._promised = episodes or EPISODES, hidden_choices, promised
        rng, recorder = np.random.default_rng(0), Recorder(policy, contract)
        self.returns = play(recorder, contract, self._episodes).returns if play else np.zeros(0)
        self.visited, self.ranges = stored or recorder.recording(), recorder.ranges
        if stored:
            ranges.include(contract.spec, self.ranges, stored)
        self.rare = probes.rare(contract, self.visited, extremes, rng)
        self.judge = play and ReturnJudge(play, self.visited, contract, episodes)
        self._against_policy = self.judge and self.judge.against((policy, contract), is_same_policy=True)
        row_size = sum(values[0].size for values in self.visited.values())
        self._rows = max(_FEWEST_REAL_ROWS, min(_REAL_ROWS, _REAL_VALUES // row_size))
        self.real = joined([probes.sample(self.visited, self._rows, rng), self.rare])
        extreme = probes.extreme(contract, self.visited, rng)
        self._extreme = joined([extreme, failures(policy, contract, promised, self.visited, rng)])
        self._slack = probes.rounding_slack(policy, contract, self._extreme, rng)
        # A batch as long as the observation exposes a graph that mixes up the two axes.
        width = min(next(iter(self.real.values()))[0].size, self._rows)
        self._sizes = [batch_size] if batch_size else sorted({1, 2, 33, width, self._rows})
        self._expected = policy(self.real), policy(self._extreme)

    def check_exact(self, file: PolicyFunction) -> dict[str, Any]:
        """Raises unless the file is the policy, up to rounding."""
        agreements = []
        for size in self._sizes:
            real, extreme = (in_batches_of(size, file)(inputs) for inputs in (self.real, self._extreme))
            agreements.append(self._agree(self.real, self._expected[0], real, f"in batches of {size}"))
            self._agree(self._extreme, self._expected[1], extreme, "on extreme inputs", self._slack)

        def check_steps(met: Arrays, answered: Arrays) -> None:
            agreements.append(self._agree(met, self.policy(met), answered, "in its own episodes"))

        # Every step is compared on the file's own path. So chaos may part the returns, and still no fault can hide.
        returns, steps = self._play_watched(in_batches_of(self._batch_size, file), check_steps)
        return {
            "batch_sizes": self._sizes,
            "rows": row_count(self.real) + row_count(self._extreme) + steps,
            "max_error": max(agreement.error for agreement in agreements),
            "near_ties": max(agreement.near_ties for agreement in agreements),
            **self._report(file, returns, self.returns),
        }

    def check_quantized(self, file: PolicyFunction, tolerance: float) -> dict[str, Any]:
        """Raises unless the file keeps the contract, treats rows independently and loses little return."""
        inputs = joined([self.real, self._extreme])
        inputs = rows_of(inputs, probes.distinct_rows(inputs))
        expected = self.policy(inputs)
        alone = in_batches_of(self._sizes[0], file)(inputs)
        check_contract(self._contract, inputs, alone)
        check_promises(self._contract, self._promised, inputs, alone)
        if not np.array_equal(alone[VALID], expected[VALID]):
            raise VerificationError("valid differs")
        order = np.random.default_rng(0).permutation(row_count(inputs))
        together = in_batches_of(self._sizes[-1], file)(rows_of(inputs, order))
        agreeing = 0
        for place, row in enumerate(order):
            with suppress(VerificationError):
                compare(self._contract, rows_of(alone, np.array([row])), rows_of(together, np.array([place])))
                agreeing += 1
        if agreeing < 0.99 * len(order) - 3:  # a last-bit difference can tip a rare value into the next int8 step
            raise VerificationError(f"{len(order) - agreeing} of {len(order)} rows depend on the rest of their batch")
        batched = in_batches_of(self._batch_size, file)
        if not self._against_policy:  # with no episodes, the stored inputs' actions must do
            stray = stray_of_actions(self._contract.spec, self.policy(self.visited), batched(self.visited))
            if stray > tolerance:
                raise VerificationError(
                    f"its actions stray by {stray:.3g} of their range, which is more than the tolerance of "
                    f"{tolerance:g}; quantise less, or raise --tolerance"
                )
            return self._report(file, self.returns, self.returns) | {"action_stray": stray}
        before, after, is_worse = self._against_policy((batched, self._contract), tolerance)
        if is_worse and not self._only_breaks_ties(batched):
            raise VerificationError(
                f"its return falls from {before.mean():.6g} to {after.mean():.6g} over {len(after)} episodes, by more "
                f"than the tolerance of {tolerance:g} of the return; quantise less, or raise --tolerance"
            )
        return self._report(file, after, before)

    def difference_on_rare_inputs(self, file: PolicyFunction) -> str | None:
        """A mean return hides what happens once in a thousand steps. It does show what usual rounding costs."""
        file, slack = in_batches_of(self._batch_size, file), {}
        usual = probes.sample(self.visited, self._rows, np.random.default_rng(0))
        expected, rounded = self.policy(usual), file(usual)
        for name, values in expected.items():
            rounding = np.quantile(difference(self._contract.spec, values, rounded[name]).max(-1), 0.95)
            slack[name] = min(3 * rounding, _MOST_ROUNDING * np.mean(error_scale(self._contract, name, values)))
        try:
            self._compare_actions(self.policy(self.rare), file(self.rare), _QUANTIZED_TOLERANCE, slack)
        except VerificationError as error:
            return str(error)
        return None

    def _only_breaks_ties(self, file: PolicyFunction) -> bool:
        """Whether, in its own episodes, the file takes only actions that an exact file might take too."""

        def check_steps(met: Arrays, answered: Arrays) -> None:
            self._compare_actions(self.policy(met), answered, TOLERANCE)

        if self._contract.state_size:  # a damaged state would mislead the policy too
            return False
        try:
            self._play_watched(file, check_steps)
        except VerificationError:
            return False
        return True

    def _play_watched(self, file: PolicyFunction, check: Callable[[Arrays, Arrays], None]) -> tuple[np.ndarray, int]:
        """The file's returns, and how many rows `check` was given."""
        if not self._play:
            check(self.visited, file(self.visited))
            return self.returns, row_count(self.visited)
        watched = _Watched(file, check, self._rows)
        returns = self._play(watched, self._contract, self._episodes).returns
        watched.flush()
        return returns, watched.rows

    def _compare_actions(
        self, expected: Arrays, outputs: Arrays, tolerance: float, slack: Arrays | None = None
    ) -> None:
        actions = {name: outputs[name] for name in self._contract.spec.action_leaves}
        compare(self._contract, expected, expected | actions, tolerance, slack)

    def _agree(
        self, inputs: Arrays, expected: Arrays, outputs: Arrays, where: str, slack: Arrays | None = None
    ) -> Agreement:
        try:
            check_contract(self._contract, inputs, outputs)
            check_promises(self._contract, self._promised, inputs, outputs)
            # So that one row on a knife's edge counts once.
            rows, tipped = probes.distinct_rows(inputs, outputs), 0
            inputs, expected, outputs = (rows_of(arrays, rows) for arrays in (inputs, expected, outputs))
            slack = slack and rows_of(slack, rows)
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
            "mean_return": float(returns.mean()) if len(returns) else None,
            "policy_mean_return": float(reference.mean()) if len(returns) else None,
            "median_microseconds": latency(file, one_call, 200)[0],
        }


class _Watched:
    """Wraps a policy function, and hands every row of its inputs and outputs to `check`, some at a time."""

    def __init__(self, function: PolicyFunction, check: Callable[[Arrays, Arrays], None], rows_at_once: int) -> None:
        self._function, self._check, self._rows_at_once = function, check, rows_at_once
        self._calls: list[tuple[Arrays, Arrays]] = []
        self.rows = 0

    def __call__(self, inputs: Arrays) -> Arrays:
        if len(self._calls) * row_count(inputs) >= self._rows_at_once:
            self.flush()
        self._calls.append((copied(inputs), outputs := self._function(inputs)))
        self.rows += row_count(inputs)
        return outputs

    def flush(self) -> None:
        inputs, outputs = zip(*self._calls, strict=True)
        self._calls = []
        self._check(joined(list(inputs)), joined(list(outputs)))
