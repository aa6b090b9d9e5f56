"""The program in which SUMO runs: one line of JSON in for each call, and one out.

libsumo holds one simulation to a process, so each environment starts this file as its own. It imports no tfrl.
"""

import math
import os
import sys
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import msgspec

GREEN = "Gg"  # protected, and permissive
NEMA = 4  # SUMO's code for a dual-ring program
_MOST_WAITING = 200_000  # vehicles that cannot enter
_APPROACH_METRES = 200
_STANDING, _STRANDED = 0.1, 3.0  # speeds. Below the second, no fixed all-red clears a vehicle from a junction


class Link(msgspec.Struct):
    """A way through a junction, from one lane to another."""

    index: int  # of its letter in the light's state
    from_edge: str
    from_lane: str
    to_edge: str
    to_lane: str
    direction: str  # SUMO's: s, l, L, r, R, t or T

    @property
    def is_crossing(self) -> bool:
        return self.from_edge.startswith(":") and self.to_edge.startswith(":")


class Phase(msgspec.Struct):
    state: str
    duration: float
    shortest: float
    longest: float


class Program(msgspec.Struct):
    name: str  # of the light
    kind: int
    phases: list[Phase]
    links: list[Link]
    current: int = 0  # the phase that it shows as the project begins


class Stage(msgspec.Struct, frozen=True):
    """A part of a change between two greens."""

    state: str
    seconds: int
    hold: str = ""  # if not empty, the state that is shown first, for as long as a vehicle is stranded in the junction


class Approach(msgspec.Struct):
    edges: list[str]  # the road that leads straight to a stop line
    heading: float  # there, in degrees anticlockwise from the east
    offset: float  # metres by which the lane passes to the left of the junction's middle


class Vehicle(msgspec.Struct, array_like=True):
    name: str
    speed: float
    time_loss: float | None  # so far; None while it waits to enter the network
    odometer: float
    # The light, the place among its links and the distance, of the next stop line and of those after greens.
    ahead: list[tuple[int, int, float]]
    is_parked: bool = False  # or at a stop of its own, which no light causes


class Sample(msgspec.Struct, array_like=True):
    vehicles: list[Vehicle]
    states: list[str]  # of each light
    exits: list[tuple[int, int]]  # the vehicles on each watched lane, and those of them that stand
    walkers: list[str]  # the edge that each standing pedestrian is about to enter
    held: list[int] = []  # the seconds for which each light has kept a green back, since the last sample
    shown: list[tuple[float, int, str]] = []  # when which light took which state, as SUMO gives it back
    teleported: list[str] = []
    locked: list[int] = []  # the lights inside which a vehicle has stood for long


class Totals(msgspec.Struct):
    teleports: int
    collisions: int
    bus_types: list[str]
    still_to_come: int  # vehicles or flows


class _Change(msgspec.Struct):
    stages: list[Stage]  # that are still to be shown
    due: float
    stranded: list[tuple[str, str]] | None = None  # each vehicle with its lane
    latest: float = 0  # of the hold


class Session:
    def __init__(self) -> None:
        if find_spec("libsumo"):
            import libsumo as sumo
        else:
            import traci as sumo
        self._sumo, self._is_running = sumo, False

    def load(self, command: list[str]) -> tuple[float, float]:
        """Returns when the project begins, and when it ends or else -1."""
        self.finish()
        # A project may name a port, on which SUMO would wait for a client. TraCI chooses one of its own.
        if self._sumo.isLibsumo():
            command = [*command, "--remote-port=0"]
        self._sumo.start(command)
        self._is_running = True
        return self._sumo.simulation.getTime(), self._sumo.simulation.getEndTime()

    def programs(self) -> list[Program]:
        lights, found = self._sumo.trafficlight, []
        for name in lights.getIDList():
            for logic in lights.getAllProgramLogics(name):
                if logic.programID != lights.getProgram(name):
                    continue
                phases = [Phase(one.state, one.duration, one.minDur, one.maxDur) for one in logic.phases]
                ways = enumerate(lights.getControlledLinks(name))
                links = [self._link(index, *way[:2]) for index, alike in ways for way in alike]
                found.append(Program(name, logic.type, phases, links, lights.getPhase(name)))
        return found

    def options(self, names: list[str]) -> list[str]:
        return [self._sumo.simulation.getOption(name) for name in names]

    def lane_lengths(self, lanes: list[str]) -> list[float]:
        return [self._sumo.lane.getLength(lane) for lane in lanes]

    def approach(self, lane: str) -> Approach:
        sumo = self._sumo
        (from_x, from_y), (to_x, to_y) = sumo.lane.getShape(lane)[-2:]
        edges, metres = [sumo.lane.getEdgeID(lane)], sumo.lane.getLength(lane)
        while metres < _APPROACH_METRES and (feeder := self._straight_feeder(edges[0])):
            edges.insert(0, sumo.lane.getEdgeID(feeder))
            metres += sumo.lane.getLength(feeder)
        middle_x, middle_y = sumo.junction.getPosition(sumo.edge.getToJunction(edges[-1]))
        heading = math.atan2(to_y - from_y, to_x - from_x)
        offset = (to_y - middle_y) * math.cos(heading) - (to_x - middle_x) * math.sin(heading)
        return Approach(edges, math.degrees(heading), offset)

    def first_minute(self, latest: int) -> float | None:
        """Runs on until a vehicle is due, and returns the whole minute before that."""
        simulation = self._sumo.simulation
        while simulation.getMinExpectedNumber() and (now := simulation.getTime()) < latest:
            self._sumo.simulationStep(now - now % 60 + 60)
            if simulation.getDepartedNumber() or simulation.getPendingVehicles():
                return now
        return None

    def watch(self, lights: list[str], exits: list[str], reach: float, max_clearing: int, locked_after: int) -> None:
        self._lights, self._exits, self._reach = {name: place for place, name in enumerate(lights)}, exits, reach
        self._max_clearing, self._locked_after, self._changes = max_clearing, locked_after, dict[str, _Change]()
        self._ways = {name: self._sumo.trafficlight.getControlledLinks(name) for name in lights}
        # For each signal of a light, the place of its link for each pair of roads that it joins.
        self._places: dict[str, list[dict[tuple[str, str], int]]] = {}
        self._light_of_junction: dict[str, int] = {}
        for name, signals in self._ways.items():
            places = iter(range(sum(map(len, signals))))
            self._places[name] = [{(_edge(way[0]), _edge(way[1])): next(places) for way in ways} for ways in signals]
            self._light_of_junction |= {_junction(way[2]): self._lights[name] for ways in signals for way in ways}

    def advance(self, changes: dict[str, list[dict[str, Any]]], until: int) -> Sample:
        """`changes` has the stages of each light that begins to change now."""
        sumo, sample = self._sumo, Sample([], [], [], [], [0] * len(self._lights))
        for light, stages in changes.items():
            self._changes[light] = _Change([Stage(**stage) for stage in stages], sumo.simulation.getTime())
        while (now := sumo.simulation.getTime()) < until:
            for light, change in [one for one in self._changes.items() if one[1].due <= now]:
                self._go_on(light, change, sample)
            sumo.simulationStep(float(min([until, *(change.due for change in self._changes.values())])))
            sample.teleported += sumo.simulation.getStartingTeleportIDList()
        lane, person, pending = sumo.lane, sumo.person, sumo.simulation.getPendingVehicles()
        if len(pending) > _MOST_WAITING:
            raise ValueError(f"over {_MOST_WAITING:,} vehicles cannot enter. Check the flows' number and period.")
        sample.vehicles = [self._on_road(one, sample.locked) for one in sumo.vehicle.getIDList()]
        sample.vehicles += [Vehicle(one, 0.0, None, 0.0, self._ahead(one)) for one in pending]
        sample.states = [sumo.trafficlight.getRedYellowGreenState(light) for light in self._lights]
        sample.exits = [(lane.getLastStepVehicleNumber(one), lane.getLastStepHaltingNumber(one)) for one in self._exits]
        sample.walkers = [person.getNextEdge(one) for one in person.getIDList() if person.getWaitingTime(one)]
        return sample

    def totals(self) -> Totals:
        sumo, simulation = self._sumo, self._sumo.simulation
        teleports, collisions = (
            int(simulation.getParameter("", f"stats.{key}")) for key in ("teleports.total", "safety.collisions")
        )
        buses = [
            one
            for one in sumo.vehicletype.getIDList()
            if sumo.vehicletype.getVehicleClass(one) in ("bus", "coach", "tram")
        ]
        begun = sumo.vehicle.getIDCount() + len(simulation.getPendingVehicles()) + sumo.person.getIDCount()
        begun += len(sumo.vehicle.getTeleportingIDList())
        return Totals(teleports, collisions, buses, simulation.getMinExpectedNumber() - begun)

    def finish(self) -> None:
        """SUMO writes its unfinished trips as it closes."""
        if self._is_running:
            self._is_running = False
            self._sumo.close()

    def _go_on(self, light: str, change: _Change, sample: Sample) -> None:
        """Shows the next stage, or holds it back for a second."""
        lights, stage, now = self._sumo.trafficlight, change.stages[0], change.due
        if stage.hold and self._is_obstructed(light, change):
            state, change.due = stage.hold, now + 1
            sample.held[self._lights[light]] += 1
        else:
            state, change.due = change.stages.pop(0).state, now + stage.seconds
            if not change.stages:
                del self._changes[light]
        lights.setRedYellowGreenState(light, state)
        sample.shown.append((now, self._lights[light], lights.getRedYellowGreenState(light)))

    def _is_obstructed(self, light: str, change: _Change) -> bool:
        """Whether a vehicle that was slow on a way which now has red is still there, and may still be waited for."""
        on_lane, green = self._sumo.lane.getLastStepVehicleIDs, change.stages[-1].state
        if change.stranded is None:
            signals = zip(self._ways[light], green, strict=False)
            lanes = [way[2] for ways, letter in signals if letter == "r" for way in ways if way[2]]
            inside = [(one, lane) for lane in lanes for one in on_lane(lane)]
            change.stranded = [(one, lane) for one, lane in inside if self._sumo.vehicle.getSpeed(one) < _STRANDED]
            change.latest = change.due + self._max_clearing
        return change.due < change.latest and any(one in on_lane(lane) for one, lane in change.stranded)

    def _on_road(self, name: str, locked: list[int]) -> Vehicle:
        vehicle = self._sumo.vehicle
        speed, is_parked = vehicle.getSpeed(name), False
        if speed < _STANDING:
            waited = vehicle.getWaitingTime(name)
            is_parked = not waited and vehicle.isStopped(name)
            if waited > self._locked_after and (lane := vehicle.getLaneID(name)).startswith(":"):
                locked += (
                    [self._light_of_junction[_junction(lane)]] if _junction(lane) in self._light_of_junction else []
                )
        ahead = [] if is_parked else self._ahead(name)
        return Vehicle(name, speed, vehicle.getTimeLoss(name), vehicle.getDistance(name), ahead, is_parked)

    def _link(self, index: int, from_lane: str, to_lane: str) -> Link:
        lane = self._sumo.lane
        direction = next((link[6] for link in lane.getLinks(from_lane) if link[0] == to_lane), "s")
        return Link(index, lane.getEdgeID(from_lane), from_lane, lane.getEdgeID(to_lane), to_lane, direction)

    def _straight_feeder(self, edge: str) -> str | None:
        """A lane that leads straight on into `edge`, with no light between."""
        sumo = self._sumo
        for before in sumo.junction.getIncomingEdges(sumo.edge.getFromJunction(edge)):
            if before.startswith(":"):  # it lies inside the junction
                continue
            for index in range(sumo.edge.getLaneNumber(before)):
                lane = f"{before}_{index}"
                for to_lane, *_, state, direction, _ in sumo.lane.getLinks(lane):
                    if sumo.lane.getEdgeID(to_lane) == edge and (state, direction) == ("M", "s"):
                        return lane
        return None

    def _ahead(self, vehicle: str) -> list[tuple[int, int, float]]:
        found: list[tuple[int, int, float]] = []
        for light, link, distance, state in self._sumo.vehicle.getNextTLS(vehicle):
            if light in self._lights:
                if found and distance > self._reach:
                    break
                found.append((self._lights[light], self._place(vehicle, self._places[light][link]), distance))
                if state not in GREEN:
                    break
        return found

    def _place(self, vehicle: str, places: dict[tuple[str, str], int]) -> int:
        """Where one signal serves several roads, the route tells which is the vehicle's."""
        if len(places) > 1:
            route = self._sumo.vehicle.getRoute(vehicle)[max(self._sumo.vehicle.getRouteIndex(vehicle), 0) :]
            for roads in filter(places.__contains__, pairwise(route)):
                return places[roads]
        return next(iter(places.values()))


def _edge(lane: str) -> str:
    return lane.rpartition("_")[0]


def _junction(inner_lane: str) -> str:
    """SUMO calls it :junction_way_lane."""
    return _edge(_edge(inner_lane))


def serve() -> None:
    """Ends when its input does, or at the first error, after which SUMO's state is unknown."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # SUMO prints there
    try:
        session = Session()
        for line in sys.stdin.buffer:
            call: list[Any] = msgspec.json.decode(line)
            answers.write(msgspec.json.encode(getattr(session, call[0])(*call[1:])) + b"\n")
            answers.flush()
        session.finish()
    except Exception as error:  # libsumo and TraCI each have several kinds
        sys.exit(str(error))


if __name__ == "__main__":
    serve()
