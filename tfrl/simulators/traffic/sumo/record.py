"""What happened at each light in an episode, for its metrics and the report."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfrl.simulators.traffic.sumo.detectors import Detectors, Readings
from tfrl.simulators.traffic.sumo.intergreens import Monitor
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.session import Sample


class Record(NamedTuple):
    queues: np.ndarray  # [decisions, lights]
    phases: np.ndarray  # likewise, with -1 between greens
    delay: np.ndarray  # [lights, movements], of all vehicles together
    arrived: np.ndarray  # likewise
    longest_wait: np.ndarray  # likewise
    locks: np.ndarray  # [lights]
    held_seconds: np.ndarray  # likewise
    shortest_intergreen: np.ndarray  # likewise, and infinite under a light's own program
    others: Mapping[str, float]  # the mean delay of buses and of pedestrians, where there are any


class Recorder:
    def __init__(self, lights: Sequence[Light]) -> None:
        self._phase_of = [{state: phase for phase, state in enumerate(light.greens)} for light in lights]
        self._monitors = [Monitor(light.intergreens) for light in lights]
        self._queues: list[list[float]] = []
        self._phases: list[list[int]] = []
        self._locks, self._held = np.zeros((2, len(lights)))
        self._locked: set[int] = set()
        self.teleported: dict[str, float] = {}  # when each first was
        self.kept_out: dict[str, float] = {}  # when each was first seen waiting to enter

    @property
    def cuts(self) -> int:
        """Of intergreens."""
        return sum(monitor.cuts for monitor in self._monitors)

    def add(self, sample: Sample, now: int, readings: Sequence[Readings]) -> None:
        self._queues.append([seen.queued.sum() for seen in readings])
        self._phases.append([own.get(state, -1) for own, state in zip(self._phase_of, sample.states, strict=True)])
        for second, light, state in sample.shown:
            self._monitors[light].see(second, state)
        self._held += sample.held
        for light in set(sample.locked) - self._locked:
            self._locks[light] += 1
        self._locked = set(sample.locked)
        for name in sample.teleported:
            self.teleported.setdefault(name, now)
        for vehicle in reversed(sample.vehicles):  # those that wait to enter come last
            if vehicle.time_loss is not None:
                break
            self.kept_out.setdefault(vehicle.name, now)

    def record(self, detectors: Detectors, others: Mapping[str, float]) -> Record:
        shortest = np.array([monitor.shortest for monitor in self._monitors])
        sums = detectors.delay, detectors.arrived, detectors.longest_wait
        return Record(np.array(self._queues), np.array(self._phases), *sums, self._locks, self._held, shortest, others)
