"""A score over seeds (Agarwal et al. 2021), and how far to trust it. The seeds are on the first axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_TRIMMED = 0.25  # from each end


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    from scipy import stats  # takes a second to load

    return stats.trim_mean(scores, _TRIMMED)


def interval(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tukey and McLaughlin's 95% interval of the interquartile mean, with Yuen's standard error.

    A bootstrap holds the truth far less often than it says, with so few seeds. Below four, this is Student's interval.
    """
    from scipy import stats

    ordered, cut = np.sort(scores, 0), int(_TRIMMED * len(scores))
    kept = len(scores) - 2 * cut
    winsorized = ordered.clip(ordered[cut], ordered[-1 - cut])
    margin = stats.t.isf(0.025, kept - 1) * np.sqrt(len(scores) * winsorized.var(0) / (kept * (kept - 1)))
    return interquartile_mean(scores) - margin, interquartile_mean(scores) + margin


def summarize(scores: Sequence[float]) -> dict[str, Any]:
    """One seed has no interval."""
    values = np.array(scores)
    ends = list(map(float, interval(values))) if len(values) > 1 else None
    return {"interquartile_mean": float(interquartile_mean(values)), "interval": ends}


def interval_text(summary: dict[str, Any]) -> str:
    ends = summary["interval"]
    return f"95% interval {ends[0]:.2f} to {ends[1]:.2f}" if ends else "one seed gives no interval"
