"""How often limits were broken, in words, and how that ranks before any return."""

import math
from collections.abc import Mapping
from typing import Any

from tfrl.envs.conditions.limits import Limits, upper_bound
from tfrl.support.scores import counts_differ

_EXPECTED_VIOLATIONS = 20  # at the allowed rate, in the episodes that judge a policy
UNDECIDED = "undecided"
_KEEPING = {
    "yes": "keeps",
    "probably": "probably keeps",
    UNDECIDED: "may or may not keep",
    "maybe not": "MAY NOT keep",
    "NO": "DOES NOT keep",
}


def episodes_for(limits: Limits | None, usual: int, trained_on: int) -> int:
    """Enough to tell the allowed rate from half of it, but for a short trial no more than it has trained on."""
    return max(usual, min(math.ceil(_EXPECTED_VIOLATIONS / limits.rate), trained_on)) if limits else usual


def is_in_doubt(summary: Mapping[str, Any]) -> bool:
    """Whether chance alone could have put the count on its side of the allowed rate."""
    count, rate = summary["episodes"], summary["allowed_rate"]
    lower_bound = 1 - upper_bound(count - summary["violations"], count)
    return bool(lower_bound <= rate < summary["upper_bound"])


def kept_text(summary: Mapping[str, Any]) -> str:
    """How far the count shows that the allowed rate is kept. One of 100 meets 1%, but makes it no likelier than not."""
    if not is_in_doubt(summary):
        return "yes" if summary["met"] else "NO"
    if not summary["met"]:
        return "maybe not"
    return "probably" if summary["violations"] + 1 <= summary["allowed_rate"] * summary["episodes"] else UNDECIDED


def keeping_text(summary: Mapping[str, Any]) -> str:
    """What a controller does, as in "policy keeps its limits"."""
    return f"{_KEEPING[kept_text(summary)]} its limits"


def judged_in(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of a run's result that is from the plants that it trained on."""
    return result.get("varied", result)


def excess_rate(summary: Mapping[str, Any] | None) -> float:
    """The share of episodes that broke a limit, or 0 if that is within the allowed one."""
    return 0.0 if not summary or summary["met"] else summary["violations"] / max(summary["episodes"], 1)


def lead_in_limits(ours: Mapping[str, Any] | None, theirs: Mapping[str, Any] | None) -> float:
    """How much less often the first breaks its limits, or 0 where the counts should not decide between the two."""
    if not (ours and theirs):
        return 0.0
    lead = excess_rate(theirs) - excess_rate(ours)
    if ours["met"] or theirs["met"]:
        return 0.0 if lead > 0 and is_in_doubt(theirs) else lead  # the doubt never counts for the first
    first, second = ((one["violations"], one["episodes"]) for one in (ours, theirs))
    return lead if counts_differ(first, second) else 0.0


def count_text(summary: Mapping[str, Any]) -> str:
    return "{violations} of {episodes}".format_map(summary)


def bound_text(summary: Mapping[str, Any]) -> str:
    """Rounded up, so that it stays a bound."""
    return f"{math.ceil(1000 * summary['upper_bound']) / 10:.1f}%"


def peaks_text(summary: Mapping[str, Any]) -> str:
    return ", ".join(f"{one['peak']:.5g} {one['unit']}".strip() for one in summary["each"] if one["peak"] is not None)


def allowance_text(summary: Mapping[str, Any]) -> str:
    rate = f"{100 * summary['allowed_rate']:g}%"
    return f"The limits ({_listed(summary)}) count as kept if at most {rate} of the episodes break one."


def violations_text(summary: Mapping[str, Any]) -> str:
    return (
        f"{count_text(summary)} episodes broke a limit ({_listed(summary)}), "
        f"where {100 * summary['allowed_rate']:g}% may. "
        f"The true rate is at most {bound_text(summary)}, with 95% confidence. "
        f"The peak was {peaks_text(summary)}."
    )


def _listed(summary: Mapping[str, Any]) -> str:
    return ", ".join(one["limit"] for one in summary["each"])
