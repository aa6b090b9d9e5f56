"""What `tfrl adapt` prints at its end."""

from collections.abc import Mapping
from typing import Any

from tfrl.support.text import table


def verdict(result: Mapping[str, Any]) -> str:
    """A table of the adapted run's result, and whether its delay is lower than every baseline's."""
    rows = {"before": result["before"]} if "before" in result else {}  # only `keep_best` plays the pretrained weights
    rows |= {"adapted": result, **result["baselines"]}
    metrics = list(result["metrics"])
    shown = [[name, *(f"{one['metrics'][metric]:.1f}" for metric in metrics)] for name, one in rows.items()]
    lines = [table(["policy", *metrics], shown)]
    if result.get("best_step") == 0:
        lines.append("Adapting did not improve on the pretrained weights, so the run's policy has those.")
    delays = {name: one["metrics"]["time_loss"] for name, one in rows.items()}
    best_baseline = min(result["baselines"], key=delays.__getitem__)
    ours, theirs = delays["adapted"], delays[best_baseline]
    if ours < theirs:
        lines.append(f"The adapted policy beats every baseline: {ours:.1f} s lost a trip against {theirs:.1f} s.")
    else:
        standing = "is still better" if theirs < ours else "does as well"
        lines.append(f"{best_baseline} {standing}: {theirs:.1f} s lost a trip against {ours:.1f} s.")
        lines.append("Adapt for more --episodes, or keep that controller.")
    return "\n".join(lines)
