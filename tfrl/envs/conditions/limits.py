"""The setting `limits`: what is bounded, and how often episodes passed a bound."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.specs.about import About
from tfrl.specs.elements import element_names, observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.specs.tracked import places_of
from tfrl.support.errors import InputError

PASSED = "passed_limit"  # an episode's metric: 1 or 0
_TAIL_SHARE, _TAIL_MARGIN = 0.1, 5  # of the episodes; and of episodes beyond those that passed


class Limit(NamedTuple):
    """One side of one quantity. That is a number in `info`, or else the reading at `place` in the observation."""

    name: str
    bound: float
    sign: int  # 1 for a highest value, and -1 for a lowest
    unit: str = ""
    place: int | None = None

    @property
    def metric(self) -> str:
        """That of an episode which holds its peak."""
        return f"{'highest' if self.sign > 0 else 'lowest'}_{self.name}"

    @property
    def text(self) -> str:
        return f"{self.name} at {'most' if self.sign > 0 else 'least'} {self.bound:g} {self.unit}".strip()


class Limits:
    """`in_info` are the numbers that a step's `info` holds. One of those goes before a reading of the same name."""

    def __init__(
        self, given: Mapping[Any, Sequence[Any]], rate: float, spec: EnvSpec, in_info: Collection[str]
    ) -> None:
        about, elements = spec.about or About(), element_names(observed_leaves(spec))
        self.rate, self.each = rate, list[Limit]()
        for key, (low, high) in given.items():
            if (low is None and high is None) or (None not in (low, high) and low >= high):
                raise InputError(
                    f"The limit of {key} cannot be {[low, high]}. Give [lowest, highest], with null for none."
                )
            for place in [None] if key in in_info else _places(spec, key, in_info):
                element = (about.element(key) or key) if place is None else elements[place]
                name, unit = key if place is None else about.name(element), about.units.get(element, "")
                sides = (low, -1), (high, 1)
                self.each += [
                    Limit(name, float(bound), sign, unit, place) for bound, sign in sides if bound is not None
                ]
        self.signs, self.bounds = np.array([(one.sign, one.bound) for one in self.each], np.float32).T

    def excess(self, values: Any) -> Any:
        """[..., limits]: how far each value lies beyond its bound, which is negative within it."""
        return (values - self.bounds) * self.signs

    def summary(self, episodes: Sequence[Mapping[str, float]]) -> dict[str, Any]:
        """From the metrics of episodes."""
        peaks = self._peaks(episodes)
        is_beyond = self.excess(peaks) > 0
        passed, count = int(is_beyond.any(1).sum()), len(peaks)
        each = [
            {"name": one.name, "limit": one.text, "bound": one.bound, "unit": one.unit, "violations": int(beyond.sum())}
            | {"peak": float(one.sign * (one.sign * own).max()) if count else None}
            for one, own, beyond in zip(self.each, peaks.T, is_beyond.T, strict=True)
        ]
        return {
            "violations": passed,
            "episodes": count,
            "upper_bound": upper_bound(passed, count),
            "allowed_rate": self.rate,
            "met": bool(count) and passed <= self.rate * count,
            "each": each,
        }

    def estimated_rate(self, episodes: Sequence[Mapping[str, float]]) -> float:
        """A count says little about a rare event, so this fits an exponential tail to the closest episodes."""
        excess = self.excess(self._peaks(episodes)).astype(np.float64)
        if not len(excess):
            return 0.0
        spread = excess.std(0)
        worst = np.sort((excess / np.where(spread > 0, spread, 1e-12)).max(1))[::-1]
        passed = int((worst > 0).sum())
        in_tail = max(passed + _TAIL_MARGIN, int(_TAIL_SHARE * len(worst)))
        if in_tail >= len(worst):
            return passed / len(worst)
        threshold = worst[in_tail]
        scale = (worst[:in_tail].clip(max=0) - threshold).sum() / (in_tail - passed)  # censored at the limit
        fitted = in_tail / len(worst) * math.exp(threshold / scale) if scale > 0 else 0.0
        # A rare large disturbance gives a heavier tail than was fitted, and only the count shows that.
        return max(fitted, (passed - 0.5) / len(worst)) if scale > 0 else passed / len(worst)

    def _peaks(self, episodes: Sequence[Mapping[str, float]]) -> np.ndarray:
        peaks = [[episode[one.metric] for one in self.each] for episode in episodes if PASSED in episode]
        return np.array(peaks, np.float32).reshape(-1, len(self.each))


def upper_bound(count: int, trials: int) -> float:
    """The highest rate that the count leaves possible at 95% confidence (Clopper and Pearson 1934, one-sided)."""
    from scipy import stats  # takes a second to load

    return float(stats.beta.ppf(0.95, count + 1, trials - count)) if count < trials else 1.0


def _places(spec: EnvSpec, key: Any, in_info: Collection[str]) -> Sequence[int | None]:
    try:
        return places_of(spec, key, "limits")
    except InputError as error:
        others = f"A step's info has {', '.join(sorted(in_info))}." if in_info else "Or put it in each step's info."
        raise InputError(f"{error} {others}") from error
