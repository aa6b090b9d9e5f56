"""Turns SUMO's vehicles into readings for each movement, and charges their delay to the lights that cause it."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfrl.simulators.traffic.interface import WAITING_SPEED
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.session import Sample

ARRIVALS = (3, 6, 10, 20)  # moving vehicles are counted by the seconds that they need to reach the stop line
REACH, NEAR = 200.0, 50.0  # metres before the stop line
_LEAST_SPEED = 5.0  # that a moving vehicle is taken to have, since one that has just started will speed up
_CHARGED_BEFORE, _CHARGED_AFTER = 400.0, 50.0  # metres around a stop line, in which delay counts as that light's
_QUEUED_METRES = 7.5


class Readings(NamedTuple):
    """One light's. Arrays are [movements]."""

    near: np.ndarray
    unblocked: np.ndarray  # near, and with no vehicle of another movement ahead in the lane
    queued: np.ndarray
    speed: np.ndarray  # the mean of those that are near
    exit_queue: np.ndarray  # the share of the exit's lanes that standing vehicles fill
    leaving: np.ndarray  # the vehicles on those lanes
    moving: np.ndarray  # [movements, ARRIVALS]


@dataclass(slots=True)
class Visit:
    """A vehicle's passage of one light."""

    light: int
    movement: int
    stop_line: float  # on its odometer
    wait: float = 0.0


class Detectors:
    """For one episode. Sums are [lights, movements]."""

    def __init__(self, lights: Sequence[Light], exit_lengths: dict[str, float], interval: int) -> None:
        self._lights, self._interval = lights, interval
        self._shape = len(lights), max(len(light.movements) for light in lights)
        self._links = [
            list(zip(light.movement_of, (link.from_lane for link in light.links), strict=True)) for light in lights
        ]
        self._crossings: dict[str, tuple[int, int]] = {}
        self._exits = np.zeros((*self._shape, len(exit_lengths)))
        places = {lane: place for place, lane in enumerate(exit_lengths)}
        for at, light in enumerate(lights):
            for link, movement in zip(light.links, light.movement_of, strict=True):
                if link.is_crossing:
                    self._crossings[link.to_edge] = at, movement
                else:
                    self._exits[at, movement, places[link.to_lane]] = 1
        self._exit_room = np.maximum(self._exits @ list(exit_lengths.values()) / _QUEUED_METRES, 1)
        self._visits: dict[str, Visit] = {}
        self._time_losses: dict[str, float] = {}
        self.delay, self.longest_wait, self.arrived = np.zeros((3, *self._shape))

    def read(self, sample: Sample) -> list[Readings]:
        near, unblocked, queued, speeds = np.zeros((4, *self._shape))
        moving, in_lanes = np.zeros((*self._shape, len(ARRIVALS))), []
        for vehicle in sample.vehicles:
            for order, (light, link, distance) in enumerate(vehicle.ahead):
                is_standing = vehicle.speed < WAITING_SPEED
                if distance > REACH or (order and is_standing):  # then it waits for an earlier light
                    break
                movement, lane = self._links[light][link]
                if is_standing:
                    queued[light, movement] += 1
                elif (band := bisect(ARRIVALS, distance / max(vehicle.speed, _LEAST_SPEED))) < len(ARRIVALS):
                    moving[light, movement, band] += 1
                if distance <= NEAR:
                    in_lanes.append((distance, lane, light, movement, vehicle.speed))
        leaders: dict[str, int | None] = {}
        for _, lane, light, movement, speed in sorted(in_lanes):
            near[light, movement] += 1
            speeds[light, movement] += speed
            leaders[lane] = movement if leaders.get(lane, movement) == movement else None
            unblocked[light, movement] += leaders[lane] is not None
        for place in filter(None, map(self._crossings.get, sample.walkers)):
            for counts in (near, unblocked, queued):
                counts[place] += 1
        leaving, standing = np.moveaxis(self._exits @ np.reshape(sample.exits, (-1, 2)), -1, 0)
        parts = near, unblocked, queued, speeds / np.maximum(near, 1), np.minimum(standing / self._exit_room, 1)
        return [
            Readings(*(part[at, : len(light.movements)] for part in (*parts, leaving, moving)))
            for at, light in enumerate(self._lights)
        ]

    def charge(self, sample: Sample, seconds_left: int) -> np.ndarray:
        """The seconds that each light has cost since the last sample, of vehicles and of waiting pedestrians."""
        lost, visits = np.zeros(self._shape), {}
        # A vehicle that SUMO moves out of a jam is charged as if it stood there until the end.
        for moved in filter(None, (self._visits.pop(name, None) for name in sample.teleported)):
            lost[moved.light, moved.movement] += seconds_left
        for vehicle in sample.vehicles:
            visit = earlier = self._visits.get(name := vehicle.name)
            if vehicle.ahead and vehicle.ahead[0][2] <= _CHARGED_BEFORE:
                light, link, distance = vehicle.ahead[0]
                if not (visit and visit.light == light):
                    visit = Visit(light, self._links[light][link][0], 0.0)
                    self.arrived[light, visit.movement] += 1
                visit.stop_line = vehicle.odometer + distance
            elif visit and vehicle.odometer > visit.stop_line + _CHARGED_AFTER:
                visit = None
            if payer := earlier or visit:
                on_road = (vehicle.time_loss or 0.0) - self._time_losses.get(name, 0.0)
                lost[payer.light, payer.movement] += self._interval if vehicle.time_loss is None else on_road
            self._time_losses[name] = vehicle.time_loss or 0.0
            if visit:
                visits[name], place = visit, (visit.light, visit.movement)
                if vehicle.speed < WAITING_SPEED and not vehicle.is_parked:
                    visit.wait += self._interval
                    self.longest_wait[place] = max(self.longest_wait[place], visit.wait)
        self._visits = visits
        self.delay += lost
        for crossing in filter(None, map(self._crossings.get, sample.walkers)):
            lost[crossing] += self._interval
        return lost.sum(1)
