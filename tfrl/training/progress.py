"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import datetime
import sys
import time

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn
from rich.text import Text

from tfrl.support.text import say
from tfrl.training.statistics import Statistics

_SECONDS_BETWEEN_LINES = 5


class ProgressDisplay:
    def __init__(self, step: int, total: int) -> None:
        self._total = total
        self._last_line = -np.inf
        self._bar = Progress(BarColumn(bar_width=20), TaskProgressColumn(), "{task.description}")
        self._task = self._bar.add_task("compiling", total=total, completed=step)
        self._live = (
            Live(self._bar, console=Console(stderr=True), refresh_per_second=4) if sys.stderr.isatty() else None
        )
        if self._live:
            self._live.start()

    def update(self, step: int, speed: float | None, statistics: Statistics) -> None:
        pace = f"{step:,}/{self._total:,} steps"
        if speed:
            pace += f", {speed:,.0f}/s, {datetime.timedelta(seconds=round((self._total - step) / speed))} left"
        returns = "no episode has ended yet"
        if statistics.episodes:
            returns = (
                f"return {statistics.mean_return():.1f} over {len(statistics.recent_returns)} episodes "
                f"(latest {statistics.mean_return(1):.1f}, best {statistics.best_return:.1f})"
            )
        losses = ", ".join(
            f"{name} {np.mean(values):.3g}" for name, values in statistics.recent_metrics.items() if "loss" in name
        )
        if self._live:
            self._bar.update(self._task, completed=step, description=pace)
            self._live.update(Group(self._bar, Text(returns), Text(losses)))
        elif step >= self._total or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            say(" | ".join(filter(None, [pace, returns, losses])))

    def close(self) -> None:
        if self._live:
            self._live.stop()
