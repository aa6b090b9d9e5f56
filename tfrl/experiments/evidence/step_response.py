"""A loop's settling time, overshoot, final offset and integral error, from the readings of whole episodes."""

from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np

from tfrl.specs.elements import about_elements, element_bounds, element_names, observed_leaves
from tfrl.training.traces import Trace

_BAND = 0.02  # of the step, within which a reading has settled
_NOISE_BAND = 4  # standard deviations of the sensor's noise, where that is wider
_SHORTEST = 10  # steps for which a set point must stand
_LAST_SHARE = 0.1  # of those, over which the final offset is averaged


class Response(NamedTuple):
    settling_steps: int | None  # None if it was still outside the band at the end
    overshoot: float  # as a share of the step
    offset: float


def responses(reading: np.ndarray, target: np.ndarray) -> Iterator[Response]:
    """One for the start and for each change of the set point, unless the step is lost in the noise."""
    changes = [0, *np.flatnonzero(np.diff(target)) + 1, len(target)]
    for start, stop in pairwise(changes):
        error = target[start:stop] - reading[start:stop]
        if len(error) < _SHORTEST:
            continue
        # A smooth response has next to no third difference, and white noise one of sqrt(20) deviations.
        noise = np.median(np.abs(np.diff(error[len(error) // 3 :], 3))) / 0.6745 / np.sqrt(20)
        band = max(_BAND * abs(error[0]), _NOISE_BAND * noise)
        if abs(error[0]) > 2 * band:
            settled = int(np.flatnonzero(np.abs(error) >= band)[-1]) + 1
            offset = abs(error[-max(round(_LAST_SHARE * len(error)), 1) :].mean())
            yield Response(settled if settled < len(error) else None, max(-(error / error[0]).min(), 0), offset)


def loop_reports(trace: Trace, loops: Sequence[Sequence[str]]) -> list[dict[str, Any]]:
    """Times are in seconds where the environment says how long a step is, and otherwise in steps."""
    names, about, reports = element_names(observed_leaves(trace.spec)), about_elements(trace.spec), []
    step = (trace.spec.about and trace.spec.about.step_seconds) or 1
    low, high = element_bounds(observed_leaves(trace.spec))
    changeable = set(compress(names, low < high))
    for name, *set_point in loops:
        found, integrals, changes = list[Response](), [], 0
        for episode in trace.episodes:
            reading = episode.readings[:, names.index(name)]
            target = episode.readings[:, names.index(set_point[0])] if set_point else np.zeros(len(reading))
            found += responses(reading, target)
            changes += int(np.count_nonzero(np.diff(target[:-1])))  # no action answers the last reading
            integrals.append(step * np.abs(target[:-1] - reading[1:]).sum())  # each step, against what it aimed at
        times = [step * one.settling_steps for one in found if one.settling_steps is not None]
        reports.append(
            {
                "reading": about.name(name),
                "unit": about.units.get(name, ""),
                "set_point_changes": changes if changeable & set(set_point) else None,
                "responses": len(found),
                "settled": len(times),
                "settling_time": _typical_and_worst(times),
                "overshoot": _typical_and_worst([one.overshoot for one in found]),
                "final_offset": _typical_and_worst([one.offset for one in found]),
                "integral_error": {"mean": float(np.mean(integrals)), "worst": float(np.max(integrals))},
            }
        )
    return reports


def _typical_and_worst(values: Sequence[float]) -> dict[str, float] | None:
    return {"median": float(np.median(values)), "worst": float(np.max(values))} if values else None
