"""What `tfrl adapt` prints at its end."""

from collections.abc import Mapping
from typing import Any

from tfrl.experiments.evidence.tables import all_tables, verdicts
from tfrl.support.text import table

_COST = "charged_delay"
_SHOWN_TABLES = 3  # the others, with a row for each light or approach, are left to the report


def verdict(result: Mapping[str, Any]) -> str:
    """The report's first tables and its verdict, and how the adapted policy compares with the pretrained one."""
    parts = [table(one.header, one.rows) for one in all_tables(result)[:_SHOWN_TABLES]]
    lines, ours = list(verdicts(result)), result["metrics"][_COST]
    if result.get("best_step") == 0:
        lines.append("Adapting did not improve on the pretrained weights, so the run's policy has those.")
    elif "before" in result:  # only `keep_best` plays the pretrained weights
        lines.append(f"Adapting took the delay from {result['before']['metrics'][_COST]:.1f} s to {ours:.1f} s.")
    if rivals := result.get("baselines"):
        theirs, best = min((one["metrics"][_COST], name) for name, one in rivals.items())
        if theirs < ours:
            lines.append(f"{best} has less delay, {theirs:.1f} s. Adapt for more --episodes, or keep that controller.")
    return "\n\n".join([*parts, "\n".join(lines)])
