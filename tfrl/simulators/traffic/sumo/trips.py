"""Sums up SUMO's own record of an episode's trips."""

from collections.abc import Collection, Mapping
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

_REMOVED = ("teleport", "collision")  # SUMO's reasons, of those that a controller could cause


def read_trips(
    path: Path, end: float, teleported: Mapping[str, float], kept_out: Mapping[str, float], buses: Collection[str]
) -> tuple[dict[str, float], dict[str, float]]:
    """The measures over every vehicle that was due, and the delay of each other kind of road user that there is.

    `teleported` has when each vehicle was first moved, and `kept_out` when each was first seen waiting to enter.
    """
    root = ElementTree.parse(path).getroot()
    trips = {trip.attrib["id"]: trip.attrib for trip in root.iter("tripinfo")}
    if not trips:
        return {}, {}
    fields = ("timeLoss", "duration", "departDelay", "arrival")
    loss, duration, wait, arrival = np.transpose([[float(trip[name]) for name in fields] for trip in trips.values()])
    delay = loss + wait
    # A vehicle that SUMO moves on, removes or never lets in is charged as if it had stood until the end.
    gone = {name: float(trip["arrival"]) for name, trip in trips.items() if trip.get("vaporized") in _REMOVED}
    discarded = {name: second for name, second in kept_out.items() if name not in trips}
    charges = sum(end - second for second in (gone | discarded | dict(teleported)).values())
    measures = {
        "time_loss": delay.mean(),
        "charged_delay": (delay.sum() + charges) / (len(trips) + len(discarded)),
        "trip_time": (duration + wait).mean(),
        "throughput": np.sum(arrival >= 0),
        "unfinished": np.sum(arrival < 0),
    }
    walks = [
        sum(max(float(walk.get("timeLoss", 0)), 0) for walk in one.iter("walk")) for one in root.iter("personinfo")
    ]
    others = {"buses": delay[[trip["vType"] in buses for trip in trips.values()]].tolist(), "pedestrians": walks}
    return {name: float(one) for name, one in measures.items()}, {
        name: float(np.mean(own)) for name, own in others.items() if own
    }
