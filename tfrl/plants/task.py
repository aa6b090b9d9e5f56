"""The set-point task of a plant file: its spaces, its episodes and its reward, whatever the model is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from tfrl.envs.advice import Advice
from tfrl.plants.file import PlantFile, Range, set_point_name
from tfrl.support.importing import import_attribute
from tfrl.support.user_code import calls_user_code

SETTLING = 4  # in rise times
_SET_POINTS = 3  # in an episode
_SHORTEST_HOLD, _LONGEST_HOLD, _LONGEST_WINDOW = 40, 400, 150  # steps
_NARROWEST = 0.02  # of an output's range: the scale of its error, where its set point hardly moves


def error_scale(file: PlantFile, name: str) -> float:
    """An error of this size costs 1 a step."""
    return max(_width(file.set_points[name]), _NARROWEST * _width(file.outputs[name]))


class SetPointTask:
    """Written as a `tfrl.Plant` is, for one episode. Its numbers are Python's in an FMU, and tensors in a fitted model.

    The set points change twice in an episode, and the disturbances once.
    """

    # These come from the class that runs the task.
    uniform: Any
    normal: Any
    observation_space: Any
    action_space: Any
    step_limit: Any

    def __init__(
        self, file: PlantFile, settling_steps: int, noise: Mapping[str, float], units: Mapping[str, str]
    ) -> None:
        """`noise` and `units` are the model's own, where the file gives none."""
        self.file, self.step_seconds = file, file.step_seconds
        self.observation_names = [*file.outputs, *map(set_point_name, file.set_points)]
        self.action_names = list(file.inputs)
        # A set point that training never had is then no valid input.
        self.observation_space = _box([*file.outputs.values(), *file.set_points.values()])
        self.action_space = _box(list(file.inputs.values()))
        self.safe_action = [file.safe_action.get(name, 0.0) for name in file.inputs]
        known = {**units, **file.units}
        known |= {set_point_name(name): known[name] for name in file.set_points if name in known}
        self.units = {name: known[name] for name in self.observation_names + self.action_names if name in known}

        usual_hold = min(max(settling_steps, _SHORTEST_HOLD), _LONGEST_HOLD)
        self.step_limit = file.episode_steps or _SET_POINTS * usual_hold
        self._hold = -(-self.step_limit // _SET_POINTS)
        self.window = min(usual_hold + 10, _LONGEST_WINDOW)  # the steps for which an action matters
        self._noise = [file.noise.get(name, noise.get(name, 0.0)) for name in file.outputs]
        self._loops = [(list(file.outputs).index(name), 1 / error_scale(file, name)) for name in file.set_points]
        self._move_costs = [file.move_cost / _width(ends) for ends in file.inputs.values()]
        self._reward: Any = file.reward and import_attribute(file.reward, "reward function")

    def start_model(self) -> tuple[list[Any], list[Any]]:
        """Returns the outputs, and the inputs and disturbances as they stand."""
        raise NotImplementedError

    def step_model(self, driving: list[Any], is_disturbed: Any) -> list[Any]:
        """From the inputs and the disturbances to the next outputs."""
        raise NotImplementedError

    def when(self, condition: Any, then: Callable[[], list[Any]], otherwise: list[Any]) -> list[Any]:
        raise NotImplementedError

    def advice_with(self, algo: str, settings: Mapping[str, Any]) -> Advice:
        file = self.file
        implied: dict[str, Any] = {"track": [[name, set_point_name(name)] for name in file.set_points]}
        implied |= {"limits": dict(file.limits)} if file.limits else {}
        implied |= {"limit_rate": file.limit_rate} if file.limit_rate else {}
        return Advice(algo, "control", implied, settings)

    def start(self) -> list[Any]:
        self.outputs, driving = self.start_model()
        self.commands, self.disturbances = driving[: len(self.file.inputs)], driving[len(self.file.inputs) :]
        self.targets, self.steps = self._drawn(self.file.set_points), 0
        self.onset = self.uniform(0.1 * self.step_limit, 0.85 * self.step_limit) // 1
        return self._readings()

    def simulate(self, action: list[Any]) -> tuple[Any, ...]:
        steps, before = self.steps, (self.outputs, self.commands)
        self.disturbances = self.when(steps == self.onset, self._new_disturbances, self.disturbances)
        self.outputs = outputs = self.step_model(action + self.disturbances, steps >= self.onset)
        if self._reward:
            reward = self._own_reward(self._named(outputs, action), self._named(*before))
        else:
            reward = 0.0
            for (place, weight), target in zip(self._loops, self.targets, strict=True):
                reward -= weight * abs(outputs[place] - target)
            for cost, new, old in zip(self._move_costs, action, self.commands, strict=True):
                reward -= cost * abs(new - old)
        self.steps, self.commands = steps + 1, action
        self.targets = self.when(self.steps % self._hold == 0, self._new_targets, self.targets)
        return self._readings(), reward

    @calls_user_code
    def _own_reward(self, now: dict[str, Any], before: dict[str, Any]) -> Any:
        return self._reward(now, before)

    def _readings(self) -> list[Any]:
        pairs = zip(self.outputs, self._noise, strict=True)
        return [self.normal(output, std) if std else output for output, std in pairs] + self.targets

    def _named(self, outputs: list[Any], commands: list[Any]) -> dict[str, Any]:
        return dict(zip(self.observation_names + self.action_names, outputs + self.targets + commands, strict=True))

    def _new_targets(self) -> list[Any]:
        return self._drawn(self.file.set_points)

    def _new_disturbances(self) -> list[Any]:
        return self._drawn(self.file.disturbances)

    def _drawn(self, ranges: Mapping[str, Range]) -> list[Any]:
        return [self.uniform(low, high) for low, high in ranges.values()]


def _box(ranges: Sequence[Range]) -> Box:
    return Box(*np.array(ranges, np.float32).T)


def _width(ends: Range) -> float:
    return ends[1] - ends[0]
