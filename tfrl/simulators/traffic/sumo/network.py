"""`tfrl/SumoNetwork-v0`: every light of a SUMO project as a team, each observed by its movements."""

from typing import Annotated, Any

import msgspec
import numpy as np

from tfrl.config.conversion import convert_each
from tfrl.simulators.traffic.sumo.observation import light_spec, observe
from tfrl.simulators.traffic.sumo.project import Files, GeneratedProject, Project
from tfrl.simulators.traffic.sumo.streets import Faults, Streets
from tfrl.simulators.traffic.sumo.timing import Timing
from tfrl.simulators.traffic.sumo.view import StreetView
from tfrl.specs import teams
from tfrl.specs.env import ALIVE, MASK, zeros
from tfrl.specs.spaces import Arrays

DELAY_COST = 0.02  # the reward, for each second that a vehicle loses


class Team(msgspec.Struct, frozen=True, kw_only=True):
    """Where a light has more movements or phases, all take its size."""

    signal: str | int | list[str | int] | None = None
    junctions: Annotated[int, msgspec.Meta(ge=1, le=99)] = 6  # to generate, where no file is given
    max_movements: Annotated[int, msgspec.Meta(ge=1, le=256)] = 12
    max_phases: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4


class SumoNetwork(StreetView):
    def __init__(self, **arguments: Any) -> None:
        kinds = Files, Timing, Faults, Team
        files, timing, faults, team = convert_each(arguments, kinds, "tfrl/SumoNetwork-v0 argument")
        listed = team.signal if isinstance(team.signal, list) else [team.signal]
        names = [str(name) for name in listed if name is not None]
        project = Project(files, names) if files.are_given else GeneratedProject(team.junctions, files)
        super().__init__(streets := Streets(project, timing, faults))
        # Generated junctions differ in each episode, and stay within the default size.
        least = team if files.are_given else Team()
        movements = max(team.max_movements, least.max_movements, *(len(light.movements) for light in streets.lights))
        phases = max(team.max_phases, least.max_phases, *(len(light.greens) for light in streets.lights))
        member = light_spec(movements, phases, timing.keep_order)
        self.spec = teams.team_spec({light.name: member for light in streets.lights})

    def _after(self, lost_seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -DELAY_COST * lost_seconds, np.zeros(len(lost_seconds), bool)

    def _inputs(self) -> Arrays:
        inputs, streets = zeros(self.spec.training_inputs), self._streets
        for at, (light, signal, seen) in enumerate(zip(streets.lights, streets.signals, streets.readings, strict=True)):
            shown = observe(light, signal, seen)
            shown |= {name: streets.as_detected(at, shown[name]) for name in ("near", "queued")}
            for name, values in shown.items():
                inputs[f"observation_{name}"][at][teams.corner(values.shape)] = values
            inputs[MASK][at, : len(light.greens)] = signal.legal
        inputs[ALIVE][:] = 1
        return inputs
