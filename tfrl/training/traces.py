"""Records the steps of the episodes that are played, and says how the actions behaved in them."""

import csv
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tfrl.envs.host import HostEnv, Outcome
from tfrl.logs.columns import CONTROLLER, EPISODE, STEP, as_cell, shown_leaves
from tfrl.specs import spaces
from tfrl.specs.elements import about_elements, as_columns, element_bounds, element_names
from tfrl.specs.env import WATCHED, EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.support.files import atomic_file

_NEAR_BOUND = 0.01  # of the range: a squashed action never quite reaches its bound


class Steps(NamedTuple):
    """One episode, with a row for each step."""

    readings: np.ndarray  # what the action was chosen on, and then the last. No columns unless they were asked for
    actions: np.ndarray  # NaN where a baseline has none
    rewards: np.ndarray
    watched: np.ndarray  # the true value of each limited quantity, after the step


class Trace:
    """Give `make` to whatever plays."""

    def __init__(self, make_env: Callable[[], HostEnv], spec: EnvSpec, with_readings: bool) -> None:
        self._make_env, self.spec, self.read = make_env, spec, shown_leaves(spec) if with_readings else {}
        self.episodes: list[Steps] = []  # in the order in which they began

    def make(self) -> HostEnv:
        return _Traced(self._make_env(), self)

    def action_report(self) -> dict[str, dict[str, float]]:
        """For each continuous element: how far it moves in a step, and how often it is at a bound."""
        boxes = {name: leaf for name, leaf in self.spec.action_leaves.items() if not leaf.discrete}
        if not (boxes and self.episodes):
            return {}
        names, (low, high) = element_names(self.spec.action_leaves), element_bounds(self.spec.action_leaves)
        actions = [episode.actions.clip(low, high) for episode in self.episodes]
        changes, values = np.concatenate([np.abs(np.diff(one, axis=0)) for one in actions]), np.concatenate(actions)
        margin = _NEAR_BOUND * spaces.span_between(low, high, 0)
        measures = {
            "mean_change": changes.sum(0) / max(len(changes), 1),
            "largest_change": changes.max(0, initial=0),
            "saturated": ((values <= low + margin) | (values >= high - margin)).mean(0),
        }
        shown = set(element_names(boxes))
        return {
            name: {measure: float(each[place]) for measure, each in measures.items()}
            for place, name in enumerate(names)
            if name in shown and low[place] < high[place] and not np.isnan(values[:, place]).any()
        }


class _Traced(HostEnv):
    def __init__(self, env: HostEnv, trace: Trace) -> None:
        self._env, self._trace, self.spec, self.step_limit = env, trace, env.spec, env.step_limit
        self._rows: list[tuple[Arrays, Arrays, float, np.ndarray]] = []

    def reset(self, seed: int | None) -> Arrays:
        self._finish()
        self._number = len(self._trace.episodes)
        self._trace.episodes.append(Steps(*[np.zeros(0)] * 4))  # it holds the place, since copies end in any order
        self._see(inputs := self._env.reset(seed))
        return inputs

    def step(self, action: Arrays) -> Outcome:
        return self._after(spaces.copied(action), self._env.step(action))

    @classmethod
    def step_each(cls, envs: Sequence[Self], actions: Sequence[Arrays]) -> Iterable[Outcome]:
        taken, inner = [spaces.copied(action) for action in actions], [env._env for env in envs]
        return map(cls._after, envs, taken, inner[0].step_each(inner, actions))

    def baseline_step(self, name: str) -> Outcome:
        unknown = {key: np.full(leaf.shape, np.nan) for key, leaf in self.spec.action_leaves.items()}
        return self._after(self._env.baseline_action(name) or unknown, self._env.baseline_step(name))

    def close(self) -> None:
        self._finish()
        self._env.close()

    def _see(self, inputs: Arrays) -> None:
        self._shown = {name: np.array(inputs[name]) for name in self._trace.read}

    def _after(self, action: Arrays, outcome: Outcome) -> Outcome:
        self._rows.append(
            (self._shown, action, float(np.sum(outcome.reward)), np.array(outcome.inputs.get(WATCHED, ())))
        )
        self._see(outcome.inputs)
        return outcome

    def _finish(self) -> None:
        if self._rows:
            shown, actions, rewards, watched = zip(*self._rows, strict=True)
            rows = [*shown, self._shown]
            readings = as_columns(self._trace.read, spaces.stacked(rows)) if shown[0] else np.zeros((len(rows), 0))
            taken = as_columns(self.spec.action_leaves, spaces.stacked(actions))
            self._trace.episodes[self._number] = Steps(readings, taken, np.array(rewards), np.array(watched))
            self._rows = []


def write_csv(path: Path, traces: Mapping[str, Trace], watched: Sequence[str] = ()) -> None:
    """An episode's last row holds only the readings that ended it. `--imitate` reads this, if it has one controller."""
    first = next(iter(traces.values()))
    about = about_elements(first.spec)
    seconds = first.spec.step_seconds
    headings = [CONTROLLER, EPISODE, STEP, *(["time (s)"] if seconds else [])]
    headings += [*map(about.label, element_names(first.read | first.spec.action_leaves)), "reward"]
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        writer = csv.writer(text := io.TextIOWrapper(file, "utf-8", newline=""), lineterminator="\n")
        writer.writerow([*map(as_cell, headings), *(f"true {name}" for name in watched)])
        for name, trace in traces.items():
            for number, (readings, actions, rewards, values) in enumerate(trace.episodes):
                times = [seconds * np.arange(len(readings))] if seconds else []
                decided = np.pad(np.column_stack([actions, rewards]), [(0, 1), (0, 0)], constant_values=np.nan)
                rows = np.column_stack(
                    [*times, readings, decided, np.pad(values, [(1, 0), (0, 0)], constant_values=np.nan)]
                )
                for step, row in enumerate(rows.tolist()):
                    writer.writerow(
                        [as_cell(name), number, step, *("" if np.isnan(one) else f"{one:.9g}" for one in row)]
                    )
        text.detach()
