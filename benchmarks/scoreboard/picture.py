"""One picture of every result that is a cost: each seed's, over that of the best rule."""

import importlib
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.scoreboard import NAMES, store
from benchmarks.scoreboard.cells import Ratios


def draw(path: Path) -> None:
    found: Ratios = {}
    for name in NAMES:
        if ratios := getattr(importlib.import_module(f"benchmarks.{name}"), "ratios", None):
            found |= {task: own for task, own in ratios(store.rows(name)).items() if own}
    figure = Figure(figsize=(8, 1.2 + 0.24 * len(found)), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    points = [(ratio, place) for place, own in enumerate(found.values()) for ratio in own]
    axes.scatter(*zip(*points, strict=True), alpha=0.7, zorder=3, label="The policy of one seed")
    axes.axvline(1, color="black", linewidth=1, label="The best rule")
    axes.set_yticks(range(len(found)), list(found))
    axes.set(xlabel="Cost ÷ the best rule's (lower is better)", ylim=(len(found) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path)
