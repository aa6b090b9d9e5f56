"""Draws one episode: readings, set points and actions over time, with every controller in each panel."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfrl.specs.elements import element_bounds, element_names, observed_leaves
from tfrl.support.pictures import save
from tfrl.training.traces import Trace

_MOST_READINGS, _MOST_ACTIONS = 6, 4  # panels


def draw(path: Path, traces: Mapping[str, Trace], loops: Sequence[Sequence[str]]) -> None:
    """`loops` names each reading that has a set point, and then that."""
    spec = next(iter(traces.values())).spec
    readings, actions = element_names(observed_leaves(spec)), element_names(spec.action_leaves)
    tracked = {name for loop in loops for name in loop}
    panels = [*loops, *([name] for name in readings if name not in tracked)]
    shown, moved = panels[:_MOST_READINGS], actions[:_MOST_ACTIONS]
    heights = [2 if len(panel) > 1 else 1 for panel in shown] + [1.5] * len(moved)
    codes = element_names({name: leaf for name, leaf in spec.action_leaves.items() if leaf.discrete})
    episodes = {name: trace.episodes[0] for name, trace in traces.items()}
    with matplotlib.rc_context({"text.parse_math": False}):  # a "$" in a name stays text
        figure = Figure(figsize=(9, 1 + 1.2 * sum(heights)), layout="constrained")
        rows = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        for axes, panel in zip(rows, shown, strict=False):
            reading, *target = (readings.index(name) for name in panel)
            lines = _draw_each(axes, panel[0], [one.readings[:, reading] for one in episodes.values()], "default")
            for episode in episodes.values() if target else ():
                (line,) = axes.plot(episode.readings[:, target[0]], "k--", linewidth=1, drawstyle="steps-post")
                axes.legend([line], [f"set point, {panel[1]}"], loc="best", frameon=False)
        for place, (axes, name) in enumerate(zip(rows[len(shown) :], moved, strict=True)):
            lines = _draw_each(axes, name, [one.actions[:, place] for one in episodes.values()], "steps-post")
            axes.locator_params(axis="y", integer=name in codes)
            for bound in (side[place] for side in element_bounds(spec.action_leaves) if abs(side[place]) < 1e17):
                axes.axhline(bound, color="grey", linewidth=0.8, linestyle=":")
        hidden = len(panels) - len(shown) + len(actions) - len(moved)
        rows[-1].set_xlabel("step of the first episode" + f" ({hidden} more elements are not drawn)" * bool(hidden))
        rows[-1].locator_params(axis="x", integer=True)
        labels = [f"{name} (return {episode.rewards.sum():.4g})" for name, episode in episodes.items()]
        figure.legend(lines, labels, loc="outside upper center", ncols=min(len(labels), 3), frameon=False)
        path.parent.mkdir(parents=True, exist_ok=True)
        save(figure, path)


def _draw_each(axes: Axes, name: str, curves: Sequence[np.ndarray], style: str) -> list[matplotlib.lines.Line2D]:
    """The first controller lies on top. The others are wider, so that they show where they are equal to it."""
    axes.set_title(name, loc="left", fontsize="medium")
    axes.grid(alpha=0.25)
    return [
        axes.plot(curve, linewidth=2.2 if order else 1.2, drawstyle=style, zorder=3 - 0.01 * order)[0]
        for order, curve in enumerate(curves)
    ]
