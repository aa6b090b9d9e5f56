"""A signal controller's timing rules. They say which phases are legal, and hold whatever a policy answers."""

import math
from typing import TYPE_CHECKING, Annotated

import msgspec
import numpy as np

from tfrl.simulators.traffic.sumo.session import Stage
from tfrl.support.errors import InputError

if TYPE_CHECKING:
    from tfrl.simulators.traffic.sumo.lights import Light

_Seconds = Annotated[int, msgspec.Meta(ge=1, le=10**6)]
DecisionSeconds = Annotated[int, msgspec.Meta(ge=1, le=60)]
_USUAL_MAX_RED = 150


class Timing(msgspec.Struct, frozen=True, kw_only=True):
    decision_seconds: DecisionSeconds = 5
    min_green: _Seconds = 5
    max_green: _Seconds = 90
    max_red: _Seconds | None = None  # the usual one, or what a light with many phases needs
    max_clearing: Annotated[int, msgspec.Meta(ge=0, le=60)] = 10  # by which stranded vehicles may lengthen an all-red
    keep_order: bool = False


class Rules(msgspec.Struct, frozen=True, kw_only=True):
    """All that one light's controller must know. An exported version holds it, and docs/traffic.md explains it."""

    decision_seconds: int
    keep_order: bool
    order: list[int]  # the plan's green phases, in turn
    plan_seconds: list[float]  # of each of those
    rights: list[list[int]]  # [phases][movements]: 0 for red, 1 for a green that gives way, and 2 for a protected one
    links: list[list[int]]  # each movement's places in a state
    is_crossing: list[bool]
    transitions: list[list[list[Stage]]]  # [from][to]. The last stage is the green
    min_green: list[int]
    max_green: list[int]
    max_red: int
    max_clearing: int
    longest_change: int  # with that hold
    turn: int  # the longest that a choice can bind the light

    @staticmethod
    def of(light: "Light", timing: Timing) -> "Rules":
        interval, greens = timing.decision_seconds, light.greens
        if timing.max_green < timing.min_green + interval:
            raise InputError(
                f"max_green must be at least min_green + decision_seconds. Raise it from {timing.max_green}."
            )
        min_green = [max(timing.min_green, light.least_green(phase)) for phase in range(len(greens))]
        ways = [
            [light.intergreens.transition(old, *new) for new in zip(greens, min_green, strict=True)] for old in greens
        ]
        longest_change = max(_seconds(stages) for row in ways for stages in row) + timing.max_clearing
        turn = interval * math.ceil((longest_change + max(min_green)) / interval)
        phases = len(light.order if timing.keep_order else greens)
        needed = phases * turn + longest_change + interval
        if timing.max_red and timing.max_red < needed:
            raise InputError(
                f"The light {light.name} may need {needed} s to serve its {phases} phases. Raise max_red to that, or "
                "lower max_clearing."
            )
        return Rules(
            decision_seconds=interval,
            keep_order=timing.keep_order,
            order=light.order,
            plan_seconds=light.plan_seconds,
            rights=light.rights.tolist(),
            links=[sorted({link.index for link in links}) for links in light.movements],
            is_crossing=light.is_crossing.tolist(),
            transitions=ways,
            min_green=min_green,
            max_green=[max(timing.max_green, least + interval) for least in min_green],
            max_red=timing.max_red or max(_USUAL_MAX_RED, needed),
            max_clearing=timing.max_clearing,
            longest_change=longest_change,
            turn=turn,
        )


class Signal:
    """One light's controller. Call `choose` and then `tick` for each decision. `legal` is the action mask.

    It starts at `place` in the plan's order, whose green begins after `wait` seconds.
    """

    def __init__(self, rules: Rules, place: int = 0, wait: int = 0) -> None:
        self.rules, self.rights = rules, np.array(rules.rights)
        self.clearances = np.array([[_seconds(stages) for stages in row] for row in rules.transitions])
        self._place, self.green_seconds = place, -wait  # below zero while that green is still to come
        self._can_go, self._always_calls = self.rights.any(0), np.array(rules.is_crossing)
        self.red_seconds = np.zeros(len(rules.links))  # for which a movement has had red, since it called
        self._unserved_seconds = np.zeros(len(rules.links))
        self.is_blind = False
        self.legal = self._legal_phases()

    @property
    def phase(self) -> int:
        return self.rules.order[self._place]

    @property
    def next_phase(self) -> int:
        """In the plan's order."""
        return self._coming()[0]

    def choose(self, phase: int) -> list[Stage]:
        """The stages to show, if the phase changes. In place of an illegal one, the next legal one from the present."""
        legal, present = self.legal, self.phase
        if not (0 <= phase < len(legal) and legal[phase]):
            phase = (present + int(np.roll(legal, -present).argmax())) % len(legal)
        if phase == present:
            return []
        self.follow(phase, -int(self.clearances[present, phase]))
        return self.rules.transitions[present][phase]

    def follow(self, phase: int, green_seconds: int = 0) -> None:
        """Notes that this phase has begun, as it does under the light's own program."""
        if phase != self.phase:
            self._place = (self._place + 1 + self._coming().index(phase)) % len(self.rules.order)
            self.green_seconds = green_seconds

    def tick(self, queued: np.ndarray, held: int = 0) -> None:
        """Lets one decision's seconds pass, of which the all-red was `held` for so many.

        `queued` are each movement's standing vehicles, with NaN where a detector has failed. A call is remembered until
        it is served. Crossings always call, as on a plan without push buttons.
        """
        interval, is_red = self.rules.decision_seconds, (self.rights[self.phase] == 0) & self._can_go
        self.green_seconds += interval - held
        self.is_blind = not np.isfinite(queued).all()
        self._unserved_seconds = (self._unserved_seconds + interval) * is_red
        # A detector may also fail in silence, so after a long red a movement calls by itself.
        calls = (
            (queued > 0) | self._always_calls | (self.red_seconds > 0) | (self._unserved_seconds > self.rules.max_red)
        )
        self.red_seconds = (self.red_seconds + interval) * (calls & is_red)
        self.legal = self._legal_phases()

    def _coming(self) -> list[int]:
        return self.rules.order[self._place + 1 :] + self.rules.order[: self._place + 1]

    def _legal_phases(self) -> np.ndarray:
        """Bool [phases]."""
        rules, green, phases = self.rules, self.green_seconds, np.arange(len(self.rights))
        is_present, is_next = phases == self.phase, phases == self.next_phase
        if green < rules.min_green[self.phase]:
            return is_present
        if self.is_blind:  # the plan's own timing, to the nearest decision
            return is_next if green + rules.decision_seconds / 2 > rules.plan_seconds[self._place] else is_present
        may_stay = is_present & (green + rules.decision_seconds <= rules.max_green[self.phase])
        # One more free choice must leave time to serve all who wait.
        spare = rules.max_red - rules.longest_change
        if rules.keep_order:
            turns = 1 + (self.rights[self._coming()] > 0).argmax(0)
            is_urgent = (self.red_seconds > 0) & (self.red_seconds + turns * rules.turn > spare)
            return is_next if is_urgent.any() else is_next | may_stay
        waits = sorted(filter(None, self.red_seconds.tolist()), reverse=True)  # the longest are served first
        if any(wait + min(place, len(phases)) * rules.turn > spare for place, wait in enumerate(waits, 1)):
            return self.rights[:, self.red_seconds.argmax()] > 0
        return ~is_present | may_stay


def _seconds(stages: list[Stage]) -> int:
    return sum(stage.seconds for stage in stages)
