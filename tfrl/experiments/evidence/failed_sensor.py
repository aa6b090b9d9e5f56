"""Whether the limits hold while a policy gives its fallback, and after. A safe action is a claim until it is tried."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from tfrl.envs.conditions.source import Conditioned
from tfrl.envs.host import HostEnv, Outcome
from tfrl.experiments.evidence.trials import Player
from tfrl.specs.spaces import Arrays
from tfrl.support.text import say
from tfrl.training.evaluation import Evaluation


def sensor_trials(policy: Player, nominal: Evaluation, source: Conditioned) -> dict[str, dict[str, Any]]:
    """The counts of violations on the model, with no usable reading in an episode's second half, or second quarter."""
    sensors = [name for name, (_, leaf) in source.spec.observation_leaves.items() if leaf.dtype.kind == "f"]
    if not ((limits := source.limits) and sensors):
        return {}
    say("Stress: a failed sensor, on purpose")

    def violations(start: int, stop: float) -> dict[str, Any]:
        found = policy.play(lambda: _Failing(source.nominal.make(), sensors[0], start, stop), len(nominal.returns))
        return limits.summary(found.episode_metrics)

    middle = int(np.median(nominal.lengths)) // 2
    return {"failed_sensor": violations(middle, np.inf), "recovered_sensor": violations(middle // 2, middle)}


class _Failing(HostEnv):
    def __init__(self, env: HostEnv, sensor: str, start: int, stop: float) -> None:
        self._env, self.spec, self.step_limit = env, env.spec, env.step_limit
        self._sensor, self._start, self._stop = sensor, start, stop

    def reset(self, seed: int | None) -> Arrays:
        self._steps = 0
        return self._env.reset(seed)

    def step(self, action: Arrays) -> Outcome:
        return self._sensed(self._env.step(action))

    @classmethod
    def step_each(cls, envs: Sequence[Self], actions: Sequence[Arrays]) -> Iterable[Outcome]:
        inner = [env._env for env in envs]
        return map(cls._sensed, envs, inner[0].step_each(inner, actions))

    def close(self) -> None:
        self._env.close()

    def _sensed(self, outcome: Outcome) -> Outcome:
        self._steps += 1
        if not self._start <= self._steps < self._stop:
            return outcome
        return outcome._replace(inputs=outcome.inputs | {self._sensor: np.nan * outcome.inputs[self._sensor]})
