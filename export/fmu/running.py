"""Runs an export's FMU in FMPy, as a policy function."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping
from pathlib import Path

import fmpy
import numpy as np
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu

from tfrl.export.fmu.variables import variables_of
from tfrl.runtime.local import converted
from tfrl.specs.contract import NEXT_STATE, STATE, Contract
from tfrl.specs.spaces import Arrays, row_count
from tfrl.support.errors import VerificationError


class RunningFmu:
    """Only for an FMU that this process has just written: it runs whatever the file holds."""

    def __init__(self, path: Path, contract: Contract) -> None:
        if problems := validate_fmu(str(path)):
            raise VerificationError(f"FMPy finds it invalid: {problems[0]}")
        folder = tempfile.mkdtemp(prefix="tfrl-fmu-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        description = fmpy.read_model_description(fmpy.extract(path, folder))
        self._fmu = fmpy.instantiate_fmu(folder, description, logger=lambda *_: None)
        weakref.finalize(self, self._fmu.freeInstance)
        self._contract, self._seconds = contract, float(description.defaultExperiment.stepSize)
        # By name, as a user's tool finds them.
        described = {one.name: one for one in description.modelVariables}
        self._references: dict[str, list[int]] = {}
        self._types: dict[str, str] = {}
        for one in variables_of(contract):
            self._references.setdefault(one.tensor, []).append(described[one.name].valueReference)
            self._types[one.tensor] = described[one.name].type
        self._check_refuses_other_steps()

    def __call__(self, inputs: Arrays) -> Arrays:
        """Each row is a simulation of one step, which starts from that row's state."""
        rows, outputs = row_count(inputs), self._contract.outputs
        given = {name: _listed(inputs[name]) for name in self._contract.inputs}
        answers: dict[str, list[list[float]]] = {name: [] for name in outputs}
        for row in range(rows):
            self._start({name: values[row] for name, values in given.items()})
            self._fmu.doStep(0.0, self._seconds)
            for name, found in answers.items():
                tensor = STATE if name == NEXT_STATE else name
                found.append(getattr(self._fmu, f"get{self._types[tensor]}")(self._references[tensor]))
        return {name: np.array(answers[name], dtype).reshape(rows, *shape) for name, (shape, dtype) in outputs.items()}

    def _start(self, values: Mapping[str, list[float]]) -> None:
        self._fmu.reset()
        self._fmu.setupExperiment()
        for name, own in values.items():
            getattr(self._fmu, f"set{self._types[name]}")(self._references[name], own)
        self._fmu.enterInitializationMode()
        self._fmu.exitInitializationMode()

    def _check_refuses_other_steps(self) -> None:
        for factor in (0.5, 1.01):
            self._start({})
            try:
                self._fmu.doStep(0.0, factor * self._seconds)
            except FMICallException:
                continue
            raise VerificationError("it takes a step of another length")


def _listed(values: np.ndarray) -> list[list[float]]:
    return converted(values, np.int32 if values.dtype == np.int64 else values.dtype).reshape(len(values), -1).tolist()
