"""`tfrl/Sumo-v0`: one light in SUMO, observed by its lanes and timed as the built-in junction is."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrl.config.settings import convert_each
from tfrl.envs.host import HostEnv, Outcome
from tfrl.simulators.traffic.interface import DECISION_SECONDS, QUEUE_COST, WAITING_SPEED, Padding, padded
from tfrl.simulators.traffic.sumo.lights import USUAL_YELLOW, Light
from tfrl.simulators.traffic.sumo.project import Files, Project
from tfrl.simulators.traffic.sumo.session import GREEN, Link, Phase
from tfrl.simulators.traffic.sumo.streets import OWN_PLAN, WEBSTER, Streets
from tfrl.simulators.traffic.sumo.timing import Change, Timing
from tfrl.specs.env import MASK
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.text import say_once

REACH = 290.0  # metres before the stop line within which a vehicle counts, as on the built-in junction's lanes
_NO_RULES = Timing(decision_seconds=DECISION_SECONDS, min_green=1, max_green=10**9, max_red=10**9)
_USE_NETWORK = "Use tfrl/SumoNetwork-v0, which observes movements, as tfrl adapt does when you name no run."


class Choice(Padding, frozen=True, kw_only=True):
    signal: str | int | None = None


class _LaneLight(Light):
    """Any state with a vehicle's green is a phase, and a change is one yellow that ends within the decision."""

    def clearance(self, old: int, new: int) -> list[tuple[str, int]]:
        pairs = zip(self.greens[old], self.greens[new], strict=True)
        state = "".join("y" if was in GREEN and becomes not in GREEN else was for was, becomes in pairs)
        return [(state, self.yellow_seconds)] * (old != new and self.yellow_seconds > 0)

    def least_green(self, phase: int) -> int:
        return 0

    def _green_phases(self, phases: list[Phase]) -> Iterator[Phase]:
        used = [link.index for link in self.links if not link.is_crossing]
        return (one for one in phases if not set(one.state) & set("yY") and any(one.state[at] in GREEN for at in used))

    def _read_clearances(self, phases: list[Phase]) -> None:
        longest = max((one.duration for one in phases if set(one.state) & set("yY")), default=USUAL_YELLOW)
        self.yellow_seconds = min(math.ceil(longest), DECISION_SECONDS - 1)


class Sumo(HostEnv):
    baselines = (OWN_PLAN, "fixed_time", "max_pressure", "sotl", "nearby", "actuated", WEBSTER)

    def __init__(self, **arguments: Any) -> None:
        files, given = convert_each(arguments, (Files, Choice), "tfrl/Sumo-v0 argument")
        if not files.are_given:
            raise InputError("tfrl/Sumo-v0 needs a junction: --env-arg sumocfg=FILE, or net=FILE and routes=FILE.")
        project = Project(files, None if given.signal is None else [str(given.signal)])
        if len(names := [program.name for program in project.programs]) > 1:
            raise InputError(
                f"{project.name} has {len(names)} traffic lights, and tfrl/Sumo-v0 controls one. {_USE_NETWORK} Or "
                f"choose one with --env-arg signal=ID, from {', '.join(names[:12])}."
            )
        self._streets = Streets(project, _NO_RULES, _LaneLight)
        self._light = light = self._streets.lights[0]
        by_lane: dict[str, list[Link]] = {}
        for link in sorted(light.links, key=lambda link: (link.from_edge, int(link.from_lane.rpartition("_")[2]))):
            if not link.is_crossing:
                by_lane.setdefault(link.from_lane, []).append(link)
        self._lanes = lanes = list(by_lane.values())
        self._lane_of_link = {link.index: lane for lane, links in enumerate(lanes) for link in links}
        served = [[any(state[link.index] in GREEN for link in links) for links in lanes] for state in light.greens]
        self._layout = np.array(served, np.float32)
        self._right_turn = np.array([all(link.direction in "rR" for link in links) for links in lanes], np.float32)
        self.spec, self.step_limit = given.spec_for(len(lanes), len(light.greens)), self._streets.decisions
        self._warn_of_what_lanes_hide()

    def reset(self, seed: int | None) -> Arrays:
        self._streets.reset(seed)
        self._queued = 0.0
        self._count, self._waiting, self._blocked = np.zeros((3, len(self._lanes)), np.float32)
        return self._inputs()

    def step(self, action: Arrays) -> Outcome:
        self._streets.step([int(action["action"])])
        return self._outcome()

    def baseline_step(self, name: str) -> Outcome:
        if action := self.baseline_action(name):
            return self.step(action)
        self._streets.play([] if name == OWN_PLAN else list(self._fixed_time()), follows=True)
        return self._outcome()

    def baseline_action(self, name: str) -> Arrays | None:
        if name in (OWN_PLAN, "fixed_time"):  # a plan switches between decisions
            return None
        if name not in ("max_pressure", "sotl"):
            return {"action": np.array(self._streets.advise(name)[0])}
        from tfrl.simulators.traffic import baselines  # loads TensorFlow, which an exported policy does without

        on_exit = self._streets.vehicles_on_exits()
        ahead = [np.mean([on_exit[lane] for lane in {link.to_lane for link in links}]) for links in self._lanes]
        seen = self._layout, np.int64(self._phase), self._waiting, self._count - np.array(ahead, np.float32)
        if name == "sotl":  # A shared lane whose first vehicle has red is not being served: its queue is elsewhere.
            stuck = self._waiting * self._blocked
            waiting = np.append(self._waiting - stuck, stuck.sum())
            seen = np.pad(self._layout, [(0, 0), (0, 1)]), seen[1], waiting, waiting
        chosen = baselines.RESPONSIVE[name](baselines.Readings(*(np.array([part]) for part in seen)))
        return {"action": chosen[0].numpy()}

    def close(self) -> None:
        self._streets.sumo.close()

    @property
    def _phase(self) -> int:
        return self._streets.signals[0].phase

    def _warn_of_what_lanes_hide(self) -> None:
        light, rows = self._light, [row.tobytes() for row in self._layout]
        if twins := [str(phase) for phase, row in enumerate(rows) if row in rows[:phase]]:
            say_once(
                f"warning: at {light.name}, phase {' and '.join(twins)} (counted from 0) serves the same lanes as an "
                f"earlier one, so FRAP++ can never choose it. {_USE_NETWORK}"
            )
        if light.is_crossing.any():
            say_once(
                f"warning: {light.name} has pedestrian crossings, which a policy here neither sees nor has to serve. "
                f"{_USE_NETWORK}"
            )

    def _fixed_time(self) -> Iterator[Change]:
        from tfrl.simulators.traffic import baselines

        light, phases = self._light, len(self._light.greens)
        for second in range(DECISION_SECONDS):
            phase, is_on = baselines.fixed_time(self._streets.elapsed + second, phases)
            stages = [] if is_on else light.clearance(phase, (phase + 1) % phases)
            yield Change(self._streets.now + second, light.name, stages[0][0] if stages else light.greens[phase])

    def _outcome(self) -> Outcome:
        self._count[:] = self._waiting[:] = 0
        coming = [(*vehicle.ahead[0][1:], vehicle) for vehicle in self._streets.sample.vehicles if vehicle.ahead]
        for link, distance, vehicle in sorted(coming, key=lambda one: -one[1]):
            if distance <= REACH and vehicle.time_loss is not None:
                lane = self._lane_of_link[link]
                self._count[lane] += 1
                self._waiting[lane] += vehicle.speed < WAITING_SPEED
                self._blocked[lane] = self._light.greens[self._phase][link] not in GREEN
        self._queued += (waiting := float(self._waiting.sum()))
        metrics = {}
        if last := self._streets.is_over:
            metrics = self._streets.finish() | {"queue_length": self._queued / self._streets.decisions}
        return Outcome(self._inputs(), -QUEUE_COST * waiting, False, last, metrics)

    def _inputs(self) -> Arrays:
        layout = self._layout
        shown = {"count": self._count, "green": layout[self._phase], "phase_lanes": layout}
        named = {f"observation_{name}": values for name, values in shown.items()}
        named |= {"observation_right_turn": self._right_turn, MASK: layout.max(-1)}
        return {name: padded(named[name], info.shape) for name, info in self.spec.policy_inputs.items()}
