"""Draws each light's queue through an episode, and its greens in the busiest minutes."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tfrl.simulators.traffic.sumo.record import Record

_MOST_DRAWN = 12  # lights
_ZOOM_SECONDS, _SMOOTHING_SECONDS = 300, 60
_LONGEST_TITLE = 50
_COLOURS = colormaps["Set2"]


def draw_lights(records: Mapping[str, Record], names: Sequence[str], interval: int, episode: int) -> Figure:
    """`records` has one episode of each controller."""
    busiest = sorted(np.argsort(-sum(one.queues.mean(0) for one in records.values()))[:_MOST_DRAWN])
    figure = Figure(figsize=(11, 1.1 + 1.7 * len(busiest)), layout="constrained")
    rows = figure.subplots(len(busiest), 2, squeeze=False)
    for at, (queues, greens) in zip(busiest, rows, strict=True):
        queues.set_title(f"light {names[at][:_LONGEST_TITLE]}", loc="left", fontsize="medium", parse_math=False)
        _draw_light(records, at, interval, queues, greens)
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside upper left", ncols=3, frameon=False)
    phases = range(min(max(int(one.phases.max()) for one in records.values()) + 1, _COLOURS.N))
    patches = [Patch(color=_COLOURS(phase), label=f"phase {phase}") for phase in phases]
    patches.append(Patch(facecolor="white", edgecolor="0.6", label="change"))
    figure.legend(handles=patches, loc="outside upper right", ncols=5, frameon=False, columnspacing=1, handlelength=1)
    for axes in rows[-1]:
        axes.set_xlabel(f"time (min) in episode {episode}, a typical one")
    return figure


def _draw_light(records: Mapping[str, Record], at: int, interval: int, queues: Axes, greens: Axes) -> None:
    decisions = len(next(iter(records.values())).queues)
    minutes = np.arange(1, decisions + 1) * interval / 60
    smoothing, zoom = (min(decisions, seconds // interval) for seconds in (_SMOOTHING_SECONDS, _ZOOM_SECONDS))
    together = np.sum([one.queues[:, at] for one in records.values()], 0)
    start = int(np.convolve(together, np.ones(zoom), "valid").argmax())
    span = start * interval / 60, (start + zoom) * interval / 60
    for order, (name, record) in enumerate(records.items()):
        smoothed = np.convolve(record.queues[:, at], np.ones(smoothing) / smoothing, "same")
        queues.plot(minutes, smoothed, label=name, linewidth=1 if order else 1.6, zorder=3 - 0.1 * order)
    queues.axvspan(*span, color="0.9", zorder=0)
    queues.set(ylabel="queue (vehicles)", xlim=(0, minutes[-1]), ylim=(0, None))
    phases = np.array([record.phases[start : start + zoom, at] for record in records.values()])
    # A change can be over before the next decision, and would then not be seen at all.
    before = np.concatenate([phases[:, :1], phases[:, :-1]], 1)
    is_changing = (phases < 0) | ((before >= 0) & (before != phases))
    colours = np.where(is_changing[..., None], 1.0, _COLOURS(phases % _COLOURS.N))
    greens.imshow(colours, aspect="auto", interpolation="nearest", extent=(*span, len(records) - 0.5, -0.5))
    for between in range(1, len(records)):
        greens.axhline(between - 0.5, color="white", linewidth=6)
    greens.set_yticks(range(len(records)), list(records))
    greens.set_title("its greens in the shaded minutes, to the nearest decision", loc="left", fontsize="medium")
