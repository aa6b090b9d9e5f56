"""Whether two mean returns, or two counts of episodes, differ by more than chance explains."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.support.text import say

_GROSS = 3  # standard deviations of an episode's return
_FEWEST_EPISODES = 10  # from which that is known well enough
_CHANCE = 0.05  # below which a difference is no longer put down to it


class Score(NamedTuple):
    mean_return: float
    std_return: float
    episodes: int

    @staticmethod
    def of(returns: Sequence[float] | np.ndarray) -> "Score":
        return Score(float(np.mean(returns)), float(np.std(returns)), len(returns))

    @staticmethod
    def stored_in(summary: Mapping[str, Any] | None) -> "Score | None":
        return (
            Score(*(summary[name] for name in Score._fields))
            if summary and summary.get("mean_return") is not None
            else None
        )

    def is_far_from(self, other: "Score") -> bool:
        """By more than a tenth of the return plus three standard errors."""
        error = max(self.std_return, other.std_return) * math.sqrt(1 / self.episodes + 1 / other.episodes)
        size = max(abs(self.mean_return), abs(other.mean_return))
        return abs(self.mean_return - other.mean_return) > 0.1 * size + 3 * error

    def is_far_below(self, other: "Score") -> bool:
        return self.mean_return < other.mean_return and self.is_far_from(other)


def gap_to_training(final: Score, first_returns: Sequence[float], last_returns: Sequence[float]) -> str | None:
    """Says so if the policy is far worse without exploration than in training's last episodes.

    A trial run that has learned nothing yet acts at random in training. There, only a gross gap counts.
    """
    if len(last_returns) < _FEWEST_EPISODES or not final.is_far_below(training := Score.of(last_returns)):
        return None
    has_learned = bool(first_returns) and Score.of(first_returns).is_far_below(training)
    if not has_learned and training.mean_return - final.mean_return <= _GROSS * training.std_return:
        return None
    return (
        f"The last training episodes scored {training.mean_return:.4g}, but without exploration, as it is exported, "
        f"the policy scores {final.mean_return:.4g}. If `tfrl evaluate RUN --sampled` scores as training did, it leans "
        "on its randomness: train for longer, or let it see what it lacks, as with frame_stack or recurrent."
    )


def warn_if_far(trained: Score | None, returns: np.ndarray) -> None:
    has_spread = trained and max(trained.episodes, len(returns)) > 1
    if trained and has_spread and trained.is_far_from(Score.of(returns)):
        say(
            f"warning: the policy scores {returns.mean():.6g} here, but {trained.mean_return:.6g} at the end of its "
            "training. Unless you meant to change the environment, check its code, arguments and wrappers."
        )


def paired_interval(differences: np.ndarray) -> list[float] | None:
    """Student's 95% interval of their mean, where there are several."""
    from scipy import stats  # takes a second to load

    if len(differences) < 2:
        return None
    margin = stats.t.isf(_CHANCE / 2, len(differences) - 1) * differences.std(ddof=1) / np.sqrt(len(differences))
    return [float(differences.mean() - margin), float(differences.mean() + margin)]


def counts_differ(first: tuple[int, int], second: tuple[int, int], alternative: str = "two-sided") -> bool:
    """By Fisher's exact test. Each count is so many episodes out of so many."""
    from scipy import stats

    table = [[count, episodes - count] for count, episodes in (first, second)]
    return bool(stats.fisher_exact(table, alternative).pvalue < _CHANCE)
