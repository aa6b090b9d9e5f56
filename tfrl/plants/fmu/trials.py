"""Short trials of an FMU, which tell how finely it must be stepped, and how fast it answers."""

from collections.abc import Sequence

import numpy as np

from tfrl.plants.file import PlantFile
from tfrl.plants.fmu.instance import SolverError
from tfrl.plants.fmu.simulator import Simulator
from tfrl.plants.task import error_scale
from tfrl.support.errors import InputError

_NUDGE = 0.1  # of an input's range
_ACCURACY = 0.01  # of the response, by which halving the substeps may change it
_WAVE_STEPS, _RESPONSE_STEPS = 40, 400
_SUBSTEPS = [2**power for power in range(13)]


class Trials:
    def __init__(self, simulator: Simulator, file: PlantFile) -> None:
        self._simulator, self._file, self._failure = simulator, file, ""
        self._rest = np.array(simulator.first_driving)
        low, high = np.transpose(list(file.driving.values()))
        towards_middle = np.where(self._rest < (low + high) / 2, 1, -1)
        self._nudges = np.diag(_NUDGE * (high - low) * towards_middle)[: len(file.inputs)]

    def substeps(self) -> int:
        """The fewest that give the same outputs as twice as many.

        Some FMUs take one step of Euler's method in each call, however long that is. Others accept only some lengths.
        """
        wave = self._rest + (np.arange(_WAVE_STEPS) % 10 < 5)[:, None] * self._nudges.sum(0)
        coarser: tuple[int, np.ndarray] | None = None
        for substeps in [*_SUBSTEPS, *self._own_substeps()]:
            outputs = self._play(wave, substeps)
            if coarser and (len(outputs) < 2 or _agree(coarser[1], outputs)):
                return coarser[0]
            coarser = (substeps, outputs) if len(outputs) > 1 else None
        if not coarser:
            raise InputError(
                f"The FMU fails in its first step of {self._file.step_seconds:g} s, however that is divided: "
                f"{self._failure}. Check its start values, and that step_seconds is a multiple of its own step."
            )
        if coarser[0] in self._own_substeps():
            return coarser[0]
        raise InputError(
            f"The FMU's outputs still change between {_SUBSTEPS[-2]} and {_SUBSTEPS[-1]} calls for each step, so its "
            "solver is too coarse, or it draws noise. Export it with a solver of variable step, or say how many calls "
            "will do, as in substeps: 1"
        )

    def rise_steps(self, substeps: int) -> int:
        """Until the slowest loop has covered 63% of its response, or under a bold move its set point's whole range."""
        file, at_rest = self._file, self._play(np.tile(self._rest, (_RESPONSE_STEPS, 1)), substeps)
        nudged = [self._play(np.tile(self._rest + nudge, (_RESPONSE_STEPS, 1)), substeps) for nudge in self._nudges]
        length, slowest = min(map(len, [at_rest, *nudged])), 1
        if length < 2:
            raise InputError(f"The FMU fails in its first step: {self._failure}. Check its start values, and substeps.")
        responses = np.abs([one[:length] - at_rest[:length] for one in nudged]).max(0)
        for name in file.set_points:
            response = responses[:, list(file.outputs).index(name)]
            if response.any():  # a dead band may hide it
                enough = min(0.63 * response.max(), 2 * _NUDGE * error_scale(file, name))
                slowest = max(slowest, int((response >= enough).argmax()))
        self._check_start(at_rest[0])
        return slowest

    def _check_start(self, outputs: np.ndarray) -> None:
        """A range in another unit shows here."""
        for (name, (low, high)), value in zip(self._file.outputs.items(), outputs, strict=True):
            if max(low - value, value - high) > 0.05 * (high - low):
                unit = self._simulator.units.get(name, "")
                raise InputError(
                    f"The FMU starts with {name} at {f'{value:g} {unit}'.strip()}, outside its range of {low:g} to "
                    f"{high:g}. Give the range in the FMU's unit, and wide enough for that."
                )

    def _own_substeps(self) -> list[int]:
        experiment = self._simulator.description.defaultExperiment
        own = float((experiment and experiment.stepSize) or 0)
        return [round(self._file.step_seconds / own)] if 0 < own <= self._file.step_seconds else []

    def _play(self, driving: Sequence[np.ndarray] | np.ndarray, substeps: int) -> np.ndarray:
        """[steps + 1, outputs], up to any failure."""
        copy, outputs = self._simulator.borrow(), []
        try:
            outputs.append(copy.start(self._simulator.parameters_with({}), self._rest.tolist()))
            outputs.extend(copy.step(row.tolist(), self._file.step_seconds, substeps) for row in driving)
        except SolverError as error:
            if not outputs:
                raise InputError(f"The FMU cannot be initialised: {error}. Check its parameters.") from error
            self._failure = str(error)
        finally:
            self._simulator.give_back(copy)
        return np.array(outputs)


def _agree(coarse: np.ndarray, fine: np.ndarray) -> bool:
    if len(coarse) != len(fine):
        return False
    return bool((np.abs(coarse - fine).max(0) <= _ACCURACY * np.ptp(fine, 0) + 1e-9 * np.abs(fine).max(0)).all())
