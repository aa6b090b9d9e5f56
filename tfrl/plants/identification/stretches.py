"""Cuts logs into stretches of one length, and holds some of them out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrl.plants.model import Structure

LEAD_IN = 1 / 3  # the share of a held-out stretch from which the state and the load are estimated
_HELD_OUT = 5  # one stretch in so many
_QUIET = 0.05  # of a lively stretch's measure. A quieter one would teach only what disturbances do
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
    tiles = [(log, start) for log in range(len(logs)) for start in range(0, len(logs[log]) - length + 1, length)]
    lead_in = int(LEAD_IN * length)

    def liveliest(places: Sequence[tuple[int, int]], first: int) -> list[tuple[int, int]]:
        """By the moves from step `first` on that have time to show, and by how far the outputs then went."""
        sums = np.array([energy[log][start + first : start + length * 5 // 6].sum() for log, start in places])
        sums *= [logs[log][start + first : start + length, :outputs].std(0).mean() for log, start in places]
        least = _QUIET * np.sort(sums)[-_HELD_OUT:].mean() if places else 0
        return [places[index] for index in np.argsort(-sums) if sums[index] >= least]

    held_out = liveliest(tiles, lead_in)[1::_HELD_OUT][: _MOST_VALUES // (length * outputs)]
    barred = {(log, start + shift) for log, start in held_out for shift in (-length // 2, 0, length // 2)}
    shifted = [(log, start + length // 2) for log, start in tiles if start + length // 2 + length <= len(logs[log])]
    fitted = liveliest([place for place in tiles + shifted if place not in barred], 0)
    if not held_out or len(fitted) < 3:
        return None
    most = max(_MOST_VALUES // (length * outputs), 16)
    fitted = [fitted[index] for index in np.unique(np.linspace(0, len(fitted) - 1, most).astype(int))]

    def gathered(places: Sequence[tuple[int, int]]) -> Stretches:
        rows = np.stack([logs[log][np.arange(start - earlier, start + length).clip(0)] for log, start in places], 1)
        return Stretches(rows[earlier:, :, :outputs], rows[:, :, outputs:], np.array(places))

    return gathered(sorted(fitted)), gathered(sorted(held_out))
