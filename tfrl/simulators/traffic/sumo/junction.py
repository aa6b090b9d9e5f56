"""`tfrl/Sumo-v0`: one light of a SUMO project, observed by its lanes as the built-in junction is."""

from typing import Any

import numpy as np

from tfrl.config.conversion import convert_each
from tfrl.envs.host import HostEnv, Outcome
from tfrl.simulators.traffic.interface import DECISION_SECONDS, QUEUE_COST, WAITING_SPEED, Padding, padded
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.project import Files, Project
from tfrl.simulators.traffic.sumo.session import GREEN, Link
from tfrl.simulators.traffic.sumo.streets import BASELINES, OWN_PLAN, Streets
from tfrl.simulators.traffic.sumo.timing import DecisionSeconds, Timing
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


class Sumo(HostEnv):
    """The mask shows which phases exist, as on the built-in junction. The timing rules overrule a forbidden one."""

    baselines = BASELINES
    cost_metric = "time_loss"

    def __init__(self, **arguments: Any) -> None:
        files, timing, given = convert_each(arguments, (Files, LaneTiming, Choice), "tfrl/Sumo-v0 argument")
        if not files.are_given:
            raise InputError("tfrl/Sumo-v0 needs a junction: --env-arg sumocfg=FILE, or net=FILE and routes=FILE.")
        project = Project(files, None if given.signal is None else [str(given.signal)])
        if len(names := [program.name for program in project.programs]) > 1:
            raise InputError(
                f"{project.name} has {len(names)} traffic lights, and tfrl/Sumo-v0 controls one. {_USE_NETWORK} Or "
                f"choose one with --env-arg signal=ID, from {', '.join(names[:12])}."
            )
        self._streets = Streets(project, timing)
        light = self._streets.lights[0]
        lanes = _links_by_lane(light)
        self._lane_of_link = {link.index: lane for lane, links in enumerate(lanes) for link in links}
        served = [[any(state[link.index] in GREEN for link in links) for links in lanes] for state in light.greens]
        self._layout = np.array(served, np.float32)
        self._right_turn = np.array([all(link.direction in "rR" for link in links) for links in lanes], np.float32)
        self.spec = given.spec_for(len(lanes), len(light.greens))
        self.step_limit = self._streets.decisions
        _warn_of_what_lanes_hide(light, self._layout)

    def reset(self, seed: int | None) -> Arrays:
        self._streets.reset(seed)
        self._queued = 0
        return self._inputs(np.zeros(self._layout.shape[1]))

    def step(self, action: Arrays) -> Outcome:
        self._streets.step([int(action["action"])])
        return self._outcome()

    def baseline_step(self, name: str) -> Outcome:
        self._streets.step_baseline(name)
        return self._outcome()

    def baseline_action(self, name: str) -> Arrays | None:
        return None if name == OWN_PLAN else {"action": np.array(self._streets.advise(name)[0])}

    def close(self) -> None:
        self._streets.sumo.close()

    def _outcome(self) -> Outcome:
        count, waiting = np.zeros(self._layout.shape[1]), 0
        for vehicle in self._streets.sample.vehicles:
            if not vehicle.ahead or vehicle.time_loss is None:  # it has passed the light, or waits to enter
                continue
            _, link, distance = vehicle.ahead[0]
            if distance <= REACH:
                count[self._lane_of_link[link]] += 1
                waiting += vehicle.speed < WAITING_SPEED
        self._queued += waiting
        metrics = {}
        if last := self._streets.is_over:
            metrics = self._streets.finish() | {"queue_length": self._queued / self._streets.decisions}
        return Outcome(self._inputs(count), -QUEUE_COST * waiting, False, last, metrics)

    def _inputs(self, count: np.ndarray) -> Arrays:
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
