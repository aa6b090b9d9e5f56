"""A project's lights in motion, under a policy or a rule. Both SUMO environments are views of this."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from tfrl.simulators.traffic.sumo import rules
from tfrl.simulators.traffic.sumo.detectors import REACH, Detectors
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.project import Project
from tfrl.simulators.traffic.sumo.session import Sample
from tfrl.simulators.traffic.sumo.timing import Change, Signal, Timing
from tfrl.support.errors import InputError
from tfrl.support.text import say_once

OWN_PLAN, WEBSTER = "own_plan", "webster"
BASELINES = (OWN_PLAN, *rules.RESPONSIVE, WEBSTER)
_SURVEY_SEED = 1958


class Record(NamedTuple):
    """An episode, for the report. Arrays are [lights], or [decisions, lights]."""

    lights: list[str]
    interval: int
    totals: dict[str, float]  # the measures of the whole network
    measures: dict[str, np.ndarray]
    queues: np.ndarray
    phases: np.ndarray  # -1 between greens


class Streets:
    def __init__(self, project: Project, timing: Timing) -> None:
        self._project, self._timing = project, timing
        self.interval, self.sumo = timing.decision_seconds, project.sumo
        self.decisions = math.ceil(project.seconds / self.interval)
        self._rng = np.random.default_rng()
        self._webster: list[np.ndarray] = []
        self._read_lights()
        self._begin(0)

    @property
    def now(self) -> int:
        return self.signals[0].now

    @property
    def elapsed(self) -> int:
        return self.now - self._project.begin

    @property
    def is_over(self) -> bool:
        return self.elapsed >= self._project.seconds

    def reset(self, seed: int | None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._begin(int(self._rng.integers(2**31)))
        if self._project.changes_lights:  # otherwise at the first step, since a driver resets once more than it plays
            self._load()

    def step(self, phases: Sequence[int] | None) -> np.ndarray:
        """One decision of every light, or with None of their own plans. Returns the seconds that each has cost."""
        changes: list[Change] = []
        if phases is not None:
            for signal, phase in zip(self.signals, phases, strict=True):
                changes += signal.choose(phase)
            changes.sort(key=lambda change: change.second)
        if not self._is_loaded:
            self._load()
        self.sample = sample = self.sumo.call(Sample, "advance", changes, self.now + self.interval)
        self.readings = self._detectors.read(sample)
        shown = []
        for signal, state, seen in zip(self.signals, sample.states, self.readings, strict=True):
            if phases is None:
                signal.follow(state)
            signal.tick(seen.queued > 0)
            shown.append(signal.phase if state == signal.light.greens[signal.phase] else -1)
        self._history.append(([seen.queued.sum() for seen in self.readings], shown))
        return self._detectors.charge(sample)

    def step_baseline(self, name: str) -> np.ndarray:
        return self.step(None if name == OWN_PLAN else self.advise(name))

    def advise(self, rule: str) -> list[int]:
        if rule != WEBSTER:
            pairs = zip(self.signals, self.readings, strict=True)
            return [rules.best_legal(signal, rules.RESPONSIVE[rule](signal, seen)) for signal, seen in pairs]
        self._webster = self._webster or self._survey()
        plans = zip(self.signals, self._webster, strict=True)
        return [rules.best_legal(signal, rules.fixed_cycle(signal, greens, self.interval)) for signal, greens in plans]

    def finish(self) -> dict[str, float]:
        """Over every vehicle that was due, including those still on the road or still waiting to enter it."""
        self._project.finish()
        fields = ("timeLoss", "duration", "departDelay", "arrival")
        trips = [
            [float(trip.attrib[name]) for name in fields]
            for trip in ElementTree.parse(self.sumo.trips).iter("tripinfo")
        ]
        if not trips:
            raise InputError(
                f"No vehicle of {self._project.name} departs from {self._project.begin} to {self.now} s. Change begin."
            )
        loss, duration, delay, arrival = np.transpose(trips)
        return {
            "time_loss": (loss + delay).mean(),
            "trip_time": (duration + delay).mean(),
            "throughput": float(np.sum(arrival >= 0)),
            "unfinished": float(np.sum(arrival < 0)),
            "queue_length": float(np.mean([sum(queues) for queues, _ in self._history])),
            "longest_wait": self._detectors.longest_wait.max(),
        }

    def record(self, metrics: Mapping[str, float]) -> Record:
        """`metrics` are those of `finish`."""
        counted, (queues, phases) = self._detectors, map(np.array, zip(*self._history, strict=True))
        measures = {
            "delay": counted.delay / np.maximum(counted.arrived.sum(-1), 1),
            "queue_length": queues.mean(0),
            "longest_wait": counted.longest_wait,
            "unfinished": counted.unfinished,
        }
        totals = {name: metrics["time_loss" if name == "delay" else name] for name in measures}
        return Record([light.name for light in self.lights], self.interval, totals, measures, queues, phases)

    def _read_lights(self) -> None:
        lights = [Light(program) for program in self._project.programs]
        self.lights = [light for light in lights if len(light.greens) > 1]
        fixed = ", ".join(light.name for light in lights if len(light.greens) < 2)
        if not self.lights:
            raise InputError(f"The traffic light {fixed} has fewer than two green phases, so nothing is to choose.")
        if fixed:
            say_once(f"note: These lights have fewer than two green phases, and keep their own programs: {fixed}.")
        exits = list({link.to_lane: None for light in self.lights for link in light.links if not link.is_crossing})
        self._exit_lengths = dict(zip(exits, self.sumo.call(list[float], "lane_lengths", exits), strict=True))

    def _begin(self, seed: int) -> None:
        self._seed, self._is_loaded = seed, False
        self._history: list[tuple[list[float], list[int]]] = []
        self.signals = [Signal(light, self._timing, self._project.begin) for light in self.lights]
        self._detectors = Detectors(self.lights, self._exit_lengths, self.interval)
        self.sample = Sample([], [], [(0, 0)] * len(self._exit_lengths), [])
        self.readings = self._detectors.read(self.sample)

    def _load(self) -> None:
        self._project.load(self._seed)
        if self._project.changes_lights:
            self._webster = []
            self._read_lights()
            self._begin(self._seed)
        self.sumo.call(None, "watch", [light.name for light in self.lights], list(self._exit_lengths), REACH)
        self._is_loaded = True

    def _survey(self) -> list[np.ndarray]:
        """Webster's greens, from a count of one episode under the lights' own plans. This episode then starts anew."""
        seed = self._seed
        self._begin(seed if self._project.changes_lights else _SURVEY_SEED)
        while not self.is_over:
            self.step(None)
        flows = self._detectors.arrived / self.elapsed
        self._begin(seed)
        self._load()
        return [
            rules.webster_greens(signal, own[: len(signal.light.movements)])
            for signal, own in zip(self.signals, flows, strict=True)
        ]
