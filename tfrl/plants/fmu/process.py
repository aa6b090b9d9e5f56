"""A copy of an FMU in a process of its own, for those that allow only one in each. A line of JSON is a call."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from tfrl.plants.fmu.instance import Instance, SolverError, Wiring
from tfrl.support.errors import InputError

_START = f"import json, sys; sys.path[:], wiring = json.loads(sys.argv[1]); import {__name__}; {__name__}.serve(wiring)"


class InstanceInProcess:
    """As `Instance`. A crash counts as a failure of the solver, and the next episode gets a new process."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._launch()

    def start(self, parameters: Mapping[str, float], driving: Sequence[float]) -> list[float]:
        if self._process.returncode is not None:
            self._launch()
        return self._call("start", parameters, driving)

    def step(self, driving: Sequence[float], seconds: float, substeps: int) -> list[float]:
        return self._call("step", driving, seconds, substeps)

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired, ValueError):  # the second if it is closed already
            self._process.communicate(timeout=2)
        self._process.kill()
        self._process.wait()

    def _launch(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, json.dumps([list(map(str, sys.path)), self._wiring])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=1,
            text=True,
        )

    def _call(self, *call: Any) -> list[float]:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(call), file=self._process.stdin)
        if not (line := self._process.stdout.readline()):
            self.close()
            raise SolverError(f"Its process ended with status {self._process.returncode}")
        if isinstance(answer := json.loads(line), dict):
            raise (SolverError if answer["is_solver's"] else InputError)(answer["error"])
        return answer


def serve(wiring: list[Any]) -> None:
    """Until the trainer's end of the pipe closes. Signals are left to the trainer, which first saves a checkpoint."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    answers, instance = os.fdopen(os.dup(1), "w", buffering=1), None
    os.dup2(2, 1)  # the FMU may print
    for method, *arguments in map(json.loads, sys.stdin):
        try:
            instance = instance or Instance(Wiring(*wiring))
            answer = getattr(instance, method)(*arguments)
        except (SolverError, InputError) as error:
            answer = {"error": str(error), "is_solver's": isinstance(error, SolverError)}
        print(json.dumps(answer), file=answers)
    if instance:
        instance.close()
