"""Episode returns, and the agent's and the environment's metrics, gathered between log rows."""

import numpy as np
from msgspec import Struct, field

from tfrl.training.driver import Experience

_WINDOW = 100
_OWN_COLUMNS = ("step", "episodes", "rew", "100rew", "return", "steps_per_second", "violation_rate", "penalty_weight")


class Statistics(Struct):
    """Plain data, so that checkpoints hold it and a resumed run logs what the unbroken one would."""

    open_returns: list[float]  # of the episode in progress in each environment
    episodes: int = 0
    best_return: float | None = None
    recent_returns: list[float] = field(default_factory=list)
    recent_metrics: dict[str, list[float]] = field(default_factory=dict)
    row_returns: list[float] = field(default_factory=list)
    row_metrics: dict[str, list[float]] = field(default_factory=dict)
    row_episode_metrics: dict[str, list[float]] = field(default_factory=dict)
    first_returns: list[float] = field(default_factory=list)
    open_lengths: list[int] = field(default_factory=list)
    longest_episode: int = 0

    def drop_open_episodes(self) -> None:
        self.open_returns, self.open_lengths = [0.0] * len(self.open_returns), []

    def add(self, experience: Experience) -> None:
        totals = np.cumsum(np.vstack([self.open_returns, experience.reward]), axis=0, dtype=np.float64)[1:]
        spent, returns = np.zeros(len(self.open_returns)), []
        starts = [-length for length in self.open_lengths or [0] * len(spent)]
        for time, env in np.argwhere(experience.last).tolist():
            self.longest_episode, starts[env] = max(self.longest_episode, time + 1 - starts[env]), time + 1
            returns.append(float(totals[time, env] - spent[env]))
            spent[env] = totals[time, env]
        self.open_returns = (totals[-1] - spent).tolist()
        self.open_lengths = [len(totals) - start for start in starts]
        if returns:
            self.first_returns += returns[: max(_WINDOW - self.episodes, 0)]
            self.episodes += len(returns)
            self.best_return = max(returns if self.best_return is None else [self.best_return, *returns])
            self.recent_returns = (self.recent_returns + returns)[-_WINDOW:]
            self.row_returns += returns
        for name, values in experience.metrics.items():
            self.recent_metrics[name] = (self.recent_metrics.get(name, []) + values.tolist())[-_WINDOW:]
            self.row_metrics.setdefault(name, []).extend(values.tolist())
        for metrics in experience.episode_metrics:
            for name, value in metrics.items():
                self.row_episode_metrics.setdefault(name, []).append(value)

    def mean_return(self, episodes: int = _WINDOW) -> float | None:
        return _mean(self.recent_returns[-episodes:])

    def take_row(self) -> dict[str, float | None]:
        """Means since the last row. A return is None until an episode gives one."""
        row = {"episodes": self.episodes, "rew": _mean(self.row_returns), "100rew": self.mean_return()}
        row |= {name: _mean(values) for name, values in sorted(self.row_metrics.items())}
        row |= {self.column(name): _mean(values) for name, values in sorted(self.row_episode_metrics.items())}
        self.row_returns, self.row_metrics, self.row_episode_metrics = [], {}, {}
        return row

    def column(self, metric: str) -> str:
        """The heading for one of the environment's metrics: its own name, unless that could be misread."""
        name = " ".join(metric.split())
        is_taken = name in (*_OWN_COLUMNS, *self.recent_metrics) or name.startswith("eval_")
        is_formula = name[:1] in "=+-@"  # as a spreadsheet would take it
        return f"env_{name}" if is_taken or is_formula else name


def _mean(values: list[float]) -> float | None:
    return float(np.mean(values)) if values else None
