"""One running copy of an FMU, in this process."""

import copy
import math
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import fmpy
from fmpy.fmi1 import FMICallException

from tfrl.support.errors import InputError, gist

_FATAL = 4  # a status after which no function may be called


class SolverError(Exception):
    """The FMU could not go on. The text is its own last message."""


class Wiring(NamedTuple):
    """Plain data, so that another process can be told."""

    folder: str  # the unpacked FMU
    driving: Sequence[str]
    outputs: Sequence[str]


class Instance:
    def __init__(self, wiring: Wiring, description: Any = None) -> None:
        self._wiring, self._message = wiring, ""
        description = description or fmpy.read_model_description(wiring.folder, validate=False)
        self._description = _with_own_library(description, wiring.folder)
        self._variables = {one.name: one for one in self._description.modelVariables}
        experiment = self._description.defaultExperiment
        self._start_time = float((experiment and experiment.startTime) or 0)
        self._tolerance = float(experiment.tolerance) if experiment and experiment.tolerance else None
        self._instantiate()

    def start(self, parameters: Mapping[str, float], driving: Sequence[float]) -> list[float]:
        """Returns the first outputs."""
        self._renew()
        self._is_fresh, self._steps = False, 0
        try:
            self._setter(list(parameters))(list(parameters.values()))
            self._set(driving)
            if self._description.fmiVersion == "2.0":
                self._fmu.setupExperiment(self._tolerance, self._start_time)
                self._fmu.enterInitializationMode()
            else:
                self._fmu.enterInitializationMode(self._tolerance, self._start_time)
            self._fmu.exitInitializationMode()
            return self._outputs()
        except FMICallException as error:
            raise self._failure(error.status, str(error)) from error

    def step(self, driving: Sequence[float], seconds: float, substeps: int) -> list[float]:
        part, do_step = seconds / substeps, self._fmu.doStep
        first, self._steps = self._steps * substeps, self._steps + 1
        try:
            self._set(driving)
            for number in range(first, first + substeps):
                if (flags := do_step(self._start_time + number * part, part)) and flags[1]:
                    raise self._failure(0, "It asked for the simulation to end")
            return self._outputs()
        except FMICallException as error:
            raise self._failure(error.status, str(error)) from error

    def close(self) -> None:
        if not self._is_beyond_repair:
            self._fmu.freeInstance()

    def _instantiate(self) -> None:
        try:
            self._fmu = fmpy.instantiate_fmu(self._wiring.folder, self._description, "CoSimulation", logger=self._log)
        except Exception as error:  # FMPy raises bare ones
            raise InputError(
                f"The FMU cannot be started: {self._message or gist(error)}. Check that the libraries and the licence "
                "that it needs are on this machine."
            ) from error
        self._is_beyond_repair = False
        self._is_fresh, self._set, self._get = True, self._setter(self._wiring.driving), self._getter()

    def _renew(self) -> None:
        self._message = ""
        if self._is_fresh:
            return
        if not self._is_beyond_repair:
            with suppress(FMICallException):  # not every FMU can
                self._fmu.reset()
                return
        self.close()
        self._instantiate()

    def _outputs(self) -> list[float]:
        outputs = self._get()
        if not math.hypot(*outputs) < 1e30:
            raise self._failure(0, "An output is not finite")
        return outputs

    def _failure(self, status: int, otherwise: str) -> SolverError:
        self._is_beyond_repair = status == _FATAL
        return SolverError(" ".join((self._message or otherwise).split()).rstrip("."))

    def _log(self, *arguments: Any) -> None:
        """In FMI 2 and 3 alike, the status, the category and the message come last."""
        status, _, message = arguments[-3:]
        if status and message:
            self._message = message.decode(errors="replace")

    def _setter(self, names: Sequence[str]) -> Callable[[Sequence[float]], None]:
        calls = self._calls("set", names)

        def each_type(values: Sequence[float]) -> None:
            for call, references, places in calls:
                call(references, [values[place] for place in places])

        return partial(calls[0][0], calls[0][1]) if len(calls) == 1 else each_type

    def _getter(self) -> Callable[[], list[float]]:
        calls = self._calls("get", self._wiring.outputs)

        def each_type() -> list[float]:
            found = (pair for call, references, places in calls for pair in zip(places, call(references), strict=True))
            return [value for _, value in sorted(found)]

        return partial(calls[0][0], calls[0][1]) if len(calls) == 1 else each_type

    def _calls(self, verb: str, names: Sequence[str]) -> list[tuple[Any, list[int], list[int]]]:
        """For each type among the variables: FMPy's method, their references, and their places among `names`."""
        calls: dict[str, tuple[Any, list[int], list[int]]] = {}
        for place, variable in enumerate(self._variables[name] for name in names):
            _, references, places = calls.setdefault(variable.type, (getattr(self._fmu, verb + variable.type), [], []))
            references.append(variable.valueReference)
            places.append(place)
        return list(calls.values())


def _with_own_library(description: Any, folder: str) -> Any:
    """The description of a copy of the binary, whose global variables are then this instance's alone.

    Many FMUs have some, whatever they declare. Freeing one of OpenModelica's frees the memory of all the others.
    """
    platform = fmpy.platform if description.fmiVersion == "2.0" else fmpy.platform_tuple
    library = Path(folder, "binaries", platform, description.coSimulation.modelIdentifier + fmpy.sharedLibraryExtension)
    if not library.is_file():
        raise InputError(f"The FMU lacks its binary {library.relative_to(folder)}. Export it again.")
    own = copy.copy(description)
    own.coSimulation = copy.copy(description.coSimulation)
    own.coSimulation.modelIdentifier = f"{library.stem}_{uuid.uuid4().hex}"
    shutil.copy(library, library.with_stem(own.coSimulation.modelIdentifier))
    return own
