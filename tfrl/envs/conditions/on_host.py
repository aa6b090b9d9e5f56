"""A Python environment under `vary` and `limits`."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfrl.envs.conditions.limits import PASSED, Limits
from tfrl.envs.conditions.mismatch import Mismatch
from tfrl.envs.host import HostEnv, Outcome
from tfrl.specs.env import WATCHED
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, TrainingError

STREAM = 34  # keeps the draws apart from those of the environment, which gets the same seed


class _Wrapper(HostEnv):
    def __init__(self, env: HostEnv) -> None:
        self._env, self.spec, self.step_limit, self.wrappers = env, env.spec, env.step_limit, env.wrappers
        self.frames_per_second = env.frames_per_second

    def baseline_action(self, name: str) -> Arrays | None:
        return self._env.baseline_action(name)

    def render(self) -> np.ndarray:
        return self._env.render()

    def close(self) -> None:
        self._env.close()


class Watched(_Wrapper):
    """Shows each limited quantity as `WATCHED`, and adds their peaks to an episode's metrics.

    The state that an episode starts in is no controller's doing, and does not count.
    """

    def __init__(self, env: HostEnv, limits: Limits) -> None:
        super().__init__(env)
        self._limits, self.spec = limits, replace(env.spec, watched_size=len(limits.each))
        self._readings = list(env.spec.observation_leaves) if any(one.place is not None for one in limits.each) else []

    def reset(self, seed: int | None) -> Arrays:
        self._peaks = [-np.inf] * len(self._limits.each)  # of each value times its sign
        return self._env.reset(seed) | {WATCHED: self._limits.bounds}

    def step(self, action: Arrays) -> Outcome:
        return self._watch(self._env.step(action))

    def baseline_step(self, name: str) -> Outcome:
        return self._watch(self._env.baseline_step(name))

    def _watch(self, outcome: Outcome) -> Outcome:
        each = self._limits.each
        flat = np.concatenate([np.ravel(outcome.inputs[name]) for name in self._readings]) if self._readings else ()
        values = [_number(outcome.info, one.name) if one.place is None else float(flat[one.place]) for one in each]
        self._peaks = [max(peak, one.sign * value) for peak, one, value in zip(self._peaks, each, values, strict=True)]
        metrics = outcome.metrics
        if outcome.last:
            peaks = np.array(self._peaks, np.float32) * self._limits.signs
            metrics = {**metrics, PASSED: float((self._limits.excess(peaks) > 0).any())}
            metrics |= {one.metric: peak for one, peak in zip(each, peaks.tolist(), strict=True)}
        inputs = outcome.inputs | {WATCHED: np.array(values, np.float32)}
        return Outcome(inputs, *outcome[1:4], metrics, outcome.record, outcome.info)


class Varied(_Wrapper):
    """`make` builds the environment with some of its arguments changed."""

    def __init__(self, make: Callable[[Mapping[str, Any]], HostEnv], mismatch: Mismatch) -> None:
        super().__init__(make({}))
        self._make, self._mismatch, self._rng = make, mismatch, np.random.default_rng()

    def reset(self, seed: int | None) -> Arrays:
        mismatch = self._mismatch
        if seed is not None:
            self._rng = np.random.default_rng([seed, STREAM])
        self._drawn = mismatch.draw_from(self._rng)
        self._pipe: deque[Arrays] = deque()  # the commands that are still on their way
        self._steps_to_onset = self._drawn.get("onset", 0)
        if arguments := mismatch.arguments_of(self._drawn):
            self._env.close()  # first, since a simulator may have only one licence
            self._env = self._make(
                {name: int(one) if mismatch.is_whole(name) else one for name, one in arguments.items()}
            )
            seed = int(self._rng.integers(2**31)) if seed is None else seed
        return self._sensed(self._env.reset(seed))

    def step(self, action: Arrays) -> Outcome:
        mismatch, drawn, has_set_in = self._mismatch, self._drawn, self._steps_to_onset <= 0
        self._steps_to_onset -= 1
        applied = {
            name: mismatch.actuated(name, np.array(action[name]), drawn, has_set_in, clip)
            for name in self.spec.action_leaves
        }
        self._pipe.extend([applied] * (1 if self._pipe else 1 + int(drawn.get("delay", 0))))
        outcome = self._env.step(self._pipe.popleft())
        return outcome._replace(inputs=self._sensed(outcome.inputs)) if mismatch.changes_readings else outcome

    def baseline_step(self, name: str) -> Outcome:
        if (action := self.baseline_action(name)) is None:
            raise InputError(
                f"The baseline {name} takes no action that could be varied. Leave it out, or vary and --stress."
            )
        return self.step(action)

    def _sensed(self, inputs: Arrays) -> Arrays:
        normal = {name: self._rng.standard_normal(shape, np.float32) for name, shape in self._mismatch.noisy.items()}
        return {
            name: self._mismatch.sensed(name, values, self._drawn, normal.get(name)) for name, values in inputs.items()
        }


def clip(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """A third of the time of `np.clip`, on a few elements."""
    return np.minimum(np.maximum(values, low), high)


def _number(info: Mapping[str, Any], name: str) -> float:
    try:
        value = info[name] if isinstance(info[name], float) else float(np.asarray(info[name]).item())
    except (KeyError, TypeError, ValueError):
        value = np.nan
    if not -np.inf < value < np.inf:
        raise TrainingError(
            f"A step's info has {info.get(name)!r} as {name}, which has a limit. Give a finite number on every step."
        )
    return value
