"""Draws docs/results.png from the runs that the power_shared, exploration and teams benchmarks left."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.support import pictures
from tfrl.training.logs import read_metric

POINTS = 40


def draw_seeds(axes: Axes, runs: list[Path], metric: str, label: str) -> str:
    """The mean over the seeds. Returns its colour."""
    series = [read_metric(run, metric) for run in runs]
    edges = np.linspace(0, min(steps[-1] for steps, _ in series), POINTS + 1)
    fine = np.linspace(edges[:-1], edges[1:], 20)
    means = [np.interp(fine, *one).mean(0) for one in series]
    (line,) = axes.plot(fine.mean(0), np.mean(means, 0), label=label)
    return line.get_color()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs"))
    root = parser.parse_args().runs
    figure = Figure(figsize=(13, 4.5), dpi=90, layout="constrained")
    power, rooms, battles = figure.subplots(1, 3)

    for algo in ("ppo", "ddpg"):
        draw_seeds(power, list(root.glob(f"power-shared/{algo}-*")), "rate", f"shared {algo.upper()}")
    rules = json.loads((root / "power-shared/ppo-1/result.json").read_text())["baselines"]
    power.axhline(rules["quietest"]["metrics"]["rate"], color="black", ls="--", label="quietest")
    power.set(title="Power control on fresh layouts", ylabel="mean rate, bit/s/Hz")

    arms = {"options": "options", "smoothed": "smoothed random functions", "ez-greedy": "εz-greedy"}
    for arm, label in arms.items():
        draw_seeds(rooms, list(root.glob(f"exploration/nine_rooms/{arm}/*")), "rew", label)
    rooms.set(title="Nine rooms", ylabel="share of episodes that reach the goal")

    rules = json.loads((root / "teams/focus_fire/wins.json").read_text())
    for battle in ("3m", "2s3z"):
        color = draw_seeds(battles, list(root.glob(f"teams/{battle}/*")), "win_rate", f"QMIX, {battle}")
        battles.axhline(max(rules[battle].values()), color=color, ls="--", label=f"focus fire, {battle}")
    battles.set(title="SMAX", ylabel="share of battles won")

    for axes in figure.axes:
        axes.set_xlabel("environment steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=2, frameon=False)
    pictures.save(figure, Path(__file__).parent.parent / "docs" / "results.png")


if __name__ == "__main__":
    main()
