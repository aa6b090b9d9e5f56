"""Whether two mean returns differ by more than chance explains."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.support.text import say


class Score(NamedTuple):
    mean_return: float
    std_return: float
    episodes: int

    @staticmethod
    def of(returns: Sequence[float] | np.ndarray) -> "Score":
        return Score(float(np.mean(returns)), float(np.std(returns)), len(returns))

    @staticmethod
    def stored_in(summary: Mapping[str, Any] | None) -> "Score | None":
        return Score(*(summary[name] for name in Score._fields)) if summary and "mean_return" in summary else None

    def is_far_from(self, other: "Score") -> bool:
        """By more than a tenth of the return plus three standard errors."""
        error = max(self.std_return, other.std_return) * math.sqrt(1 / self.episodes + 1 / other.episodes)
        size = max(abs(self.mean_return), abs(other.mean_return))
        return abs(self.mean_return - other.mean_return) > 0.1 * size + 3 * error


def warn_if_far(trained: Score | None, returns: np.ndarray) -> None:
    has_spread = trained and max(trained.episodes, len(returns)) > 1
    if trained and has_spread and trained.is_far_from(Score.of(returns)):
        say(
            f"warning: the policy scores {returns.mean():.6g} here, but {trained.mean_return:.6g} at the end of its "
            "training. Unless you meant to change the environment, check its code, arguments and wrappers."
        )
