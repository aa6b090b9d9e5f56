"""Native vector environments, Gymnasium's and EnvPool's, without the false transitions of their automatic resets."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from tfrl.boundary import calls_environment
from tfrl.envs import readings
from tfrl.envs.batch import NO_SEED, Buffers, EnvBatch
from tfrl.envs.gymnasium_adapter import agent_spec
from tfrl.envs.host import HostEnv, Outcome
from tfrl.errors import InputError, unknown
from tfrl.specs import spaces
from tfrl.specs.env import MASK, EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.text import say_once


class VectorBatch(EnvBatch):
    """An episode that ends is reset at once: by the environment in same-step mode, and otherwise by `reset_mask`."""

    @calls_environment
    def __init__(self, env: Any, spec: EnvSpec | None = None) -> None:
        self._env = env
        if spec is None:
            _, info = readings.reset_result(env.reset(seed=0))
            spec = agent_spec(env.single_observation_space, env.single_action_space, MASK in info)
        self.spec, self.buffers = spec, Buffers.allocate(spec, env.num_envs)
        mode = getattr(env, "metadata", {}).get("autoreset_mode")
        self._resets_itself = mode in (gym.vector.AutoresetMode.SAME_STEP, "SameStep")
        # Its `final_obs` is no copy, so a reset overwrites it in an environment that reuses its array.
        if self._resets_itself and type(env) is gym.vector.SyncVectorEnv:
            env.autoreset_mode, self._resets_itself = gym.vector.AutoresetMode.DISABLED, False

    @calls_environment
    def reset(self) -> None:
        seed = int(self.buffers.seed[0])
        self._show(self.buffers.inputs, *self._env.reset(seed=None if seed == NO_SEED else seed))

    @calls_environment
    def step(self, cut: bool) -> None:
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
        if buffers.last.any():
            self._find_successors(info) if self._resets_itself else self._reset_ended()

    @calls_environment
    def close(self) -> None:
        self._env.close()

    def _show(self, target: Arrays, observation: Any, info: Mapping[str, Any], rows: Any = ...) -> None:
        observation, mask = spaces.split_mask(observation)
        if self.spec.masked and mask is None:
            mask = info.get(MASK, np.ones_like(target[MASK]))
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
        observation, info = self._env.reset(options={"reset_mask": buffers.last.copy()})
        self._show(buffers.inputs, observation, info, buffers.last)
        name, (path, _) = next(iter(self.spec.observation_leaves.items()))
        given, kept = np.asarray(spaces.pick(spaces.split_mask(observation)[0], path)), buffers.inputs[name]
        if given.astype(kept.dtype).tobytes() != kept.tobytes():
            raise InputError(
                "The vector environment reset every copy where options['reset_mask'] named some. Make it in same-step "
                "mode, or return one copy."
            )


class VectorOfOne(HostEnv):
    def __init__(self, env: Any) -> None:
        self._batch = VectorBatch(env)
        self.spec = self._batch.spec

    def reset(self, seed: int | None) -> Arrays:
        self._batch.buffers.seed[0] = NO_SEED if seed is None else seed
        self._batch.reset()
        return {name: values[0, ...] for name, values in self._batch.buffers.inputs.items()}

    def step(self, action: Arrays) -> Outcome:
        buffers = self._batch.buffers
        for name, values in buffers.action.items():
            values[0] = action[name]
        self._batch.step(cut=False)
        shown = {name: values[0, ...] for name, values in buffers.next_inputs.items()}
        return Outcome(shown, float(buffers.reward[0]), bool(buffers.terminated[0]), bool(buffers.last[0]), {})

    def close(self) -> None:
        self._batch.close()


class CartPoles(CartPoleVectorEnv):
    """Gymnasium's own, taught to reset only some copies."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if not options:
            return super().reset(seed=seed)
        ended = options["reset_mask"]
        self.state[:, ended] = self.np_random.uniform(self.low, self.high, (4, np.count_nonzero(ended)))
        self.steps[ended], self.prev_done[ended] = 0, False
        return self.state.T.astype(np.float32), {}


class _Pool:
    """An EnvPool behind Gymnasium's vector interface. A pool takes its seed when it is made."""

    def __init__(self, make: Callable[[int], Any], num_envs: int) -> None:
        self._make, self.num_envs, self._pool = make, num_envs, make(0)
        self.single_observation_space, self.single_action_space = self._pool.observation_space, self._pool.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if not options:
            self._pool = self._pool if seed is None else self._make(seed % (2**31 - self.num_envs))
            self._shown, _ = self._pool.reset()
            return self._shown, {}
        rows = np.flatnonzero(options["reset_mask"]).astype(np.int32)
        _put(self._shown, rows, self._pool.reset(rows)[0])
        return self._shown, {}

    def step(self, action: Any) -> Any:
        self._shown, *rest = self._pool.step(action)
        return self._shown, *rest

    def close(self) -> None:
        self._pool.close()


def _put(whole: Any, rows: np.ndarray, part: Any) -> None:
    if isinstance(whole, Mapping):
        for key in whole:
            _put(whole[key], rows, part[key])
    else:
        whole[rows] = part


def envpool_factory(envpool: Any, task: str) -> Callable[..., Any]:
    if task not in envpool.list_all_envs():
        raise unknown("EnvPool task", task, envpool.list_all_envs())

    def make(num_envs: int, **arguments: Any) -> _Pool:
        return _Pool(lambda seed: envpool.make_gymnasium(task, num_envs=num_envs, seed=seed, **arguments), num_envs)

    return make
