"""A SUMO process behind TraCI. Unlike libsumo, this allows several simulations at once."""

import os
import subprocess
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tfrl.support.errors import InputError, import_extra

# No vehicle is moved out of a jam or left out of the record. Read in steps, unsorted routes would be skipped.
_OPTIONS = {"time-to-teleport": -1, "route-steps": 0, "collision.action": "warn", "xml-validation": "never"}
_OPTIONS |= {"tripinfo-output.write-unfinished": "true", "tripinfo-output.write-undeparted": "true"}
_OPTIONS |= {"no-step-log": "true", "no-warnings": "true", "duration-log.disable": "true"}
_WATCHED_METRES = 400
_SECONDS_TO_START = 120


class Simulation:
    def __init__(self, options: Mapping[str, object], folder: Path, junction: str) -> None:
        self._traci, sumo, sumolib = (
            import_extra(name, "tfrl/Sumo-v0", "sumo") for name in ("traci", "sumo", "sumolib")
        )
        self.trips, self._log, self._junction = folder / "trips.xml", folder / "log.txt", junction
        self._errors = (OSError, self._traci.FatalTraCIError, self._traci.TraCIException)
        port = sumolib.miscutils.getFreeSocketPort()
        options = {**options, **_OPTIONS, "tripinfo-output": self.trips, "remote-port": port}
        command = [f"{sumo.SUMO_HOME}/bin/sumo", *(f"--{name}={value}" for name, value in options.items())]
        with self._log.open("w") as log:
            # In a session of its own, so that Ctrl-C reaches only the trainer, which first saves a checkpoint.
            environment = os.environ | {"SUMO_HOME": sumo.SUMO_HOME}
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=environment, start_new_session=True)
        self._stop = weakref.finalize(self, _stop, self._process)
        self._lights: str | None = None
        codes = self._traci.constants
        with self._failures():
            self._connect(port)
            watched = [codes.VAR_SPEED, codes.VAR_NEXT_TLS]
            self._link.junction.subscribeContext(junction, codes.CMD_GET_VEHICLE_VARIABLE, _WATCHED_METRES, watched)

    def run_until(self, second: int, signal: str, lights: str | None) -> None:
        """Without `lights`, the signal keeps to its own program."""
        with self._failures():
            if lights != self._lights:
                self._link.trafficlight.setRedYellowGreenState(signal, lights)
                self._lights = lights
            self._link.simulationStep(float(second))

    def approaching(self, signal: str) -> Iterator[tuple[int, float, float]]:
        """For each vehicle that is to pass the signal: its link, its distance and its speed."""
        codes = self._traci.constants
        for vehicle in self._link.junction.getContextSubscriptionResults(self._junction).values():
            for _, link, distance, _ in [ahead for ahead in vehicle[codes.VAR_NEXT_TLS] if ahead[0] == signal][:1]:
                yield link, distance, vehicle[codes.VAR_SPEED]

    def vehicles_on(self, lane: str) -> int:
        with self._failures():
            return self._link.lane.getLastStepVehicleNumber(lane)

    def close(self) -> None:
        """SUMO writes its unfinished trips as it ends."""
        with suppress(*self._errors):
            self._link.close()
        self._stop()

    def _connect(self, port: int) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while True:
            try:
                self._link = self._traci.connection.Connection("127.0.0.1", port, self._process, None, True)
                return
            except ConnectionRefusedError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._stop()
            said = " ".join(self._log.read_text(errors="replace").split())[-500:] or error
            hint = " Check that the routes belong to the net." * ("edge" in str(said).lower())
            raise InputError(f"SUMO stopped: {said}{hint}") from error


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
