"""One signalised junction in SUMO, which runs as a process of its own for each episode."""

import math
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any
from xml.etree import ElementTree

import msgspec
import numpy as np

from tfrl.config.settings import convert
from tfrl.envs.host import HostEnv, Outcome
from tfrl.simulators.traffic.interface import DECISION_SECONDS, QUEUE_COST, WAITING_SPEED, Padding, Seconds, padded
from tfrl.simulators.traffic.sumo_files import GREEN, departure_times, read_signal
from tfrl.simulators.traffic.sumo_process import Simulation
from tfrl.specs.env import MASK
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.text import say_once

REACH = 290.0  # metres before the stop line within which a vehicle counts, as on the built-in junction's lanes


class Arguments(Padding, frozen=True, kw_only=True):
    net: str | None = None
    routes: str | None = None
    signal: str | int | None = None
    begin: Annotated[int, msgspec.Meta(ge=0)] | None = None
    seconds: Seconds = 3600


class Sumo(HostEnv):
    baselines = ("own_plan", "fixed_time", "max_pressure", "sotl")

    def __init__(self, **arguments: Any) -> None:
        given = convert(arguments, Arguments, "tfrl/Sumo-v0 argument")
        if given.net is None or given.routes is None:
            raise InputError("tfrl/Sumo-v0 needs a junction: --env-arg net=FILE.net.xml --env-arg routes=FILE.rou.xml.")
        self._net, self._routes = Path(given.net), Path(given.routes)
        self._signal = signal = read_signal(self._net, None if given.signal is None else str(given.signal))
        departures = departure_times(self._routes)
        self._begin = 60 * math.floor(departures.min() / 60) if given.begin is None else given.begin
        self._end, self.step_limit = self._begin + given.seconds, given.seconds // DECISION_SECONDS
        if outside := np.count_nonzero((departures < self._begin) | (departures > self._end)):
            say_once(
                f"warning: {outside:,} vehicles or flows of {self._routes} lie outside the episode, from "
                f"{self._begin:,} to {self._end:,} s. Change begin or seconds to keep them."
            )
        self.spec = given.spec_for(len(signal.lanes), len(signal.greens))
        self._rng = np.random.default_rng()
        self._simulation: Simulation | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def reset(self, seed: int | None) -> Arrays:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.close()
        self._seed = int(self._rng.integers(2**31))
        self._phase, self._now, self._queued = 0, self._begin, 0.0
        self._count, self._waiting, self._blocked = np.zeros((3, len(self._signal.lanes)), np.float32)
        return self._inputs()

    def step(self, action: Arrays) -> Outcome:
        phase = int(action["action"]) if action["action"] < len(self._signal.greens) else self._phase
        clearance = self._signal.yellow_seconds if phase != self._phase else 0
        self._show(self._signal.between(self._phase, phase), clearance)
        self._show(self._signal.greens[phase], DECISION_SECONDS - clearance)
        return self._outcome(phase)

    def baseline_step(self, name: str) -> Outcome:
        if name == "own_plan":
            self._show(None, DECISION_SECONDS)
            return self._outcome(self._phase)
        if action := self.baseline_action(name):
            return self.step(action)
        from tfrl.simulators.traffic import baselines

        signal, phases = self._signal, len(self._signal.greens)
        for _ in range(DECISION_SECONDS):
            phase, is_on = baselines.fixed_time(self._now - self._begin, phases)
            self._show(signal.greens[phase] if is_on else signal.between(phase, (phase + 1) % phases), 1)
        return self._outcome(phase)

    def baseline_action(self, name: str) -> Arrays | None:
        from tfrl.simulators.traffic import baselines  # loads TensorFlow, which an exported policy does without

        if name not in baselines.RESPONSIVE:  # a plan switches between decisions
            return None
        signal = self._signal
        ahead = [np.mean([self._running().vehicles_on(lane) for lane in lanes]) for lanes in signal.exits]
        seen = signal.layout, np.int64(self._phase), self._waiting, self._count - np.array(ahead, np.float32)
        if name == "sotl":  # A shared lane whose first vehicle has red is not being served: its queue is elsewhere.
            stuck = self._waiting * self._blocked
            waiting = np.append(self._waiting - stuck, stuck.sum())
            seen = np.pad(signal.layout, [(0, 0), (0, 1)]), seen[1], waiting, waiting
        chosen = baselines.RESPONSIVE[name](baselines.Readings(*(np.array([part]) for part in seen)))
        return {"action": chosen[0].numpy()}

    def close(self) -> None:
        if self._simulation:
            self._simulation.close()
        if self._folder:
            self._folder.cleanup()
        self._simulation = self._folder = None

    def _running(self) -> Simulation:
        """Started at the first step, since a driver resets once more than it plays."""
        if self._simulation is None:
            self._folder = tempfile.TemporaryDirectory(prefix="tfrl-sumo-")
            routes = self._routes
            if "," in str(routes):  # SUMO would read that as a list
                routes = Path(shutil.copy(routes, Path(self._folder.name, Path(routes).name.replace(",", "_"))))
            options = {"net-file": self._net, "route-files": routes, "begin": self._begin, "seed": self._seed}
            self._simulation = Simulation(options, Path(self._folder.name), self._signal.junction)
        return self._simulation

    def _show(self, lights: str | None, seconds: int) -> None:
        if seconds:
            self._now += seconds
            self._running().run_until(self._now, self._signal.name, lights)

    def _outcome(self, phase: int) -> Outcome:
        self._phase, self._count[:], self._waiting[:] = phase, 0, 0
        farthest_first = sorted(self._running().approaching(self._signal.name), key=lambda vehicle: -vehicle[1])
        for link, distance, speed in farthest_first:
            if distance <= REACH and (lane := self._signal.lane_of_link.get(link)) is not None:
                self._count[lane] += 1
                self._waiting[lane] += speed < WAITING_SPEED
                self._blocked[lane] = self._signal.greens[phase][link] not in GREEN
        self._queued += (waiting := float(self._waiting.sum()))
        last = self._now >= self._end
        return Outcome(self._inputs(), -QUEUE_COST * waiting, False, last, self._metrics() if last else {})

    def _inputs(self) -> Arrays:
        layout = self._signal.layout
        shown = {"count": self._count, "green": layout[self._phase], "phase_lanes": layout}
        named = {f"observation_{name}": values for name, values in shown.items()}
        named |= {"observation_right_turn": self._signal.right_turn, MASK: layout.max(-1)}
        return {name: padded(named[name], info.shape) for name, info in self.spec.policy_inputs.items()}

    def _metrics(self) -> dict[str, float]:
        """Over every vehicle that was due, including those still on the road or still waiting to enter it."""
        simulation = self._running()
        simulation.close()
        fields = ("timeLoss", "duration", "departDelay", "arrival")
        trips = [
            [float(trip.attrib[name]) for name in fields]
            for trip in ElementTree.parse(simulation.trips).iter("tripinfo")
        ]
        if not trips:
            raise InputError(f"No vehicle of {self._routes} departs from {self._begin} to {self._end} s. Change begin.")
        loss, duration, delay, arrival = np.transpose(trips)
        return {
            "time_loss": (loss + delay).mean(),
            "trip_time": (duration + delay).mean(),
            "throughput": float(np.sum(arrival >= 0)),
            "unfinished": float(np.sum(arrival < 0)),
            "queue_length": self._queued * DECISION_SECONDS / (self._end - self._begin),
        }
