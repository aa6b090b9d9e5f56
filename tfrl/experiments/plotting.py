"""Learning curves of runs. Runs that differ only in their seed make one curve, with an interval."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.envs.source import public_name
from tfrl.experiments import folder, groups
from tfrl.experiments.intervals import interquartile_mean, interval
from tfrl.experiments.stored import StoredRun
from tfrl.support import pictures
from tfrl.support.errors import InputError, unknown
from tfrl.training.logs import metric_names, read_metric

_RETURNS = {"rew": "return", "100rew": "return, over 100 episodes", "eval_return": "return in evaluation"}
_POINTS = 200


class Curve(NamedTuple):
    label: str
    runs: list[StoredRun]
    steps: np.ndarray
    values: np.ndarray  # [runs, steps]


def plot(paths: Sequence[Path], metric: str, out: Path) -> dict[str, Any]:
    pictures.check_picture_path(out)
    tasks: dict[tuple[str, str], list[Curve]] = {}
    for runs in _alike(paths):
        config = runs[0].config
        arguments = ", ".join(f"{name}={Path(str(value)).name}" for name, value in config.env_args.items())
        title = f"{public_name(config.env)} {arguments}".strip()
        tasks.setdefault((title, repr((config.env, config.env_args))), []).append(_curve(runs, metric))
    with matplotlib.rc_context({"text.parse_math": False}):  # a "$" in a name stays text
        figure = Figure(figsize=(8.5, 4.2 * len(tasks)), dpi=110, layout="constrained")
        panels = figure.subplots(len(tasks), squeeze=False)[:, 0]
        for axes, ((title, _), curves) in zip(panels, tasks.items(), strict=True):
            _draw(axes, curves, metric)
            axes.set(title=title, xlabel="environment steps", ylabel=_RETURNS.get(metric, metric))
        out.parent.mkdir(parents=True, exist_ok=True)
        pictures.save(figure, out)
    drawn = [curve for curves in tasks.values() for curve in curves]
    return {"plot": str(out), "curves": [{"label": curve.label, "runs": len(curve.runs)} for curve in drawn]}


def _alike(paths: Sequence[Path]) -> list[list[StoredRun]]:
    found: dict[str, dict[Path, StoredRun]] = {}
    for path in paths:
        begun = [run for run in groups.members(path).values() if folder.is_run(run)] if groups.is_group(path) else []
        for run in map(StoredRun, begun or [path]):
            found.setdefault(repr((run.config._replace(seed=0), folder.read_init(run.path))), {})[
                run.path.resolve()
            ] = run
    return [list(runs.values()) for runs in found.values()]


def _curve(runs: list[StoredRun], metric: str) -> Curve:
    series = [read_metric(run.path, metric) for run in runs]
    for run, (steps, _) in zip(runs, series, strict=True):
        if (names := metric_names(run.path)) and metric not in names:
            raise unknown(f"metric of {run.path}:", metric, names)
        if not len(steps):
            hint = "Train with --set eval_every=STEPS" if metric.startswith("eval_") else "Train it further"
            raise InputError(f"{run.path} has logged no {metric} yet. {hint}, or choose another --metric.")
    first, last = max(steps[0] for steps, _ in series), min(steps[-1] for steps, _ in series)
    shared = np.linspace(min(first, last), last, _POINTS) if len(runs) > 1 else series[0][0]
    path = runs[0].path.resolve()
    name = path.name if len(runs) == 1 else re.sub(r"[-_]?(seed)?[-_]?\d+$", "", path.name) or path.parent.name
    label = f"{name} ({runs[0].config.algo}{f', {len(runs)} seeds' * (len(runs) > 1)})"
    return Curve(label, runs, shared, np.array([np.interp(shared, *one) for one in series]))


def _final(summary: dict[str, Any], metric: str) -> float | None:
    """A final evaluation's value for a column, if that is a return or one of the environment's metrics."""
    return (
        summary.get("mean_return")
        if metric in _RETURNS
        else summary.get("metrics", {}).get(metric.removeprefix("eval_"))
    )


def _draw(axes: Axes, curves: list[Curve], metric: str) -> None:
    legend: list[tuple[Any, str]] = []
    for curve in curves:
        (line,) = axes.plot(curve.steps, interquartile_mean(curve.values), marker="." * (len(curve.steps) < 20))
        legend.append((line, curve.label))
        if len(curve.runs) > 1:
            axes.fill_between(curve.steps, *interval(curve.values), color=line.get_color(), alpha=0.2, linewidth=0)
        results = [run.result for run in curve.runs]
        if None not in (scores := [_final(result, metric) for result in results]):
            steps = [result.get("best_step", result["env_steps"]) for result in results]
            axes.scatter(
                steps,
                np.array(scores),
                color=line.get_color(),
                marker="*",
                s=90,
                edgecolor="black",
                linewidth=0.4,
                zorder=3,
            )
    if any(_final(run.result, metric) is not None for curve in curves for run in curve.runs):
        legend.append((axes.scatter([], [], color="white", marker="*", s=90, edgecolor="black"), "final policy"))
        played = (run.result.get("baselines") for curve in curves for run in curve.runs)
        baselines: dict[str, Any] = next(filter(None, played), {})
        levels = [(level, name) for name, one in baselines.items() if (level := _final(one, metric)) is not None]
        for place, (level, name) in enumerate(sorted(levels, reverse=True)):
            shade, dashes = str(0.1 + 0.2 * (place // 3)), ["--", "-.", ":"][place % 3]
            legend.append((axes.axhline(level, color=shade, linestyle=dashes, linewidth=1), name))
    axes.legend(*zip(*legend, strict=True), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.25)
