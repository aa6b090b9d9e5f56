"""Gymnasium's vector CartPole and EnvPool's tasks, in the form that `VectorBatch` steps."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from tfrl.support.errors import unknown


class CartPoles(CartPoleVectorEnv):
    """Gymnasium's own, taught to reset only some copies."""

    state: Any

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
