"""Chooses the episodes that `--plot` and `--report` show, and writes those files."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from tfrl.config import yamlfile
from tfrl.envs.conditions.source import Conditioned
from tfrl.experiments.evidence.episode_plot import draw_episode
from tfrl.experiments.evidence.page import write_page
from tfrl.experiments.evidence.stress import Stress
from tfrl.experiments.evidence.trials import Loops, Played, typical_episode, worst_episode
from tfrl.support.pictures import STYLE, save
from tfrl.support.text import say


def write_pictures(
    plot: Path | None,
    report: Path | None,
    summary: Mapping[str, Any],
    nominal: Mapping[str, Played],
    stressed: Stress | None,
    source: Conditioned,
    loops: Loops,
    facts: Sequence[str],
) -> None:
    def figure_of(played: Mapping[str, Played], number: int, plant: str) -> Figure:
        episodes = {name: one.episodes[number] for name, one in played.items() if number < len(one.episodes)}
        return draw_episode(
            source.spec, episodes, loops, source.limits.each if source.limits else [], f"episode {number}{plant}"
        )

    with matplotlib.rc_context(STYLE):
        typical = figure_of(nominal, typical_episode(list(nominal.values())), ", a typical one")
        if plot:
            plot.parent.mkdir(parents=True, exist_ok=True)
            save(typical, plot)
            say(f"Drew a typical episode in {plot}")
        if report:
            hardest, plant = (stressed.together, "varied plants") if stressed else (nominal, "nominal plant")
            name, first = next(iter(hardest.items()))
            number, fault = worst_episode(first, source)
            worst = figure_of(hardest, number, f" of the {plant}")
            pictures = {
                "A typical episode, on the nominal plant": typical,
                f"The {fault} of {name}, on the {plant}": worst,
            }
            mismatch = "No mismatch between the model and the plant was tried. evaluate --stress does that."
            if stressed:
                mismatch = f"The varied plants also draw: {yamlfile.inline(stressed.source.conditions['vary'])}."
            model = "The nominal plant is the simulator as it is written, with whatever that draws for each episode."
            write_page(report, summary, [*facts, model, mismatch], pictures)


def write_examined(
    plot: Path | None, report: Path | None, summary: Mapping[str, Any], draw: Callable[[], Figure], facts: Sequence[str]
) -> None:
    """For an environment whose examiner draws its picture."""
    with matplotlib.rc_context(STYLE):
        figure = draw()
        if plot:
            plot.parent.mkdir(parents=True, exist_ok=True)
            save(figure, plot)
        if report:
            untried = [] if "stress" in summary else ["No stress trial was played. evaluate --stress does that."]
            write_page(report, summary, [*facts, *untried], {"A typical episode": figure})
