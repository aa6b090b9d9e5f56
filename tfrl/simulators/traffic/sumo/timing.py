"""A signal controller's timing rules. They say which phases are legal, and hold whatever a policy answers."""

import math
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.support.errors import InputError

_Seconds = Annotated[int, msgspec.Meta(ge=1, le=10**6)]
DecisionSeconds = Annotated[int, msgspec.Meta(ge=1, le=60)]
_USUAL_MAX_RED = 150


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    decision_seconds: DecisionSeconds = 5
    min_green: _Seconds = 5
    max_green: _Seconds = 90
    max_red: _Seconds | None = None  # the usual one, or what a light with many phases needs


class Change(NamedTuple):
    second: int
    light: str
    state: str


class Signal:
    """One light in an episode. `phase` is green since `green_since`, or will be then."""

    def __init__(self, light: Light, timing: Timing, begin: int) -> None:
        self.light, self._interval = light, timing.decision_seconds
        phases = range(len(light.greens))
        self.clearances = np.array([[sum(s for _, s in light.clearance(a, b)) for b in phases] for a in phases])
        self._min_green = [max(timing.min_green, light.least_green(phase)) for phase in phases]
        if timing.max_green < timing.min_green + self._interval:
            raise InputError(
                f"max_green must be at least min_green + decision_seconds. Raise it from {timing.max_green}."
            )
        self._max_green = [max(timing.max_green, least + self._interval) for least in self._min_green]
        # The longest that a choice can bind the light.
        longest_change = int(self.clearances.max())
        self._turn = self._interval * math.ceil((longest_change + max(self._min_green)) / self._interval)
        needed = len(phases) * self._turn + longest_change + self._interval
        self.max_red = timing.max_red or max(_USUAL_MAX_RED, needed)
        if self.max_red < needed:
            raise InputError(
                f"The light {light.name} may need {needed} s to serve its {len(phases)} phases. Raise max_red to that."
            )
        self._spare = self.max_red - longest_change
        self.phase, self.green_since, self.now = 0, begin, begin
        self._planned = [Change(begin, light.name, light.greens[0])]
        self.red_seconds = np.zeros(len(light.movements))  # for which a waiting movement has had red
        self.legal = self._legal_phases()

    def _legal_phases(self) -> np.ndarray:
        """Bool [phases]."""
        green, phases = self.now - self.green_since, len(self.light.greens)
        is_present = np.arange(phases) == self.phase
        if green < self._min_green[self.phase]:
            return is_present
        # One more free choice must leave time to serve all who wait, the longest waiting first.
        waits = sorted(filter(None, self.red_seconds.tolist()), reverse=True)
        if any(wait + min(place, phases) * self._turn > self._spare for place, wait in enumerate(waits, 1)):
            return self.light.rights[:, self.red_seconds.argmax()] > 0
        return ~is_present | (green + self._interval <= self._max_green[self.phase])

    def choose(self, phase: int) -> list[Change]:
        """The changes before the next decision. In place of an illegal phase, the next legal one from the present."""
        legal = self.legal
        if not (0 <= phase < len(legal) and legal[phase]):
            phase = (self.phase + int(np.roll(legal, -self.phase).argmax())) % len(legal)
        if phase != self.phase:
            second = self.now
            for state, seconds in [*self.light.clearance(self.phase, phase), (self.light.greens[phase], 0)]:
                self._planned.append(Change(second, self.light.name, state))
                second += seconds
            self.phase, self.green_since = phase, second
        due = [change for change in self._planned if change.second < self.now + self._interval]
        del self._planned[: len(due)]
        return due

    def follow(self, state: str) -> None:
        """Notes what the light's own program shows."""
        if state in self.light.greens and (phase := self.light.greens.index(state)) != self.phase:
            self.phase, self.green_since = phase, self.now

    def tick(self, is_waiting: np.ndarray) -> None:
        """A call is remembered until it is served. Crossings always call, as on a plan without push buttons."""
        self.now += self._interval
        rights = self.light.rights
        calls = (is_waiting | self.light.is_crossing | (self.red_seconds > 0)) & rights.any(0)
        self.red_seconds = (self.red_seconds + self._interval) * (calls & (rights[self.phase] == 0))
        self.legal = self._legal_phases()
