"""Decides whether a policy loses return against another. Doubt leads to more episodes, and never to a pass."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.spaces import Arrays

_EPISODES, _GROWTH, _MOST_EPISODES = 100, 4, 1600  # more are played only while the result is in doubt
_FALSE_ALARM = 1e-4  # the chance that luck alone makes a loss certain enough to stop early
_JITTER = 0.01  # of each observation's spread, which is about one step of int8


class Played(Protocol):
    @property
    def returns(self) -> np.ndarray: ...

    @property
    def repeats(self) -> int:
        """How many episodes went exactly as an earlier one did."""


# Plays that many episodes, always the same ones.
Play: TypeAlias = Callable[[PolicyFunction, Contract, int], Played]
Player: TypeAlias = tuple[PolicyFunction, Contract]


class Comparison(NamedTuple):
    """The returns of two policies on the same episodes."""

    before: np.ndarray
    after: np.ndarray
    is_worse: bool  # by more than the tolerance


class ReturnJudge:
    def __init__(self, play: Play, visited: Arrays, contract: Contract, episodes: int | None) -> None:
        """`visited` are real inputs. Given a number of `episodes`, more are played only to avoid a refusal."""
        self._play, self._first, self._is_limited = play, episodes or _EPISODES, bool(episodes)
        floats = [name for name in contract.spec.observation_leaves if visited[name].dtype == np.float32]
        self._noise = {name: _JITTER * visited[name].std(0, np.float64) for name in floats}

    def against(self, reference: Player, is_same_policy: bool = False) -> Callable[[Player, float], Comparison]:
        """Compares a player with `reference`, given the share of the return that it may lose."""
        return partial(self._compare, cache(partial(self._episodes, reference)), is_same_policy)

    def _compare(
        self, reference: Callable[[int, bool], Played], is_same_policy: bool, player: Player, tolerance: float
    ) -> Comparison:
        def play_both(jittered: bool) -> tuple[Comparison, bool]:
            for episodes in self._rounds():
                before, after = reference(episodes, jittered), self._episodes(player, episodes, jittered)
                comparison, is_clear = _judged(before.returns, after.returns, tolerance)
                if is_clear or (not comparison.is_worse and (self._is_limited or episodes > self._first)):
                    break
            return comparison, 2 * before.repeats >= len(before.returns)

        comparison, episodes_repeat = play_both(jittered=False)
        if comparison.is_worse and episodes_repeat and is_same_policy:
            # Where every episode is the same one, a rounding error picks one path of many. Noise measures them all.
            return play_both(jittered=True)[0]
        return comparison

    def _rounds(self) -> list[int]:
        """However few episodes were asked for, a refusal in doubt rests on as many as it does by default."""
        rounds = [self._first * _GROWTH**power for power in range(3)]
        while rounds[-1] < _MOST_EPISODES:
            rounds.append(min(_GROWTH * rounds[-1], _MOST_EPISODES))
        return rounds

    def _episodes(self, player: Player, episodes: int, jittered: bool) -> Played:
        (function, contract), rng = player, np.random.default_rng(0)

        def with_noise(inputs: Arrays) -> Arrays:
            noisy = {}
            for name, spread in self._noise.items():
                leaf, values = contract.spec.observation_leaves[name][1], inputs[name]
                low, high = np.minimum(leaf.low, values), np.maximum(leaf.high, values)  # or it would be unusable
                noisy[name] = rng.normal(values, spread).clip(low, high).astype(np.float32)
            return function(inputs | noisy)

        return self._play(with_noise if jittered else function, contract, episodes)


def _judged(before: np.ndarray, after: np.ndarray, tolerance: float) -> tuple[Comparison, bool]:
    """The verdict on the mean loss, and whether Student's test on the paired losses leaves little doubt of it."""
    count = min(len(before), len(after))
    before, after = before[:count], after[:count]
    losses = before - after
    # A return of either sign that averages about zero has no share to speak of.
    is_about_zero = before.min() < 0 < before.max() and abs(before.mean()) < before.std()
    scale = 2 * before.std() if is_about_zero else abs(before.mean())
    excess, error = losses.mean() - tolerance * scale, losses.std() / np.sqrt(max(count - 1, 1))
    if excess <= 0:
        return Comparison(before, after, is_worse=False), excess + 2 * error <= 0
    from scipy import stats  # takes a second to load

    return Comparison(before, after, is_worse=True), count > 1 and excess > stats.t.isf(_FALSE_ALARM, count - 1) * error
