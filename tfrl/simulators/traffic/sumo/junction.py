"""`tfrl/Sumo-v0`: one light of a SUMO project, observed by its lanes as the built-in junction is."""

from typing import Any

import numpy as np

from tfrl.config.conversion import convert_each
from tfrl.simulators.traffic.interface import DECISION_SECONDS, QUEUE_COST, WAITING_SPEED, Padding, padded
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.project import Files, Project
from tfrl.simulators.traffic.sumo.session import GREEN, Link
from tfrl.simulators.traffic.sumo.streets import Faults, Streets
from tfrl.simulators.traffic.sumo.timing import DecisionSeconds, Timing
from tfrl.simulators.traffic.sumo.view import StreetView
from tfrl.specs.env import MASK
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.text import say_once

REACH = 290.0  # metres before the stop line within which a vehicle counts, as on the built-in junction's lanes
_USE_NETWORK = "Use tfrl/SumoNetwork-v0, which observes movements, as tfrl adapt does."


class Choice(Padding, frozen=True, kw_only=True):
    signal: str | int | None = None


class LaneTiming(Timing, frozen=True, kw_only=True):
    decision_seconds: DecisionSeconds = DECISION_SECONDS


class Sumo(StreetView):
    """One light of a SUMO project, in the observation of `tfrl/Traffic-v0`.

    It has the files, timing rules, metrics and baselines of `tfrl/SumoNetwork-v0`, but `decision_seconds` is 10. The
    mask shows only which phases exist, and the rules overrule a forbidden one. Lanes cannot tell a protected turn from
    a permissive one, and show no pedestrians, so there is a warning at a light that has either.
    """

    def __init__(self, **arguments: Any) -> None:
        files, timing, faults, given = convert_each(
            arguments, (Files, LaneTiming, Faults, Choice), "tfrl/Sumo-v0 argument"
        )
        if not files.are_given:
            raise InputError("tfrl/Sumo-v0 needs a junction: --env-arg sumocfg=FILE, or net=FILE and routes=FILE.")
        project = Project(files, None if given.signal is None else [str(given.signal)])
        if len(names := [program.name for program in project.programs]) > 1:
            raise InputError(
                f"{project.name} has {len(names)} traffic lights, and tfrl/Sumo-v0 controls one. {_USE_NETWORK} Or "
                f"choose one with --env-arg signal=ID, from {', '.join(names[:12])}."
            )
        super().__init__(Streets(project, timing, faults))
        light = self._streets.lights[0]
        lanes = _links_by_lane(light)
        self._lane_of_link = {light.links.index(link): lane for lane, links in enumerate(lanes) for link in links}
        served = [[any(state[link.index] in GREEN for link in links) for links in lanes] for state in light.greens]
        self._layout = np.array(served, np.float32)
        self._right_turn = np.array([all(link.direction in "rR" for link in links) for links in lanes], np.float32)
        self.spec = given.spec_for(len(lanes), len(light.greens))
        _warn_of_what_lanes_hide(light, self._layout)

    def _after(self, lost_seconds: np.ndarray) -> tuple[float, bool]:
        return -QUEUE_COST * sum(speed < WAITING_SPEED for _, speed in self._within_reach()), False

    def _within_reach(self) -> list[tuple[int, float]]:
        """The lane and the speed of each vehicle that has entered the network, and has yet to pass the light."""
        coming = (one for one in self._streets.sample.vehicles if one.ahead and one.time_loss is not None)
        return [(self._lane_of_link[one.ahead[0][1]], one.speed) for one in coming if one.ahead[0][2] <= REACH]

    def _inputs(self) -> Arrays:
        count = np.bincount([lane for lane, _ in self._within_reach()], minlength=self._layout.shape[1])
        shown = {
            "observation_count": count,
            "observation_green": self._layout[self._streets.signals[0].phase],
            "observation_phase_lanes": self._layout,
            "observation_right_turn": self._right_turn,
            MASK: self._layout.max(-1),
        }
        return {name: padded(shown[name], info.shape) for name, info in self.spec.policy_inputs.items()}


def _links_by_lane(light: Light) -> list[list[Link]]:
    """Road by road, from the kerb. Pedestrian crossings are left out."""
    by_lane: dict[str, list[Link]] = {}
    for link in sorted(light.links, key=lambda link: (link.from_edge, int(link.from_lane.rpartition("_")[2]))):
        if not link.is_crossing:
            by_lane.setdefault(link.from_lane, []).append(link)
    return list(by_lane.values())


def _warn_of_what_lanes_hide(light: Light, layout: np.ndarray) -> None:
    rows = [row.tobytes() for row in layout]
    if twins := [str(phase) for phase, row in enumerate(rows) if row in rows[:phase]]:
        say_once(
            f"warning: at {light.name}, phase {' and '.join(twins)} (counted from 0) serves the same lanes as an "
            f"earlier one, so FRAP++ can never choose it. {_USE_NETWORK}"
        )
    if light.is_crossing.any():
        say_once(f"warning: {light.name} has pedestrian crossings, which a policy here does not see. {_USE_NETWORK}")
