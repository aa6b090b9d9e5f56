"""`report.html` and `report.png`: a policy beside the baselines, light by light."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfrl.simulators.traffic.sumo.streets import Record
from tfrl.support import pictures
from tfrl.support.files import write_text

_HEADINGS = {
    "delay": "Delay, s a vehicle",
    "queue_length": "Mean queue, vehicles",
    "longest_wait": "Longest wait, s",
    "unfinished": "Unfinished",
}
_MOST_DRAWN = 12  # lights
_ZOOM_SECONDS, _SMOOTHING_SECONDS = 300, 60
_LONGEST_TITLE = 50
_STYLE = (
    "body {font-family: sans-serif; max-width: 62em; margin: 2em auto} img {max-width: 100%} "
    "h3 {overflow-wrap: anywhere} "
    "table {border-collapse: collapse} td, th {padding: .2em 1em; text-align: right; border-bottom: 1px solid #ccc}"
)


def write_report(run: Path, policy: str, records: Mapping[str, Sequence[Record]]) -> None:
    """`records` hold each controller's episodes, and `policy` names the learned one."""
    baselines = [name for name in records if name != policy]
    whole = {name: _means(one.totals for one in own) for name, own in records.items()}
    by_light = {name: _means(one.measures for one in own) for name, own in records.items()}
    best, lights = min(baselines, key=lambda name: whole[name]["delay"]), records[policy][0].lights
    busiest = sorted(np.argsort(-by_light[best]["queue_length"])[:_MOST_DRAWN])
    pictures.save(_draw({name: records[name][0] for name in (policy, best)}, busiest), run / "report.png")
    parts = [
        f'<!doctype html><meta charset="utf-8"><title>Traffic signals</title><style>{_STYLE}</style>',
        "<h1>Traffic signals</h1>",
        f"<p>The learned policy, {policy}, and the baselines played the same {len(records[policy])} episodes in SUMO. "
        "Figures are their means, and the best in each column is bold.</p>",
        "<h2>The whole network</h2><p>Delay covers whole trips, with the wait to enter. Unfinished trips had not "
        "arrived when the episode ended.</p>",
        _table(whole),
        f"<h2>Queues and greens</h2><p>The first episode, beside the best baseline, {best}. Each colour is one of the "
        "light's green phases, as seen at each decision, and white is a change between two.</p>",
        '<img src="report.png" alt="Queues and green phases over time">',
        "<h2>Each junction</h2><p>Delay is that on a light's approaches and just beyond it. Unfinished vehicles had "
        "yet to pass it.</p>",
    ]
    for at, light in enumerate(lights):
        own = {name: {measure: values[at] for measure, values in one.items()} for name, one in by_light.items()}
        parts += [f"<h3>{escape(light)}</h3>", _table(own)]
    write_text(run / "report.html", "\n".join(parts) + "\n")


def _means(episodes: Iterable[Mapping[str, np.ndarray | float]]) -> dict[str, np.ndarray]:
    listed = list(episodes)
    return {name: np.array([one[name] for one in listed]).mean(0) for name in _HEADINGS}


def _table(rows: Mapping[str, Mapping[str, np.ndarray]]) -> str:
    least = {measure: min(float(row[measure]) for row in rows.values()) for measure in _HEADINGS}
    lines = ["<tr><th>Controller" + "".join(f"<th>{heading}" for heading in _HEADINGS.values())]
    for name, row in rows.items():
        cells = (f"<b>{row[one]:.1f}</b>" if row[one] == least[one] else f"{row[one]:.1f}" for one in _HEADINGS)
        lines.append(f"<tr><th>{name}" + "".join(f"<td>{cell}" for cell in cells))
    return "\n".join(["<table>", *lines, "</table>"])


def _draw(records: Mapping[str, Record], lights: Sequence[int]) -> Figure:
    figure = Figure(figsize=(12, 0.8 + 1.7 * len(lights)), layout="constrained")
    rows = figure.subplots(len(lights), 2, squeeze=False)
    for at, (queues, greens) in zip(lights, rows, strict=True):
        _draw_light(records, at, queues, greens)
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    for axes in rows[-1]:
        axes.set_xlabel("minutes")
    return figure


def _draw_light(records: Mapping[str, Record], at: int, queues: Axes, greens: Axes) -> None:
    first = next(iter(records.values()))
    interval, decisions = first.interval, len(first.queues)
    minutes = np.arange(1, decisions + 1) * interval / 60
    smoothing, zoom = (min(decisions, seconds // interval) for seconds in (_SMOOTHING_SECONDS, _ZOOM_SECONDS))
    together = np.sum([one.queues[:, at] for one in records.values()], 0)
    start = int(np.convolve(together, np.ones(zoom), "valid").argmax())
    span = start * interval / 60, (start + zoom) * interval / 60
    for name, record in records.items():
        queues.plot(minutes, np.convolve(record.queues[:, at], np.ones(smoothing) / smoothing, "same"), label=name)
    queues.axvspan(*span, color="0.9", zorder=0)
    queues.set(ylabel="queue", xlim=(0, minutes[-1]), ylim=(0, None))
    queues.set_title(first.lights[at][:_LONGEST_TITLE], loc="left", parse_math=False)
    phases = np.array([record.phases[start : start + zoom, at] for record in records.values()])
    colours = np.where(phases[..., None] < 0, 1.0, colormaps["Dark2"](phases % 8))
    greens.imshow(colours, aspect="auto", interpolation="nearest", extent=(*span, len(records) - 0.5, -0.5))
    greens.axhline(0.5, color="white", linewidth=6)
    greens.set_yticks(range(len(records)), list(records))
    greens.set_title("green phases, in the shaded minutes", loc="left")
