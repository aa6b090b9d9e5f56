"""Draws each option, and how far random walks get with options and without."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tfrl.agents.options.agent import Options
from tfrl.specs.spaces import Arrays
from tfrl.support import pictures

_PATHS, _GRID, _BINS = 6, 120, 30
_END, _START = "crimson", "white"


class _Plane:
    """Two coordinates for every state: elements of the observation if possible, else of what f reads."""

    def __init__(self, agent: Options, walks: list[Arrays]) -> None:
        self._agent, self._elements = agent, agent.encoder.plane
        self.is_whole = self._elements is not None and agent.encoder.cells is not None
        self._spec = agent.policy.contract.spec
        self.f, rows = [], []
        for walk in walks:
            steps = [{name: walk[name][time] for name in self._spec.policy_inputs} for time in range(len(walk["age"]))]
            chunks = [self._read(steps[start : start + 50]) for start in range(0, len(steps), 50)]
            self.f.append(np.concatenate([f for f, _ in chunks]))
            rows.append(np.concatenate([described for _, described in chunks]))
        self._start = {name: walks[0][name][0, :1] for name in self._spec.policy_inputs}
        self.points = self._project(np.stack(rows)).reshape(len(walks), *walks[0]["age"].shape, 2)
        self.low, self.high = self.points.min((0, 1, 2)), self.points.max((0, 1, 2))
        if self._elements:
            low, span = (side.numpy()[self._elements] for side in (agent.encoder.low, agent.encoder.span))
            if agent.encoder.bounded[self._elements].all():
                self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, low + span)
        elif agent.encoder.f_func in ("nnf", "agent"):
            self.low, self.high = np.minimum(self.low, 0), np.maximum(self.high, 160)
        margin = 0.5 if self.is_whole else np.where(self.high > self.low, 0, 1)
        self.low, self.high = self.low - margin, self.high + margin
        self.bins = np.minimum(self.high - self.low, 200).astype(int) if self.is_whole else np.array([_BINS, _BINS])

    def grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """x, y and f over the plane, with the other elements as at an episode's start."""
        if not self._elements:
            return None
        x, y = np.meshgrid(*(np.linspace(low, high, _GRID) for low, high in zip(self.low, self.high, strict=True)))
        raw = np.repeat(self._agent.encoder.joined(self._start).numpy(), x.size, 0)
        raw[:, self._elements] = np.stack([x.ravel(), y.ravel()], -1)
        if self.is_whole:
            raw = np.clip(np.round(raw), self._agent.encoder.low, self._agent.encoder.low + self._agent.encoder.span)
        return x, y, self._agent.slots.f(self._agent.encoder.of_raw(raw)).numpy().reshape(*x.shape, -1)

    def _read(self, steps: list[Arrays]) -> tuple[np.ndarray, np.ndarray]:
        inputs = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        views = self._agent.encoder(inputs)
        if self._elements:
            described = self._agent.encoder.joined(inputs).numpy()[:, self._elements]
        else:
            described = (views.place if self._agent.encoder.f_func in ("nnf", "agent") else views.features).numpy()
        return self._agent.slots.f(views).numpy(), described

    def _project(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.reshape(-1, rows.shape[-1])
        if self._elements:
            self.labels = [f"observation element {element}" for element in self._elements]
            return rows
        if self._agent.encoder.f_func in ("nnf", "agent"):
            self.labels = ["x", "y"]
            return 80 * (rows + 1)
        self.labels = ["first principal component", "second principal component"]
        centred = rows - rows.mean(0)
        directions = np.linalg.svd(centred[:: max(len(rows) // 300, 1)], full_matrices=False)[2][:2]
        return np.pad(centred @ directions.T, [(0, 0), (0, 2 - len(directions))])


def draw(
    agent: Options, with_options: Arrays, without: Arrays, draw_map: Callable[[Axes], None] | None, run: Path
) -> None:
    plane = _Plane(agent, [with_options, without])

    def frame(axes: Axes, title: str) -> None:
        (left, bottom), (right, top) = plane.low, plane.high
        axes.set(title=title, xlabel=plane.labels[0], ylabel=plane.labels[1], xlim=(left, right), ylim=(bottom, top))
        if draw_map:
            draw_map(axes)

    pictures.save(_options_figure(agent, plane, with_options, frame), run / "options.png")
    pictures.save(_coverage_figure(plane, frame), run / "coverage.png")


def _options_figure(agent: Options, plane: _Plane, walk: Arrays, frame: Callable[[Axes, str], None]) -> Figure:
    slots, grid, has_regions = agent.slots, plane.grid(), not agent.settings.is_flat
    columns = math.ceil(slots.count / math.ceil(slots.count / 4))
    rows = math.ceil(slots.count / columns)
    figure = Figure(figsize=(max(4.4 * columns, 6.4), 3.8 * rows + 0.6), layout="constrained")
    for slot, name in enumerate(slots.names[1:]):
        axes, seen = figure.add_subplot(rows, columns, slot + 1), plane.f[0][:, slot]
        colors: dict[str, Any] = {"cmap": "viridis", "norm": Normalize(min(seen.min(), -1), max(seen.max(), 1))}
        if grid:
            x, y, f = grid
            shading: Any = axes.pcolormesh(x, y, f[..., slot], **colors)
            regions = [(slots.starts(f), _START, ".."), (slots.ends(f), _END, "xxx")] if has_regions else []
            for inside, color, hatch in regions:
                area = axes.contourf(x, y, inside.numpy()[..., slot] * 1.0, [0.5, 2], colors="none", hatches=[hatch])
                area.set(edgecolor=color, linewidth=1)
        else:
            points = plane.points[0].reshape(-1, 2)
            edges = np.where(
                slots.ends(plane.f[0])[:, slot], _END, np.where(slots.starts(plane.f[0])[:, slot], "0.8", "none")
            )
            shading = axes.scatter(
                points[:, 0], points[:, 1], c=seen, s=24, edgecolors=edges.tolist(), linewidths=0.8, **colors
            )
        for path in _paths(plane.points[0], walk, slot + 1):
            axes.plot(*path.T, color="black", linewidth=1.3, marker="o", markevery=[0], markersize=4, zorder=4)
        figure.colorbar(shading, ax=axes, label="f", shrink=0.8)
        frame(axes, name)
    key = [
        Patch(facecolor="0.6", edgecolor=_START, hatch=".." if grid else None, label="may start"),
        Patch(facecolor="white", edgecolor=_END, hatch="xxx" if grid else None, label="ends"),
        Line2D([], [], color="black", marker="o", markersize=4, label="sample path, from the dot"),
    ]
    figure.legend(handles=key if has_regions else key[-1:], loc="outside lower center", ncols=3, frameon=False)
    return figure


def _paths(points: np.ndarray, walk: Arrays, slot: int) -> list[np.ndarray]:
    """Some runs of one option, spread over the longer half."""
    runs = []
    for time, copy in np.argwhere((walk["option"] == slot) & (walk["age"] == 1)):
        later = np.flatnonzero(walk["age"][time + 1 :, copy] == 1)
        end = time + later[0] if len(later) else len(points) - 1
        runs.append(points[time : end + (1 if walk["last"][end, copy] else 2), copy])
    longer = sorted(runs, key=len)[len(runs) // 2 :]
    return longer[:: math.ceil(len(longer) / _PATHS) or 1]


def _coverage_figure(plane: _Plane, frame: Callable[[Axes, str], None]) -> Figure:
    figure = Figure(figsize=(9.6, 4.6), layout="constrained")
    edges = [np.linspace(plane.low[axis], plane.high[axis], plane.bins[axis] + 1) for axis in range(2)]
    visits = [np.histogramdd(points.reshape(-1, 2), edges)[0] for points in plane.points]
    scale = LogNorm(1, max(2, np.max(visits)))
    for axes, counts, name in zip(figure.subplots(1, 2), visits, ("With options", "Without"), strict=True):
        shading = axes.pcolormesh(*edges, np.ma.masked_equal(counts.T, 0), norm=scale, cmap="magma_r")
        frame(axes, f"{name}: {np.count_nonzero(counts)} cells visited")
    figure.colorbar(shading, ax=figure.axes, label="visits", shrink=0.8)
    figure.suptitle(f"Random walks of {int(visits[0].sum()):,} steps in all")
    return figure
