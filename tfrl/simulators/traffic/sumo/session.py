"""The program in which SUMO runs: one line of JSON in for each call, and one out.

libsumo holds one simulation to a process, so each environment starts this file as its own. It imports no tfrl.
"""

import math
import os
import sys
from importlib.util import find_spec
from typing import Any

import msgspec

GREEN = "Gg"  # protected, and permissive
NEMA = 4  # SUMO's code for a dual-ring program
_MOST_WAITING = 200_000  # vehicles that cannot enter
_APPROACH_METRES = 200


class Link(msgspec.Struct):
    """A way through a junction, from one lane to another."""

    index: int  # of its letter in the light's state
    from_edge: str
    from_lane: str
    to_edge: str
    to_lane: str
    direction: str  # SUMO's: s, l, L, r, R or t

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


class Approach(msgspec.Struct):
    edges: list[str]  # the road that leads straight to a stop line
    heading: float  # there, in degrees anticlockwise from the east


class Vehicle(msgspec.Struct, array_like=True):
    name: str
    speed: float
    time_loss: float | None  # so far; None while it waits to enter the network
    odometer: float
    ahead: list[tuple[int, int, float]]  # the light, link and distance of the next stop line, and of those after greens


class Sample(msgspec.Struct, array_like=True):
    vehicles: list[Vehicle]
    states: list[str]  # of each light
    exits: list[tuple[int, int]]  # the vehicles on each watched lane, and those of them that stand
    walkers: list[str]  # the edge that each standing pedestrian is about to enter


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
                found.append(Program(name, logic.type, phases, links))
        return found

    def lane_lengths(self, lanes: list[str]) -> list[float]:
        return [self._sumo.lane.getLength(lane) for lane in lanes]

    def approach(self, lane: str) -> Approach:
        sumo = self._sumo
        (from_x, from_y), (to_x, to_y) = sumo.lane.getShape(lane)[-2:]
        edges, metres = [sumo.lane.getEdgeID(lane)], sumo.lane.getLength(lane)
        while metres < _APPROACH_METRES and (feeder := self._straight_feeder(edges[0])):
            edges.insert(0, sumo.lane.getEdgeID(feeder))
            metres += sumo.lane.getLength(feeder)
        return Approach(edges, math.degrees(math.atan2(to_y - from_y, to_x - from_x)))

    def first_minute(self, latest: int) -> float | None:
        """Runs on until a vehicle is due, and returns the whole minute before that."""
        simulation = self._sumo.simulation
        while simulation.getMinExpectedNumber() and (now := simulation.getTime()) < latest:
            self._sumo.simulationStep(now - now % 60 + 60)
            if simulation.getDepartedNumber() or simulation.getPendingVehicles():
                return now
        return None

    def watch(self, lights: list[str], exits: list[str], reach: float) -> None:
        self._lights, self._exits, self._reach = {name: place for place, name in enumerate(lights)}, exits, reach

    def advance(self, changes: list[tuple[int, str, str]], until: int) -> Sample:
        """`changes` are a second, a light and its new state, in order of time."""
        sumo = self._sumo
        for second, light, state in changes:
            if second > sumo.simulation.getTime():
                sumo.simulationStep(float(second))
            sumo.trafficlight.setRedYellowGreenState(light, state)
        sumo.simulationStep(float(until))
        vehicle, lane, person, pending = sumo.vehicle, sumo.lane, sumo.person, sumo.simulation.getPendingVehicles()
        if len(pending) > _MOST_WAITING:
            raise ValueError(f"over {_MOST_WAITING:,} vehicles cannot enter. Check the flows' number and period.")
        vehicles = [
            Vehicle(one, vehicle.getSpeed(one), vehicle.getTimeLoss(one), vehicle.getDistance(one), self._ahead(one))
            for one in vehicle.getIDList()
        ]
        return Sample(
            vehicles + [Vehicle(one, 0.0, None, 0.0, self._ahead(one)) for one in pending],
            [sumo.trafficlight.getRedYellowGreenState(light) for light in self._lights],
            [(lane.getLastStepVehicleNumber(one), lane.getLastStepHaltingNumber(one)) for one in self._exits],
            [person.getNextEdge(one) for one in person.getIDList() if person.getWaitingTime(one)],
        )

    def is_locked(self, seconds: int) -> bool:
        """Whether a vehicle has stood inside a junction for so long."""
        vehicle = self._sumo.vehicle
        return any(
            vehicle.getWaitingTime(one) > seconds and vehicle.getLaneID(one)[:1] == ":" for one in vehicle.getIDList()
        )

    def finish(self) -> int:
        """SUMO writes its unfinished trips as it closes. Returns how many vehicles or flows were still to come."""
        if not self._is_running:
            return 0
        sumo, self._is_running = self._sumo, False
        begun = sumo.vehicle.getIDCount() + len(sumo.simulation.getPendingVehicles()) + sumo.person.getIDCount()
        later = sumo.simulation.getMinExpectedNumber() - begun
        sumo.close()
        return later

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
                found.append((self._lights[light], link, distance))
                if state not in GREEN:
                    break
        return found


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
