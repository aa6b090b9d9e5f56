"""One of our single-agent environments behind Gymnasium's interface, for other libraries."""

from typing import Any, cast

import gymnasium as gym
import numpy as np

from tfrl.envs.catalog import make_simulator
from tfrl.envs.compiled_host import CompiledHostEnv
from tfrl.envs.gymnasium_spaces import to_gymnasium
from tfrl.envs.host import HostEnv
from tfrl.specs import spaces
from tfrl.specs.env import MASK
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, unknown


class AsGymnasiumEnv(gym.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012 - Gymnasium's own convention

    def __init__(self, env_id: str, render_mode: str | None = None, **arguments: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise unknown("render_mode", render_mode, ["rgb_array"])
        self.render_mode = render_mode
        made = make_simulator(env_id, **arguments)
        self._host = made if isinstance(made, HostEnv) else CompiledHostEnv(made)
        spec = self._host.spec
        self.observation_space, self.action_space = to_gymnasium(spec.observation), to_gymnasium(spec.action)
        if spec.masked:  # in the observation, which a policy can then take as it comes
            mask = {MASK: gym.spaces.MultiBinary(sum(spec.choices))}
            self.observation_space = gym.spaces.Dict(cast(gym.spaces.Dict, self.observation_space).spaces | mask)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._shown(self._host.reset(seed))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise InputError(f"The action must be in {self.action_space}, not {action!r}.")
        outcome = self._host.step({"action": np.asarray(action)})
        observation, info = self._shown(outcome.inputs)
        info |= {"metrics": outcome.metrics} if outcome.last else {}
        terminated = bool(outcome.terminated)
        return observation, float(outcome.reward), terminated, outcome.last and not terminated, info

    def render(self) -> Any:
        return self._host.render() if self.render_mode else None

    def close(self) -> None:
        self._host.close()

    def _shown(self, inputs: Arrays) -> tuple[Any, dict[str, Any]]:
        space = self._host.spec.observation
        observation = spaces.rebuild(space, "observation", lambda name, leaf: inputs[name].astype(leaf.dtype))
        return observation | {MASK: inputs[MASK].astype(np.int8)} if MASK in inputs else observation, {}
