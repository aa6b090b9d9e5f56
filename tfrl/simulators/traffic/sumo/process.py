"""Calls a `Session` in a process of its own, and turns SUMO's complaints into tfrl's errors."""

import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from tfrl.simulators.traffic.sumo import session
from tfrl.support.errors import InputError, import_extra

# These only say what is recorded, and how. But read in steps, unsorted routes would be skipped.
_OPTIONS: dict[str, object] = {"route-steps": 0, "xml-validation": "never", "human-readable-time": "false"}
_OPTIONS |= {"tripinfo-output.write-unfinished": "true", "tripinfo-output.write-undeparted": "true"}
_OPTIONS |= {"output.format": "xml", "output-suffix": ""}
_OPTIONS |= {"no-step-log": "true", "no-warnings": "true", "duration-log.disable": "true", "verbose": "false"}
_OPTIONS |= {"random": "false"}
_DEEPEST_FOLDER = 24


def sumo_program(name: str) -> tuple[str, dict[str, str]]:
    """The path of one of SUMO's programs, and the environment variables to run it with."""
    home = import_extra("sumo", "A simulation in SUMO", "sumo").SUMO_HOME
    return str(Path(home, "bin", name)), os.environ | {"SUMO_HOME": home}


class SumoProcess:
    """Plays one simulation after another. All that they write goes into `folder`, which goes when this closes."""

    def __init__(self) -> None:
        self._program, variables = sumo_program("sumo")
        scratch = tempfile.TemporaryDirectory(prefix="tfrl-sumo-")
        self.folder = Path(scratch.name).resolve()
        self.trips, self._log = self.folder / "tfrl-trips.xml", self.folder / "tfrl-log.txt"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", session.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
                start_new_session=True,  # so that Ctrl-C reaches only the trainer, which first saves a checkpoint
            )
        self.close = weakref.finalize(self, _stop, self._process, scratch)

    def load(self, options: Mapping[str, object]) -> tuple[float, float]:
        # SUMO puts this before the name of every output, and so the project's own results are not overwritten.
        prefix = "../" * _DEEPEST_FOLDER + f"{self.folder.relative_to(self.folder.anchor).as_posix()}/"
        options = {**options, **_OPTIONS, "tripinfo-output": self.trips, "output-prefix": prefix}
        command = [self._program, *(word for name, value in options.items() for word in (f"--{name}", str(value)))]
        return self.call(tuple[float, float], "load", command)

    def call(self, returns: Any, method: str, *arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # which the missing answer shows too
            self._process.stdin.write(msgspec.json.encode([method, *arguments]) + b"\n")
            self._process.stdin.flush()
        if answer := self._process.stdout.readline():
            return _decoder(returns).decode(answer)
        self._process.wait()
        said = " ".join(self._log.read_text(errors="replace").replace("Process Error", "").split())[-500:]
        hint = " Check that the routes belong to the net." if "edge" in said.lower() else ""
        raise InputError(f"SUMO stopped: {said or f'it ended with status {self._process.returncode}.'}{hint}")


_decoder = cache(msgspec.json.Decoder)


def _stop(process: subprocess.Popen[bytes], scratch: tempfile.TemporaryDirectory[str]) -> None:
    with suppress(subprocess.TimeoutExpired, OSError):
        process.communicate(timeout=2)
    process.kill()
    process.wait()
    scratch.cleanup()
