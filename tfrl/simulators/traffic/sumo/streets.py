"""A project's lights in motion, under a policy or a rule. Both SUMO environments are views of this."""

import math
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from tfrl.simulators.traffic.sumo import rules
from tfrl.simulators.traffic.sumo.detectors import REACH, Detectors
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.project import Project
from tfrl.simulators.traffic.sumo.record import Record, Recorder
from tfrl.simulators.traffic.sumo.session import Sample
from tfrl.simulators.traffic.sumo.timing import Rules, Signal, Timing
from tfrl.simulators.traffic.sumo.trips import read_trips
from tfrl.support.errors import InputError
from tfrl.support.text import say_once

OWN_PLAN, WEBSTER = "own_plan", "webster"
BASELINES = (OWN_PLAN, *rules.RESPONSIVE, WEBSTER)
_SURVEY_SEED, _FAULT_STREAM = 1958, 37
_LOCKED_BEYOND_GREEN = 60  # seconds. A vehicle that gives way may stand inside a junction for a whole green
_LOCKED_AT_THE_LATEST = 240  # before SUMO would usually teleport it


class Faults(msgspec.Struct, frozen=True, kw_only=True):
    dead_detectors: Annotated[int, msgspec.Meta(ge=0)] = 0  # lights, drawn for each episode, that lose one road's


class Streets:
    def __init__(self, project: Project, timing: Timing, faults: Faults) -> None:
        self.project, self._timing, self._faults = project, timing, faults
        self.interval, self.sumo = timing.decision_seconds, project.sumo
        self.decisions = math.ceil(project.seconds / self.interval)
        self._rng = np.random.default_rng()
        self._webster: list[np.ndarray] = []
        self._read_lights()
        self._begin(0)

    @property
    def is_over(self) -> bool:
        return self.elapsed >= self.project.seconds

    def reset(self, seed: int | None) -> None:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._begin(int(self._rng.integers(2**31)))
        if self.project.changes_lights:  # otherwise at the first step, since a driver resets once more than it plays
            self._load()

    def step(self, phases: Sequence[int] | None) -> np.ndarray:
        """One decision of every light, or with None of their own plans. Returns the seconds that each has cost."""
        changes = {}
        for light, signal, phase in zip(self.lights, self.signals, phases or (), strict=phases is not None):
            if stages := signal.choose(phase) or ([] if self.elapsed else light.first_stages):
                changes[light.name] = stages
        if not self._is_loaded:
            self._load()
        self.elapsed += self.interval
        now = self.project.begin + self.elapsed
        self.sample = sample = self.sumo.call(Sample, "advance", changes, now)
        self.readings = self._detectors.read(sample)
        self._recorder.add(sample, now, self.readings)
        for at, (light, signal, state) in enumerate(zip(self.lights, self.signals, sample.states, strict=True)):
            if phases is None and state in light.greens:
                signal.follow(light.greens.index(state))
            signal.tick(self.as_detected(at, self.readings[at].queued), sample.held[at])
        return self._detectors.charge(sample, max(self.project.seconds - self.elapsed, 0))

    def as_detected(self, at: int, values: np.ndarray) -> np.ndarray:
        """A light's `values` [movements], with NaN for those whose detector is dead."""
        is_dead = self._dead.get(at)
        return (
            values if is_dead is None or self.elapsed < self.project.seconds / 4 else np.where(is_dead, np.nan, values)
        )

    def step_baseline(self, name: str) -> np.ndarray:
        return self.step(None if name == OWN_PLAN else self.advise(name))

    def advise(self, rule: str) -> list[int]:
        if rule != WEBSTER:
            each = zip(self.lights, self.signals, self.readings, strict=True)
            return [rules.best_legal(one[1], rules.RESPONSIVE[rule](*one)) for one in each]
        self._webster = self._webster or self._survey()
        plans = zip(self.signals, self._webster, strict=True)
        return [rules.best_legal(signal, rules.fixed_cycle(signal, greens, self.interval)) for signal, greens in plans]

    def finish(self) -> tuple[dict[str, float], Record]:
        """Over every vehicle that was due, including those still on the road or still waiting to enter it."""
        totals, recorder, end = self.project.finish(), self._recorder, self.project.begin + self.elapsed
        measures, others = read_trips(self.sumo.trips, end, recorder.teleported, recorder.kept_out, totals.bus_types)
        if not measures:
            raise InputError(
                f"No vehicle of {self.project.name} departs from {self.project.begin} to {end} s. Change begin."
            )
        record = recorder.record(self._detectors, others)
        measures |= {"queue_length": record.queues.sum(1).mean(), "longest_wait": record.longest_wait.max()}
        measures |= {"locks": record.locks.sum(), "teleports": totals.teleports, "collisions": totals.collisions}
        return {name: float(one) for name, one in (measures | {"intergreens_cut": recorder.cuts}).items()}, record

    def _read_lights(self) -> None:
        lights = [Light(program) for program in self.project.programs]
        self.lights = [light for light in lights if len(light.greens) > 1]
        fixed = ", ".join(light.name for light in lights if len(light.greens) < 2)
        if not self.lights:
            raise InputError(f"The traffic light {fixed} has fewer than two green phases, so nothing is to choose.")
        if fixed:
            say_once(f"note: These lights have fewer than two green phases, and keep their own programs: {fixed}.")
        self.rules = [Rules.of(light, self._timing) for light in self.lights]
        exits = list({link.to_lane: None for light in self.lights for link in light.links if not link.is_crossing})
        self._exit_lengths = dict(zip(exits, self.sumo.call(list[float], "lane_lengths", exits), strict=True))

    def _begin(self, seed: int) -> None:
        self._seed, self._is_loaded, self.elapsed = seed, False, 0
        self.signals = [
            Signal(own, light.first_place, sum(stage.seconds for stage in light.first_stages))
            for light, own in zip(self.lights, self.rules, strict=True)
        ]
        self._detectors = Detectors(self.lights, self._exit_lengths, self.interval)
        self._recorder = Recorder(self.lights)
        self.sample = Sample([], [], [(0, 0)] * len(self._exit_lengths), [])
        self.readings = self._detectors.read(self.sample)
        rng = np.random.default_rng([seed, _FAULT_STREAM])
        unlucky = rng.permutation(len(self.lights))[: self._faults.dead_detectors].tolist()
        self._dead = {at: np.array(self.lights[at].roads) == rng.choice(self.lights[at].roads) for at in unlucky}

    def _load(self) -> None:
        self.project.load(self._seed)
        if self.project.changes_lights:
            self._webster = []
            self._read_lights()
            self._begin(self._seed)
        names, timing = [light.name for light in self.lights], self._timing
        locked_after = min(timing.max_green + _LOCKED_BEYOND_GREEN, _LOCKED_AT_THE_LATEST)
        self.sumo.call(None, "watch", names, list(self._exit_lengths), REACH, timing.max_clearing, locked_after)
        self._is_loaded = True

    def _survey(self) -> list[np.ndarray]:
        """Webster's greens, from a count of one episode under the lights' own plans. This episode then starts anew."""
        seed = self._seed
        self._begin(seed if self.project.changes_lights else _SURVEY_SEED)
        while not self.is_over:
            self.step(None)
        flows = self._detectors.arrived / self.elapsed
        self._begin(seed)
        self._load()
        return [
            rules.webster_greens(light, signal, own[: len(light.movements)])
            for light, signal, own in zip(self.lights, self.signals, flows, strict=True)
        ]
