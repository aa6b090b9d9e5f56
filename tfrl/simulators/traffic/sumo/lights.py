"""What can be chosen at a light, as read from its own program: its green phases, their order, and its movements."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, takewhile

import numpy as np

from tfrl.simulators.traffic.sumo.intergreens import Intergreens, right_of_way
from tfrl.simulators.traffic.sumo.session import GREEN, NEMA, Link, Phase, Program, Stage
from tfrl.support.errors import InputError

YELLOW = "yYu"  # the last is red and yellow together
_LONGEST_ALL_RED = 6  # a longer phase that only ends some greens is one to choose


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
        in_turn = list(self._green_phases(program.phases))
        self.phases = list({phase.state: phase for phase in in_turn}.values())
        self.greens = [phase.state for phase in self.phases]
        self.intergreens = Intergreens(
            program.phases, self.greens, {link.index for link in self.links}, self._crossings
        )
        self._read_order(program)

        def group_of(link: Link) -> tuple[str, ...]:
            return link.to_edge if link.is_crossing else link.from_edge, *(state[link.index] for state in self.greens)

        groups = {group: place for place, group in enumerate(dict.fromkeys(map(group_of, self.links)))}
        self.movement_of = [groups[group_of(link)] for link in self.links]  # one signal may serve several roads
        self.movements = [[link for link in self.links if group_of(link) == group] for group in groups]
        self.roads = [road for road, *_ in groups]  # of each movement
        # [phases, movements]
        self.rights = np.array([[right_of_way(state[one[0].index]) for one in self.movements] for state in self.greens])
        self.is_crossing = np.array([links[0].is_crossing for links in self.movements])
        lanes = [{link.from_lane for link in links} for links in self.movements]
        users = Counter(lane for own in lanes for lane in own)
        self.lanes = np.array([sum(1 / users[lane] for lane in own) for own in lanes])  # a shared one counts in part
        self.lanes[self.is_crossing.nonzero()] = 1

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

    def _read_order(self, program: Program) -> None:
        """The plan's greens in turn, and the stages by which a controller takes over from it."""
        greens = [(index, phase) for index, phase in enumerate(program.phases) if phase.state in self.greens]
        runs = [list(run) for _, run in groupby(greens, lambda one: one[1].state)]
        if len(runs) > 1 and runs[0][0][1].state == runs[-1][0][1].state:
            runs[0] += runs.pop()
        self.order = [self.greens.index(run[0][1].state) for run in runs]
        self.plan_seconds = [sum(phase.duration for _, phase in run) for run in runs]
        coming = program.phases[program.current :] + program.phases[: program.current]
        between = list(takewhile(lambda phase: phase.state not in self.greens, coming))
        first = (program.current + len(between)) % len(coming)
        self.first_place = next((place for place, run in enumerate(runs) if first in dict(run)), 0)
        self.first_stages = [Stage(phase.state, math.ceil(phase.duration)) for phase in between]
        self.first_stages.append(Stage(program.phases[first].state, 0))
