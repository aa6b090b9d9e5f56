"""Steps a vector environment, without the false transitions of their automatic resets."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.envs.adapters import readings
from tfrl.envs.adapters.wrappers import changing_wrappers, wrappers_of
from tfrl.envs.batch import NO_SEED, Buffers, EnvBatch, EpisodeMetrics
from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.envs.host import HostEnv, Outcome
from tfrl.specs import spaces
from tfrl.specs.env import MASK, EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.text import say_once
from tfrl.support.user_code import calls_user_code


class VectorBatch(EnvBatch):
    """An episode that ends is reset at once: by the environment in same-step mode, and otherwise by `reset_mask`."""

    @calls_user_code
    def __init__(self, env: Any, spec: EnvSpec | None = None) -> None:
        self._env, self._masks = env, _mask_method(env)
        if spec is None:
            _, info = readings.reset_result(env.reset(seed=0))
            spec = agent_spec(env.single_observation_space, env.single_action_space, MASK in info or bool(self._masks))
        self.spec, self.buffers = spec, Buffers.allocate(spec, env.num_envs)
        mode = getattr(env, "metadata", {}).get("autoreset_mode")
        self._resets_itself = mode in (gym.vector.AutoresetMode.SAME_STEP, "SameStep")
        # Its `final_obs` is no copy, so a reset overwrites it in an environment that reuses its array.
        if self._resets_itself and type(env) is gym.vector.SyncVectorEnv:
            env.autoreset_mode, self._resets_itself = gym.vector.AutoresetMode.DISABLED, False

    @calls_user_code
    def reset(self) -> None:
        seed = int(self.buffers.seed[0])
        self._show(self.buffers.inputs, *self._env.reset(seed=None if seed == NO_SEED else seed))

    @calls_user_code
    def step(self, cut: bool) -> EpisodeMetrics:
        if cut:
            raise InputError(
                "Meta-learning seeds each copy, which a vector environment does not allow. Return one copy."
            )
        buffers = self.buffers
        result = readings.step_result(self._env.step(self.spec.to_action(buffers.action)))
        observation, buffers.reward[:], buffers.terminated[:], truncated, info = result
        np.logical_or(buffers.terminated, truncated, out=buffers.last)
        self._show(buffers.next_inputs, observation, info)
        for name, values in buffers.next_inputs.items():
            buffers.inputs[name][...] = values
        if not buffers.last.any():
            return []
        final = info.get("final_info", {}) if self._resets_itself else info
        rows = buffers.last.nonzero()[0].tolist()
        ended: EpisodeMetrics = [readings.episode_metrics(_own_info(final, row)) for row in rows]
        self._find_successors(info) if self._resets_itself else self._reset_ended()
        return ended

    @calls_user_code
    def close(self) -> None:
        self._env.close()

    def _show(self, target: Arrays, observation: Any, info: Mapping[str, Any], rows: Any = ...) -> None:
        observation, mask = spaces.split_mask(observation)
        if self.spec.masked and mask is None:
            mask = self._masks() if self._masks else info.get(MASK, np.ones_like(target[MASK]))
        for name, values in self.spec.to_inputs(observation, mask).items():
            if values.shape != target[name].shape:
                raise InputError(
                    f"The vector environment gave {name} the shape {values.shape}, not {target[name].shape}."
                )
            target[name][rows] = values[rows]

    def _find_successors(self, info: Mapping[str, Any]) -> None:
        buffers = self.buffers
        for row in buffers.last.nonzero()[0]:
            mask = info.get("final_info", {}).get(MASK)
            final = readings.agent_inputs(self.spec, info["final_obs"][row], None if mask is None else mask[row], True)
            if all(np.array_equal(values, buffers.inputs[name][row]) for name, values in final.items()):
                say_once(
                    "warning: an episode's final_obs equals the next one's start. Return a new array at each step."
                )
            for name, values in final.items():
                buffers.next_inputs[name][row] = values

    def _reset_ended(self) -> None:
        buffers = self.buffers
        with _allowing_partial_resets(self._env, buffers.last):
            observation, info = self._env.reset(options={"reset_mask": buffers.last.copy()})
        self._show(buffers.inputs, observation, info, buffers.last)
        name, (path, _) = next(iter(self.spec.observation_leaves.items()))
        given, kept = np.asarray(spaces.pick(spaces.split_mask(observation)[0], path)), buffers.inputs[name]
        if given.astype(kept.dtype).tobytes() != kept.tobytes():
            raise InputError(
                "The vector environment reset every copy where options['reset_mask'] named some. Make it with "
                "vectorization_mode='sync', or return one copy."
            )


@contextmanager
def _allowing_partial_resets(env: Any, ended: np.ndarray) -> Iterator[None]:
    """Gymnasium's NormalizeObservation refuses them, and its NormalizeReward forgets every copy's return."""
    normalizers, scalers = [], []
    while isinstance(env, gym.vector.VectorWrapper):
        if isinstance(env, gym.wrappers.vector.NormalizeObservation):
            normalizers.append((env, env.update_running_mean))
        if isinstance(env, gym.wrappers.vector.NormalizeReward):
            scalers.append((env, np.where(ended, 0, env.accumulated_reward)))
        env = env.env
    for wrapper, _ in normalizers:
        wrapper.update_running_mean = False
        vars(wrapper)["reset"] = partial(gym.vector.VectorObservationWrapper.reset, wrapper)
    try:
        yield
    finally:
        for wrapper, was_updating in normalizers:
            wrapper.update_running_mean = was_updating
            del vars(wrapper)["reset"]
        for scaler, returns in scalers:
            scaler.accumulated_reward = returns


def _own_info(info: Mapping[str, Any], row: int) -> dict[str, Any]:
    """One copy's entries. Gymnasium gives each as an array, and says under `_name` which copies have it."""
    own = {}
    for name, values in readings.info_of(info).items():
        if isinstance(values, Mapping):
            own[name] = _own_info(values, row)
        elif isinstance(values, np.ndarray) and values.ndim and row < len(values) and not str(name).startswith("_"):
            own |= {name: values[row]} if f"_{name}" not in info or info[f"_{name}"][row] else {}
    return own


def _mask_method(env: Any) -> Callable[[], np.ndarray] | None:
    """`action_masks()`, of the whole or of each copy."""
    inner = getattr(env, "unwrapped", env)
    if hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "action_masks")):
        return lambda: np.array(inner.call("action_masks"))
    return getattr(inner, "action_masks", None)


class VectorOfOne(HostEnv):
    def __init__(self, env: Any) -> None:
        for wrapper in wrappers_of(env):
            if isinstance(wrapper, gym.wrappers.vector.NormalizeReward):  # a score is of the real rewards
                wrapper.update_running_mean = False
        self._batch = VectorBatch(env)
        copies = getattr(getattr(env, "unwrapped", env), "envs", [])
        self.spec, self.wrappers = self._batch.spec, sum(map(changing_wrappers, [env, *copies]), ())

    def reset(self, seed: int | None) -> Arrays:
        self._batch.buffers.seed[0] = NO_SEED if seed is None else seed
        self._batch.reset()
        return {name: values[0, ...] for name, values in self._batch.buffers.inputs.items()}

    def step(self, action: Arrays) -> Outcome:
        buffers = self._batch.buffers
        for name, values in buffers.action.items():
            values[0] = action[name]
        metrics = next(iter(self._batch.step(cut=False)), {})
        shown = {name: values[0, ...] for name, values in buffers.next_inputs.items()}
        return Outcome(shown, float(buffers.reward[0]), bool(buffers.terminated[0]), bool(buffers.last[0]), metrics)

    def close(self) -> None:
        self._batch.close()
