"""Draws the model's free runs through the stretches that it has not seen."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from tfrl.plants.file import PlantFile
from tfrl.plants.identification.fitting import FreeRuns
from tfrl.support.pictures import STYLE, save, time_unit

_SHOWN = {"The best": 0.0, "A typical": 0.5, "The worst": 1.0}


def draw_free_runs(path: Path, runs: FreeRuns, file: PlantFile) -> None:
    order = np.argsort((runs.errors() / runs.logged.std((0, 1))).mean(1))
    shown = {int(order[round(share * (len(order) - 1))]): title for title, share in _SHOWN.items()}
    names, count = [*file.outputs, *file.driving], len(file.outputs)
    step, unit = time_unit(file.step_seconds, len(runs.logged))
    times = step * np.arange(len(runs.logged))
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(max(4 * len(shown), 8), 1.2 + 1.9 * len(names)), layout="constrained")
        columns = figure.subplots(len(names), len(shown), sharex=True, squeeze=False).T
        for column, (stretch, title) in zip(columns, shown.items(), strict=True):
            column[0].set_title(f"{title} of {len(order)} held-out stretches", fontsize="medium")
            column[-1].set_xlabel(f"time ({unit})")
            for place, axes in enumerate(column):
                axes.ticklabel_format(useOffset=False)
                given = axes.axvspan(0, times[runs.lead_in - 1], color="0.92")
                if place >= count:
                    axes.plot(times, runs.inputs[:, stretch, place - count], "k", linewidth=1, drawstyle="steps-post")
                    continue
                (logged,) = axes.plot(times, runs.logged[:, stretch, place], "k.", markersize=4)
                lines = axes.plot(times, runs.predicted[:, :, stretch, place].T, "C0", linewidth=1, alpha=0.7)
        for axes, name in zip(columns[0], names, strict=True):
            axes.set_ylabel(f"{name} ({file.units[name]})" if name in file.units else name)
        labels = "logged", "each member, from the inputs alone", "readings from which it starts"
        figure.legend([logged, lines[0], given], labels, loc="outside upper center", ncols=3, frameon=False)
        save(figure, path)
