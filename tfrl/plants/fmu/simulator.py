"""An unpacked FMU, which lends out its running copies."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import TypeAlias

import fmpy

from tfrl.plants.file import PlantFile
from tfrl.plants.fmu.description import numbers_of, pick, read_description, units_of, variables_for
from tfrl.plants.fmu.instance import Instance, Wiring
from tfrl.plants.fmu.process import InstanceInProcess
from tfrl.support.errors import InputError, gist

Copy: TypeAlias = Instance | InstanceInProcess


class Simulator:
    """A copy takes long to start, so one that is given back waits for the next episode."""

    def __init__(self, file: PlantFile) -> None:
        self.description = read_description(Path(file.model))
        variables = variables_for(self.description, file)
        self.units, self._parameters = units_of(variables), numbers_of(self.description, "parameter")
        self.needs_processes = bool(self.description.coSimulation.canBeInstantiatedOnlyOncePerProcess)
        self.first_driving = [
            min(max(float(variables[name].start or 0), low), high) for name, (low, high) in file.driving.items()
        ]
        self._fixed = {name: low for name, (low, high) in file.parameters.items() if low == high}
        self._wiring = Wiring(tempfile.mkdtemp(prefix="tfrl-fmu-"), list(file.driving), list(file.outputs))
        self._idle: list[Copy] = []
        self.has_failed = False  # in any episode so far
        weakref.finalize(self, _clean_up, self._idle, self._wiring.folder)
        try:
            fmpy.extract(file.model, self._wiring.folder)
        except OSError:
            raise
        except Exception as error:  # zipfile's, or FMPy's bare ones
            raise InputError(f"{file.model} cannot be unpacked ({gist(error)}). Export it again.") from error

    def parameters_with(self, given: Mapping[str, object]) -> dict[str, float]:
        """The values to set in place of the FMU's own."""
        pick(self.description, "parameter", given, self._parameters)
        values = dict(self._fixed)
        for name, value in given.items():
            if not isinstance(value, Real):
                raise InputError(f"The parameter {name} cannot be {value!r}. Give one number.")
            values[name] = float(value)
        return values

    def borrow(self) -> Copy:
        if self._idle:
            return self._idle.pop()
        return InstanceInProcess(self._wiring) if self.needs_processes else Instance(self._wiring, self.description)

    def give_back(self, copy: Copy) -> None:
        self._idle.append(copy)


def _clean_up(copies: list[Copy], folder: str) -> None:
    for copy in copies:
        copy.close()
    shutil.rmtree(folder, ignore_errors=True)
