"""From logs to an ensemble, and to how far that strays from the logs which it has not seen."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tfrl.plants.file import PlantFile
from tfrl.plants.identification import refusals, search
from tfrl.plants.identification.excitation import measure_excitation
from tfrl.plants.identification.least_squares import Fit, Problem, conditions_from_lead_in, typical_of
from tfrl.plants.identification.stretches import LEAD_IN, Stretches, split
from tfrl.plants.model import FittedModel, Moments, Scales, Weights
from tfrl.support.text import say

_LONGEST_DELAY = 60  # steps
_SHORTEST, _LONGEST, _RESPONSES = 60, 360, 6  # of a stretch in steps, and in rise times of the plant
_NUDGE = 0.05  # of an input's standard deviation
_EXPLAINED = 3  # a stretch whose squared error is within so many times the typical one had a constant load
_USUAL_LOAD = 3  # one that is so many times larger than most is an accident of the fit


class FreeRuns(NamedTuple):
    """The held-out stretches, in the plant's own units."""

    logged: np.ndarray  # [steps, stretches, outputs]
    predicted: np.ndarray  # [members, steps, stretches, outputs]
    inputs: np.ndarray  # [steps, stretches, inputs]
    lead_in: int  # the steps that the model was shown
    responses: np.ndarray  # [members, inputs, steps, stretches, outputs]: to a small step of each input

    def disagreement(self) -> np.ndarray:
        """[outputs]: the spread of the members' responses over their mean, in the median stretch.

        Inputs count by their effect.
        """
        spread, size = (np.sqrt(one.sum((0, 1))) for one in (self.responses.var(0), self.responses.mean(0) ** 2))
        return np.median(spread / (size + 1e-30), 0)

    def errors(self) -> np.ndarray:
        """[stretches, outputs]: the root mean square for the ensemble's mean."""
        return np.sqrt(np.square(self.predicted.mean(0) - self.logged)[self.lead_in :].mean(0))

    def errors_of_standing_still(self) -> np.ndarray:
        """Likewise, for the guess that nothing changes."""
        last = self.logged[self.lead_in - 3 : self.lead_in].mean(0)
        return np.sqrt(np.square(self.logged[self.lead_in :] - last).mean(0))

    def relative_errors(self) -> np.ndarray:
        """[outputs]: the first of those over the second, in the median stretch."""
        return np.median(self.errors() / (self.errors_of_standing_still() + 1e-30), 0)


def fit_model(logs: Sequence[np.ndarray], file: PlantFile, seed: int) -> tuple[FittedModel, FreeRuns]:
    """Each log is [steps, signals]: the outputs, and then the inputs and the measured disturbances."""
    joined, count = np.concatenate(logs), len(file.outputs)
    refusals.check_signals_move(joined, file)
    scales = Scales(joined.mean(0), joined.std(0), joined.min(0), joined.max(0))
    logs = [(log - scales.mean) / scales.std for log in logs]
    excitation = measure_excitation(logs, count, len(file.inputs))
    refusals.check_excited(excitation.shares, file)

    # Each loop answers within the rise time of the input that moves it most.
    steered = [list(file.outputs).index(name) for name in file.set_points]
    response = max(int(excitation.rise_steps[excitation.shares.argmax(0), range(count)][steered].max()), 1)
    length = min(int(np.clip(_RESPONSES * response, _SHORTEST, _LONGEST)), max(len(joined) // 8, _SHORTEST))
    length = min(length, max(max(map(len, logs)), _SHORTEST)) // 6 * 6
    longest_delay = min(response + 2, _LONGEST_DELAY)
    if not (parts := split(logs, excitation.energy, count, length, longest_delay + search.ORDERS[-1])):
        raise refusals.too_few_moves(file, length)
    fitted, held_out = parts

    rng, lag = np.random.default_rng(seed), min(response, length // 4)
    change_scale = np.sqrt(np.square(fitted.outputs[lag:] - fitted.outputs[:-lag]).mean((0, 1))) / lag * 2 + 1e-6
    say(f"Fitting {len(fitted.places)} stretches of {length} steps, and holding {len(held_out.places)} out")
    linear, first = search.best_structure(fitted, change_scale, longest_delay, rng)
    members = search.members(fitted, linear, first, change_scale, rng)

    runs = _free_runs(members, held_out, change_scale, scales)
    noise = np.median(np.diff(members[0].errors, axis=0).std(0), 0) / np.sqrt(2) * scales.std[:count]
    errors = dict(zip(file.outputs, np.median(runs.errors(), 0).tolist(), strict=True))
    moments = [_moments(number, one, fitted, scales, lag) for number, one in enumerate(members)]
    model = FittedModel(
        list(file.outputs),
        list(file.driving),
        dict(file.units),
        file.step_seconds,
        first.structure,
        scales,
        change_scale,
        noise,
        Weights(*map(np.stack, zip(*(one.weights for one in members), strict=True))),
        Moments(*map(np.concatenate, zip(*moments, strict=True))),
        response,
        {"steps": len(joined), "errors": errors},
    )
    return model, runs


def _free_runs(members: Sequence[Fit], held_out: Stretches, change_scale: np.ndarray, scales: Scales) -> FreeRuns:
    steps, _, count = held_out.outputs.shape
    lead_in, predicted, responses = int(LEAD_IN * steps), [], []
    for member in members:
        structure, start = member.structure, conditions_from_lead_in(member, held_out, change_scale)
        run = partial(Problem(held_out, structure, change_scale).run, member.weights)
        predicted.append(run(start)[..., :count])
        nudges = _NUDGE * np.eye(start.shape[1])[structure.state_size + count :]
        responses.append([run(start + nudge)[..., :count] - predicted[-1] for nudge in nudges])
    logged, outputs = (
        one * scales.std[:count] + scales.mean[:count] for one in (held_out.outputs, np.array(predicted))
    )
    inputs = held_out.inputs[-steps:] * scales.std[count:] + scales.mean[count:]
    return FreeRuns(logged, outputs, inputs, lead_in, np.array(responses)[:, :, : steps - lead_in])


def _moments(number: int, member: Fit, stretches: Stretches, scales: Scales, soon: int) -> Moments:
    """The starts of the stretches that the member explains."""
    structure, steps = member.structure, len(stretches.outputs)
    misfit = (np.square(member.errors).mean(0) / typical_of(member.errors)).mean(1)
    sizes = np.abs(member.conditions[:, structure.state_size :]).max(1)
    kept = (misfit <= max(_EXPLAINED, np.median(misfit))) & (sizes <= _USUAL_LOAD * np.quantile(sizes, 0.8))
    history = stretches.inputs[: len(stretches.inputs) - steps][::-1][: structure.history + 1].swapaxes(0, 1)
    readings = stretches.outputs[: soon + 1] * scales.std[: structure.outputs] + scales.mean[: structure.outputs]
    state, load = np.split(member.conditions[kept], [structure.state_size], 1)
    reach = np.stack([readings.min(0), readings.max(0)], 1)
    return Moments(np.full(kept.sum(), number), state, load, history[kept], reach[kept])
