"""Cuts logs into stretches of one length, and holds some of them out."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrl.plants.model import Structure

LEAD_IN = 1 / 3  # the share of a held-out stretch from which the state and the load are estimated
Place: TypeAlias = tuple[int, int]  # a log, and a step in it

_PHASES = 6  # the places at which a stretch may start, in each length of one
_HELD_OUT = 5  # one stretch in so many
# Of a lively stretch's measure. A quieter one would teach only what disturbances do, or would judge only the noise.
_TOO_QUIET_TO_FIT, _TOO_QUIET_TO_JUDGE = 0.003, 0.05
_MOST_VALUES = 18_000  # of the outputs, in the stretches of one fit


class Stretches(NamedTuple):
    outputs: np.ndarray  # [steps, stretches, outputs]
    inputs: np.ndarray  # [earlier steps + steps, stretches, inputs]
    places: np.ndarray  # [stretches, 2]: the log, and the first step in it

    def arriving(self, structure: Structure) -> np.ndarray:
        """[steps, stretches, taps]: the features that are inputs."""
        ages, which = structure.taps
        now = np.arange(len(self.inputs) - len(self.outputs), len(self.inputs))
        return self.inputs[now[:, None] - ages, :, which].swapaxes(1, 2)

    def first(self, steps: int) -> "Stretches":
        cut = len(self.outputs) - steps
        return Stretches(self.outputs[:steps], self.inputs[: len(self.inputs) - cut], self.places)


def split(
    logs: Sequence[np.ndarray], energy: Sequence[np.ndarray], outputs: int, length: int, earlier: int
) -> tuple[Stretches, Stretches] | None:
    """Those to fit and those to judge by, which share no step. None if too few have a move in them.

    Each has `earlier` steps of the inputs too. Before a log's start, those are its first.
    """
    stride, lead_in = length // _PHASES, int(LEAD_IN * length)
    places = [(log, start) for log in range(len(logs)) for start in range(0, len(logs[log]) - length + 1, stride)]

    def liveliest(first: int, apart: int, quiet: float, barred: Sequence[Place] = ()) -> list[Place]:
        """By the moves from step `first` on that have time to show, and by how far the outputs then went."""
        sums = np.array([energy[log][start + first : start + length - stride].sum() for log, start in places])
        sums *= [logs[log][start + first : start + length, :outputs].std(0).mean() for log, start in places]
        taken, chosen = {near for place in barred for near in _around(place, length, stride)}, {}
        for index in np.argsort(-sums):
            if places[index] not in taken:
                chosen[places[index]] = sums[index]
                taken.update(_around(places[index], apart, stride))
        least = quiet * np.median(list(chosen.values())[:_HELD_OUT]) if chosen else 0
        return [place for place, measure in chosen.items() if measure >= least]

    held_out = liveliest(lead_in, length, _TOO_QUIET_TO_JUDGE)[1::_HELD_OUT][: _MOST_VALUES // (length * outputs)]
    fitted = liveliest(stride, length // 2, _TOO_QUIET_TO_FIT, held_out)
    if len(held_out) < 2 or len(fitted) < 3:
        return None
    most = max(_MOST_VALUES // (length * outputs), 16)
    fitted = [fitted[index] for index in np.unique(np.linspace(0, len(fitted) - 1, most).astype(int))]

    def gathered(places: Sequence[Place]) -> Stretches:
        rows = np.stack([logs[log][np.arange(start - earlier, start + length).clip(0)] for log, start in places], 1)
        return Stretches(rows[earlier:, :, :outputs], rows[:, :, outputs:], np.array(places))

    return gathered(sorted(fitted)), gathered(sorted(held_out))


def _around(place: Place, distance: int, stride: int) -> list[Place]:
    return [(place[0], place[1] + shift) for shift in range(stride - distance, distance, stride)]
