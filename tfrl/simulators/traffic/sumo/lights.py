"""What can be chosen at a light, as read from its own program: green phases, movements, and the way between greens."""

import math
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np

from tfrl.simulators.traffic.sumo.session import GREEN, NEMA, Link, Phase, Program
from tfrl.support.errors import InputError

YELLOW = "yYu"  # the last is red and yellow together
USUAL_YELLOW = 3
_LONGEST_ALL_RED = 6  # a longer phase that only ends some greens is one to choose


def right_of_way(letter: str) -> int:
    """0 for a link that must wait, 1 for one that gives way, and 2 for a protected one."""
    return {"g": 1, "G": 2}.get(letter, 0)


def with_losers(old: str, new: str, letter: str, links: Collection[int] | None = None) -> str:
    """`old`, in which those of `links` (by default, all) that lose their green or their protection show `letter`."""
    return "".join(
        letter if right_of_way(becomes) < right_of_way(was) and (links is None or index in links) else was
        for index, (was, becomes) in enumerate(zip(old, new, strict=True))
    )


class Light:
    """A movement is the links from one road that show the same signal in every phase, or a pedestrian crossing."""

    def __init__(self, program: Program) -> None:
        if program.kind == NEMA:
            raise InputError(
                f"The traffic light {program.name} has a dual-ring (NEMA) program, whose phases tfrl cannot combine. "
                "Give it an ordinary one, with: netconvert -s NET --tls.rebuild --tls.default-type static -o NEW_NET"
            )
        self.name, self.links = program.name, program.links
        self._crossings = {link.index for link in self.links if link.is_crossing}
        self.phases = list({phase.state: phase for phase in self._green_phases(program.phases)}.values())
        self.greens = [phase.state for phase in self.phases]
        self._read_clearances(program.phases)
        groups: dict[tuple[str, ...], list[Link]] = {}
        for link in self.links:
            road = link.to_edge if link.is_crossing else link.from_edge
            groups.setdefault((road, *(state[link.index] for state in self.greens)), []).append(link)
        self.movements = list(groups.values())
        self.movement_of = {link.index: place for place, links in enumerate(self.movements) for link in links}
        # [phases, movements]
        self.rights = np.array([[right_of_way(state[one[0].index]) for one in self.movements] for state in self.greens])
        self.is_crossing = np.array([links[0].is_crossing for links in self.movements])
        lanes = [{link.from_lane for link in links} for links in self.movements]
        users = Counter(lane for own in lanes for lane in own)
        self.lanes = np.array([sum(1 / users[lane] for lane in own) for own in lanes])  # a shared one counts in part
        self.lanes[self.is_crossing.nonzero()] = 1

    def clearance(self, old: int, new: int) -> list[tuple[str, int]]:
        """The states between two greens, with their seconds: crossings clear, then yellow, then all-red."""
        before, after = self.greens[old], self.greens[new]
        walked = with_losers(before, after, "r", self._crossings)
        stages = []
        if walked != before:
            stages.append((walked, self.walk_clearance_seconds))
        if (yellow := with_losers(walked, after, "y")) != walked:
            stages += [(yellow, self.yellow_seconds), (with_losers(walked, after, "r"), self.all_red_seconds)]
        return [(state, seconds) for state, seconds in stages if seconds]

    def least_green(self, phase: int) -> int:
        """What the program itself demands: its minDur, or the whole of a phase for pedestrians alone."""
        own = self.phases[phase]
        if self.is_crossing[self.rights[phase] > 0].all():
            return math.ceil(own.shortest)
        return math.ceil(own.shortest) if own.shortest < own.longest else 0

    def _green_phases(self, phases: list[Phase]) -> Iterator[Phase]:
        used = {link.index for link in self.links}
        for before, phase in zip(phases[-1:] + phases, phases, strict=False):
            changes = {index: right_of_way(phase.state[index]) - right_of_way(before.state[index]) for index in used}
            if set(phase.state) & set(YELLOW) or not any(phase.state[index] in GREEN for index in used):
                continue
            follows_yellow = bool(set(before.state) & set(YELLOW))
            stops_vehicles = follows_yellow or any(changes[index] for index in used - self._crossings)
            if max(changes.values()) > 0 or (stops_vehicles and phase.duration > _LONGEST_ALL_RED):
                yield phase

    def _read_clearances(self, phases: list[Phase]) -> None:
        """The longest of each kind in the program."""
        yellows, all_reds, walks = [], [0.0], []
        for before, phase in zip(phases[-1:] + phases, phases, strict=False):
            if set(phase.state) & set("yY"):
                yellows.append(phase.duration)
            elif phase.state not in self.greens:
                if set(before.state) & set("yY"):
                    all_reds.append(phase.duration)
                elif with_losers(before.state, phase.state, "r", self._crossings) != before.state:
                    walks.append(phase.duration)
        self.yellow_seconds = math.ceil(max(yellows, default=USUAL_YELLOW))
        self.all_red_seconds = math.ceil(max(all_reds))
        self.walk_clearance_seconds = math.ceil(max(walks, default=self.yellow_seconds))
