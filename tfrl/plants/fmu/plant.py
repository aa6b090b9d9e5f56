"""The set-point task on an FMU, in Python's own numbers, which are quicker than NumPy's for so few."""

import copy
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.envs.host import HostEnv, Outcome
from tfrl.plants.file import PlantFile
from tfrl.plants.fmu.instance import SolverError
from tfrl.plants.fmu.simulator import Copy, Simulator
from tfrl.plants.fmu.trials import Trials
from tfrl.plants.task import SETTLING, SetPointTask, error_scale
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.text import say
from tfrl.support.user_code import calls_user_code

SOLVER_FAILED = "solver_failed"  # an episode's metric: 1 or 0
_MOST_FAILED = 0.05  # of the episodes, for an export
_NOISE = 0.005  # of the scale of a loop's error. Without any, a policy would learn gains that no sensor bears
_FEW_PROCESSES = {"num_envs": 8, "rollout_steps": 256}  # the preset's batch, from fewer copies


def fmu_factory(file: PlantFile, path: Path) -> Callable[..., "FmuPlant"]:
    """Its arguments are parameters of the FMU."""
    try:
        pattern = FmuPlant(file, Simulator(file))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return lambda **parameters: pattern.opened(parameters)


class FmuPlant(SetPointTask, HostEnv):
    """Every episode starts from the FMU's own start values."""

    # Only a plant that was `opened` has these.
    _copy: Copy
    _parameters: dict[str, float]
    _random: random.Random

    def __init__(self, file: PlantFile, simulator: Simulator) -> None:
        trials, self._simulator = Trials(simulator, file), simulator
        self._substeps = file.substeps or trials.substeps()
        noise = {name: _NOISE * error_scale(file, name) for name in file.set_points}
        super().__init__(file, SETTLING * trials.rise_steps(self._substeps), noise, simulator.units)
        self.spec, self._names = agent_spec(self.observation_space, self.action_space, False), list(file.outputs)
        learning: dict[str, Any] = {
            "gamma": round(1 - 2 / self.window, 4),
            "gae_lambda": round(1 - 12.5 / self.window, 4),
        }
        learning |= _FEW_PROCESSES if simulator.needs_processes else {}
        varied = {name: [low, high] for name, (low, high) in file.parameters.items() if low < high}
        self.advice = self.advice_with("ppo", learning | ({"vary": {"args": varied}} if varied else {}))

    def opened(self, parameters: dict[str, Any]) -> "FmuPlant":
        """One like this, with a running copy of the FMU."""
        plant = copy.copy(self)
        plant._parameters, plant._random = self._simulator.parameters_with(parameters), random.Random()
        plant.uniform, plant.normal = plant._random.uniform, plant._random.gauss
        plant._copy = self._simulator.borrow()
        return plant

    @calls_user_code
    def reset(self, seed: int | None) -> Arrays:
        if seed is not None:
            self._random.seed(seed)
        self._shown, self._last_reward = {"observation": np.array(self.start(), np.float32)}, 0.0
        return self._shown

    @calls_user_code
    def step(self, action: Arrays) -> Outcome:
        try:
            readings, reward = self.simulate(action["action"].tolist())
        except SolverError as error:
            return self._after_failure(error)
        self._shown, self._last_reward = {"observation": np.array(readings, np.float32)}, reward
        is_last = self.steps == self.step_limit
        info = dict(zip(self._names, self.outputs, strict=False))  # so that a limit bounds the output, not its reading
        return Outcome(self._shown, reward, False, is_last, {SOLVER_FAILED: 0.0} if is_last else {}, (), info)

    def close(self) -> None:
        if lent := vars(self).pop("_copy", None):
            self._simulator.give_back(lent)

    @staticmethod
    def objection_to(metrics: Mapping[str, float]) -> str | None:
        if (share := metrics[SOLVER_FAILED]) <= _MOST_FAILED:
            return None
        return (
            f"The FMU's solver failed in {share:.0%} of the policy's episodes. Train for longer, or give limits that "
            "keep the plant from where it fails."
        )

    def when(self, condition: Any, then: Callable[[], list[Any]], otherwise: list[Any]) -> list[Any]:
        return then() if condition else otherwise

    def start_model(self) -> tuple[list[Any], list[Any]]:
        driving = self._simulator.first_driving
        try:
            return self._copy.start(self._parameters, driving), driving
        except SolverError as error:
            raise InputError(
                f"The FMU cannot be initialised with the parameters {self._parameters}: {error}. Narrow their ranges."
            ) from error

    def step_model(self, driving: list[Any], is_disturbed: Any) -> list[Any]:
        return self._copy.step(driving, self.step_seconds, self._substeps)

    def _after_failure(self, error: SolverError) -> Outcome:
        """Failing must be no way out. So each step that is left costs at least as much as a large error."""
        if not self._simulator.has_failed:
            self._simulator.has_failed = True
            say(f"note: The FMU's solver failed: {error}. That ends an episode, and {SOLVER_FAILED} counts those.")
        reward = min(self._last_reward, -1.0) * max(self.step_limit - self.steps, self.window)
        info = dict(zip(self._names, self.outputs, strict=True))
        return Outcome(self._shown, reward, True, True, {SOLVER_FAILED: 1.0}, (), info)
