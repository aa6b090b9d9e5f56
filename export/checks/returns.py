"""Decides whether a policy loses return against another, without refusing one for bad luck."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.spaces import Arrays

_EPISODES, _EPISODES_IN_DOUBT = 100, 400
_FALSE_ALARM = 1e-4  # the chance that luck alone makes a loss count as certain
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
    exceeds_tolerance: bool
    is_certain: bool  # that it exceeds the tolerance, and that this is no luck


class ReturnJudge:
    def __init__(self, play: Play, visited: Arrays, contract: Contract, episodes: int | None) -> None:
        """`visited` are real inputs. Given a number of `episodes`, no more are played in doubt."""
        self._play, self._rounds = play, (episodes,) if episodes else (_EPISODES, _EPISODES_IN_DOUBT)
        floats = [name for name in contract.spec.observation_leaves if visited[name].dtype == np.float32]
        self._noise = {name: _JITTER * visited[name].std(0, np.float64) for name in floats}

    def against(self, reference: Player) -> Callable[[Player, float], Comparison]:
        """Compares a player with `reference`, given the share of the return that it may lose."""
        return partial(self._compare, cache(partial(self._episodes, reference)))

    def _compare(self, reference: Callable[[int, bool], Played], player: Player, tolerance: float) -> Comparison:
        def play_both(jittered: bool) -> tuple[Comparison, bool]:
            for episodes in self._rounds:
                before, after = reference(episodes, jittered), self._episodes(player, episodes, jittered)
                comparison = _judged(before.returns, after.returns, tolerance)
                if comparison.is_certain or not comparison.exceeds_tolerance:
                    break
            return comparison, 2 * before.repeats >= len(before.returns)

        comparison, episodes_repeat = play_both(jittered=False)
        if comparison.is_certain and episodes_repeat:
            # Where every episode is the same one, chaos looks like a certain loss. Noise makes the episodes differ.
            return comparison._replace(is_certain=play_both(jittered=True)[0].is_certain)
        return comparison

    def _episodes(self, player: Player, episodes: int, jittered: bool) -> Played:
        (function, contract), rng = player, np.random.default_rng(0)

        def with_noise(inputs: Arrays) -> Arrays:
            noisy = {name: rng.normal(inputs[name], spread).astype(np.float32) for name, spread in self._noise.items()}
            return function(inputs | noisy)

        return self._play(with_noise if jittered else function, contract, episodes)


def _judged(before: np.ndarray, after: np.ndarray, tolerance: float) -> Comparison:
    """Student's one-sided test on the paired losses."""
    count = min(len(before), len(after))
    before, after = before[:count], after[:count]
    losses = before - after
    if not losses.mean() > tolerance * abs(before.mean()):
        return Comparison(before, after, exceeds_tolerance=False, is_certain=False)
    from scipy import stats  # takes a second to load

    is_certain = count > 1 and losses.mean() > stats.t.isf(_FALSE_ALARM, count - 1) * stats.sem(losses)
    return Comparison(before, after, exceeds_tolerance=True, is_certain=bool(is_certain))
