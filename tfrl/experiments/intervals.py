"""A score over seeds, and how far to trust it (Agarwal et al. 2021). The seeds are on the first axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def interquartile_mean(scores: np.ndarray, axis: int = 0) -> np.ndarray:
    from scipy import stats  # takes a second to load

    return stats.trim_mean(scores, 0.25, axis)


def interval(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% percentile bootstrap interval of the interquartile mean. One seed gives only its own score."""
    from scipy import stats

    if len(scores) < 2:
        return scores[0], scores[0]
    found = stats.bootstrap([scores], interquartile_mean, n_resamples=2000, method="percentile", rng=0)
    return found.confidence_interval.low, found.confidence_interval.high


def summarize(scores: Sequence[float]) -> dict[str, Any]:
    values = np.array(scores)
    return {"interquartile_mean": float(interquartile_mean(values)), "interval": list(map(float, interval(values)))}
