"""Whether the limits hold while a policy gives its fallback. A safe action is only a claim until it is tried."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from tfrl.envs.conditions.source import Conditioned
from tfrl.envs.host import HostEnv, Outcome
from tfrl.experiments.evidence.trials import Player
from tfrl.specs.spaces import Arrays
from tfrl.support.text import say
from tfrl.training.evaluation import Evaluation


def failed_sensor_trial(policy: Player, nominal: Evaluation, source: Conditioned) -> dict[str, Any] | None:
    """The count of violations on the model, with no usable reading from the middle of an episode on."""
    sensors = [name for name, (_, leaf) in source.spec.observation_leaves.items() if leaf.dtype.kind == "f"]
    if not (source.limits and sensors):
        return None
    say("Stress: a failed sensor")
    working_steps = int(np.median(nominal.lengths)) // 2
    found = policy.play(lambda: _Failing(source.nominal.make(), sensors[0], working_steps), len(nominal.returns))
    return source.limits.summary(found.episode_metrics)


class _Failing(HostEnv):
    def __init__(self, env: HostEnv, sensor: str, working_steps: int) -> None:
        self._env, self.spec, self.step_limit = env, env.spec, env.step_limit
        self._sensor, self._working_steps = sensor, working_steps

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
        if self._steps < self._working_steps:
            return outcome
        return outcome._replace(inputs=outcome.inputs | {self._sensor: np.nan * outcome.inputs[self._sensor]})
