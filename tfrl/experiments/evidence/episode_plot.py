"""Draws one episode: readings, set points, limits and actions over time, with every controller in each panel."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfrl.envs.conditions.limits import Limit
from tfrl.specs.elements import about_elements, element_bounds, element_names, observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.support.pictures import time_unit
from tfrl.training.traces import Steps

_MOST_READINGS, _MOST_ACTIONS = 6, 4  # panels


def draw_episode(
    spec: EnvSpec, episodes: Mapping[str, Steps], loops: Sequence[Sequence[str]], limits: Sequence[Limit], caption: str
) -> Figure:
    """`loops` has the element of each reading that has a set point, and then of that. Use it under `STYLE`."""
    about, readings, actions = (
        about_elements(spec),
        element_names(observed_leaves(spec)),
        element_names(spec.action_leaves),
    )
    step, unit = time_unit(spec.step_seconds, max(len(episode.rewards) for episode in episodes.values()))
    limited = {limit.name: [one for one in limits if one.name == limit.name] for limit in limits}
    taken = {name for loop in loops for name in loop} | {name for name in readings if about.name(name) in limited}
    others = [name for name in readings if name not in taken]
    shown_loops, shown, moved = (
        loops[:_MOST_READINGS],
        others[: max(_MOST_READINGS - len(loops), 0)],
        actions[:_MOST_ACTIONS],
    )
    heights = [2] * (len(shown_loops) + len(limited)) + [1] * len(shown) + [1.5] * len(moved)
    figure = Figure(figsize=(9, 1 + 0.95 * sum(heights)), layout="constrained")
    rows = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    panels = iter(rows)

    def draw_each(title: str, curves: Sequence[np.ndarray], style: str = "default", first: int = 0) -> Axes:
        """The first controller lies on top. The others are wider, so that they show where they are equal to it."""
        axes = next(panels)
        axes.set_title(title, loc="left", fontsize="medium")
        axes.grid(alpha=0.25)
        axes.ticklabel_format(useOffset=False)
        for order, curve in enumerate(curves):
            times = step * (first + np.arange(len(curve)))
            axes.plot(times, curve, linewidth=2.2 if order else 1.2, drawstyle=style, zorder=3 - 0.01 * order)
        return axes

    def reading(name: str) -> list[np.ndarray]:
        return [episode.readings[:, readings.index(name)] for episode in episodes.values()]

    for name, *target in shown_loops:
        axes, longest = draw_each(about.label(name), reading(name)), max(reading((target or [name])[0]), key=len)
        (line,) = axes.plot(
            step * np.arange(len(longest)), longest * bool(target), "k--", linewidth=1, drawstyle="steps-post"
        )
        axes.legend([line], ["set point"], loc="best", frameon=False)
    for name, sides in limited.items():
        values = [episode.watched[:, limits.index(sides[0])] for episode in episodes.values()]
        label = f"true {name}" if name in map(about.name, readings) else name  # a panel above may show its sensor
        axes = draw_each(f"{label} ({sides[0].unit})" if sides[0].unit else label, values, first=1)
        lines = [axes.axhline(side.bound, color="tab:red", linewidth=1.2, linestyle="--") for side in sides]
        axes.legend(lines[:1], ["limit"], loc="best", frameon=False)
    for name in shown:
        draw_each(about.label(name), reading(name))
    codes = element_names({name: leaf for name, leaf in spec.action_leaves.items() if leaf.discrete})
    for place, name in enumerate(moved):
        axes = draw_each(about.label(name), [episode.actions[:, place] for episode in episodes.values()], "steps-post")
        axes.locator_params(axis="y", integer=name in codes)
        for bound in (side[place] for side in element_bounds(spec.action_leaves) if abs(side[place]) < 1e17):
            axes.axhline(bound, color="grey", linewidth=0.8, linestyle=":")

    hidden = len(loops) - len(shown_loops) + len(others) - len(shown) + len(actions) - len(moved)
    rows[-1].set_xlabel(f"time ({unit}) in {caption}" + (f"; {hidden} more elements are not drawn" if hidden else ""))
    rows[-1].locator_params(axis="x", integer=unit == "steps")
    labels = [f"{name} (return {episode.rewards.sum():.4g})" for name, episode in episodes.items()]
    figure.legend(
        rows[-1].lines[: len(labels)], labels, loc="outside upper center", ncols=min(len(labels), 3), frameon=False
    )
    return figure
