"""From an environment's arguments to what SUMO loads. SUMO reads the files, and says what is in them."""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from tfrl.simulators.traffic.counts import CountChoice, read_turning_counts
from tfrl.simulators.traffic.interface import Seconds
from tfrl.simulators.traffic.periods import HOUR
from tfrl.simulators.traffic.sumo import counted, generated
from tfrl.simulators.traffic.sumo.process import SumoProcess
from tfrl.simulators.traffic.sumo.session import Program, Totals
from tfrl.support.errors import InputError, unknown
from tfrl.support.files import check_is_file
from tfrl.support.text import say_once

_LATEST_DEPARTURE = 31 * 86_400
_GENERATED_SECONDS = 1200
_UNCONTROLLABLE = {
    "mesosim": "runs SUMO's mesoscopic model (mesosim), whose vehicles have no places for a detector to see",
    "tls.all-off": "switches its lights off (tls.all-off)",
}


class Files(CountChoice, frozen=True, kw_only=True):
    sumocfg: str | None = None
    net: str | None = None
    routes: str | list[str] | None = None
    flow: str | None = None  # turning counts
    begin: Annotated[int, msgspec.Meta(ge=0)] | None = None
    seconds: Seconds | None = None
    traffic_scale: Annotated[float, msgspec.Meta(gt=0, le=10)] = 1.0

    @property
    def are_given(self) -> bool:
        return bool(self.sumocfg or self.net or self.routes or self.flow)


class Project:
    """A user's files. `programs` are those of the lights that `names` lists, or else of all."""

    begin: int
    seconds: int
    programs: list[Program]
    changes_lights = False  # from one episode to the next

    def __init__(self, files: Files, names: Sequence[str] | None) -> None:
        self.sumo, self._files = SumoProcess(), files
        counts = None if files.flow is None else read_turning_counts(Path(files.flow), files.seconds, files)
        self._options = self._file_options(files)
        if not self._options.keys() & {"configuration-file", "net-file"}:
            if not counts:
                raise InputError("Routes need their network. Give net=FILE.net.xml too, or the project's sumocfg.")
            self._options["net-file"] = counted.write_junction(counts, self.sumo.folder)
        self.name = Path(files.sumocfg or files.net or files.flow or "")
        begin, end = self.sumo.load(self._options | ({} if files.begin is None else {"begin": files.begin}))
        self._read_own_options()
        self.programs = _chosen(self.sumo.call(list[Program], "programs"), names, self.name)
        self._demand = counts and counted.Demand(counts, self.programs, self.sumo)
        if counts:
            begin, end = files.begin or 0, counts.seconds
        elif end < 0:
            first = self.sumo.call(float | None, "first_minute", _LATEST_DEPARTURE)
            if first is None:
                raise InputError(
                    f"No vehicle of {files.routes or self.name} departs after {begin:g} s. Give its routes, or counts "
                    "as flow, and check begin."
                )
            begin = first if files.begin is None else begin
        self._should_play_all = not counts and (end < 0 or bool(files.seconds))
        self.begin = math.floor(begin)
        self.seconds = files.seconds or (math.ceil(end) - self.begin if end >= 0 else HOUR)
        if self.seconds <= 0:
            raise InputError(f"{self.name} ends at {end:g} s, and begin is {self.begin}. Lower begin.")

    @property
    def traffic_scale(self) -> float:
        return self._files.traffic_scale

    def load(self, seed: int) -> None:
        options = self._options | {"begin": self.begin, "seed": seed}
        if self._demand:
            options["route-files"] = self._demand.write(np.random.default_rng(seed), self.sumo.folder)
        self.sumo.load(options)

    def finish(self) -> Totals:
        totals = self.sumo.call(Totals, "totals")
        self.sumo.call(None, "finish")
        if totals.still_to_come > 0 and self._should_play_all:
            say_once(
                f"warning: vehicles or flows of {self._files.routes or self.name} lie outside the episode, from "
                f"{self.begin:,} to {self.begin + self.seconds:,} s. Change begin or seconds to keep them."
            )
        return totals

    def _read_own_options(self) -> None:
        names = [*_UNCONTROLLABLE, "scale", "device.tripinfo.probability", "device.tripinfo.explicit"]
        *switches, scale, share, chosen = self.sumo.call(list[str], "options", names)
        for (option, problem), switch in zip(_UNCONTROLLABLE.items(), switches, strict=True):
            if switch == "true":
                raise InputError(f"{self.name} {problem}. Remove {option} from it.")
        if chosen or 0 <= float(share) < 1:  # only then, since this makes SUMO forget the trips of a saved state
            self._options["device.tripinfo.probability"] = 1
        if self._files.traffic_scale != 1:
            self._options["scale"] = float(scale) * self._files.traffic_scale

    def _file_options(self, files: Files) -> dict[str, object]:
        if files.flow and files.routes:
            raise InputError("Both routes and counts describe the traffic. Leave out routes or flow.")
        named: dict[str, str | list[str] | None] = {
            "configuration-file": files.sumocfg,
            "net-file": files.net,
            "route-files": files.routes,
        }
        if files.net and files.net.lower().endswith(".sumocfg") and not files.sumocfg:
            named |= {"configuration-file": files.net, "net-file": None}
        options: dict[str, object] = {}
        for option, given in named.items():
            paths = [Path(name) for name in (given if isinstance(given, list) else [given]) if name]
            for place, path in enumerate(paths):
                check_is_file(path)
                if "," in str(path) and option != "configuration-file":  # SUMO would take it for a list
                    paths[place] = Path(shutil.copy(path, self.sumo.folder / f"{place}{path.name.replace(',', '_')}"))
            options |= {option: ",".join(map(str, paths))} if paths else {}
        return options


class GeneratedProject(Project):
    """Other made-up junctions in each episode, to meta-train on."""

    changes_lights, _should_play_all = True, False

    def __init__(self, junctions: int, files: Files) -> None:
        self.sumo, self._junctions, self._files = SumoProcess(), junctions, files
        self.name, self.begin, self.seconds = Path("the generated junctions"), 0, files.seconds or _GENERATED_SECONDS
        self.load(0)

    def load(self, seed: int) -> None:
        net, routes = generated.write(np.random.default_rng(seed), self._junctions, self.seconds, self.sumo.folder)
        self.sumo.load({"net-file": net, "route-files": routes, "seed": seed, "scale": self._files.traffic_scale})
        self.programs = self.sumo.call(list[Program], "programs")


def _chosen(programs: list[Program], names: Sequence[str] | None, origin: Path) -> list[Program]:
    if not programs:
        raise InputError(f"{origin} has 0 traffic lights. Add one in netedit.")
    by_name = {program.name: program for program in programs}

    def find(name: str) -> Program:
        # YAML reads an id such as 007 or 1_2 as a number.
        alike = [name] if name in by_name else [one for one in by_name if one.replace("_", "").lstrip("0") == name]
        if len(alike) != 1:
            raise unknown("signal", name, by_name)
        return by_name[alike[0]]

    return [find(name) for name in dict.fromkeys(names)] if names else programs
