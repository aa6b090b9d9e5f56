"""`tfrl/SumoNetwork-v0`: every light of a SUMO project as a team, each observed by its movements."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from tfrl.config.conversion import convert_each
from tfrl.envs.host import HostEnv, Outcome
from tfrl.envs.scoring import Played
from tfrl.simulators.traffic.sumo.observation import light_spec, observe
from tfrl.simulators.traffic.sumo.project import Files, GeneratedProject, Project
from tfrl.simulators.traffic.sumo.streets import BASELINES, OWN_PLAN, Streets
from tfrl.simulators.traffic.sumo.timing import Timing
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


class SumoNetwork(HostEnv):
    baselines = BASELINES
    cost_metric = "time_loss"

    def __init__(self, **arguments: Any) -> None:
        files, timing, team = convert_each(arguments, (Files, Timing, Team), "tfrl/SumoNetwork-v0 argument")
        listed = team.signal if isinstance(team.signal, list) else [team.signal]
        names = [str(name) for name in listed if name is not None]
        project = Project(files, names) if files.are_given else GeneratedProject(team.junctions, files.seconds)
        self._streets = streets = Streets(project, timing)
        # Generated junctions differ in each episode, and stay within the default size.
        least = team if files.are_given else Team()
        movements = max(team.max_movements, least.max_movements, *(len(light.movements) for light in streets.lights))
        phases = max(team.max_phases, least.max_phases, *(len(light.greens) for light in streets.lights))
        self.spec = teams.team_spec({light.name: light_spec(movements, phases) for light in streets.lights})
        self.step_limit, self._has_own_lights = streets.decisions, files.are_given

    def reset(self, seed: int | None) -> Arrays:
        self._streets.reset(seed)
        return self._inputs()

    def step(self, action: Arrays) -> Outcome:
        return self._outcome(self._streets.step(action["action"].tolist()))

    def baseline_step(self, name: str) -> Outcome:
        return self._outcome(self._streets.step_baseline(name))

    def baseline_action(self, name: str) -> Arrays | None:
        return None if name == OWN_PLAN else {"action": np.array(self._streets.advise(name))}

    @staticmethod
    def write_report(run: Path, policy: str, played: Mapping[str, Played]) -> None:
        if not played[policy].records:  # generated junctions differ in each episode, so no light has figures
            return
        from tfrl.simulators.traffic.sumo.report import write_report  # Matplotlib is slow to load

        write_report(run, policy, {name: one.records for name, one in played.items()})

    def close(self) -> None:
        self._streets.sumo.close()

    def _outcome(self, lost_seconds: np.ndarray) -> Outcome:
        outcome = Outcome(self._inputs(), -DELAY_COST * lost_seconds, np.zeros(len(lost_seconds), bool), False, {})
        if not self._streets.is_over:
            return outcome
        metrics = self._streets.finish()
        record = self._streets.record(metrics) if self._has_own_lights else ()
        return outcome._replace(last=True, metrics=metrics, record=record)

    def _inputs(self) -> Arrays:
        inputs = zeros(self.spec.training_inputs)
        for at, (signal, seen) in enumerate(zip(self._streets.signals, self._streets.readings, strict=True)):
            for name, values in observe(signal, seen).items():
                inputs[f"observation_{name}"][at][teams.corner(values.shape)] = values
            inputs[MASK][at, : len(signal.light.greens)] = signal.legal
        inputs[ALIVE][:] = 1
        return inputs
