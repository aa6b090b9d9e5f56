"""Gymnasium environments and spaces, in tfrl's terms."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.envs.host import HostEnv, Outcome
from tfrl.errors import InputError
from tfrl.specs import spaces
from tfrl.specs.env import MASK, EnvSpec
from tfrl.specs.spaces import Arrays, Leaf, Space

_NUMBER = (int, float, np.bool_, np.integer, np.floating)


def from_gymnasium(space: gym.Space[Any], role: str) -> Space:
    match space:
        case gym.spaces.Box() if space.low.size:
            return spaces.box(space.low, space.high, space.shape, np.dtype(space.dtype))
        case gym.spaces.Discrete():
            return spaces.discrete(space.n, space.start, np.dtype(space.dtype))
        case gym.spaces.MultiDiscrete():
            return spaces.discrete(space.nvec, space.start, np.dtype(space.dtype))
        case gym.spaces.MultiBinary():
            return spaces.discrete(np.full(space.shape, 2), dtype=np.dtype(space.dtype))
        case gym.spaces.Dict() if space.spaces and all(isinstance(key, str) for key in space.spaces):
            return {key: from_gymnasium(child, role) for key, child in space.spaces.items()}
        case gym.spaces.Tuple() if space.spaces:
            return tuple(from_gymnasium(child, role) for child in space.spaces)
    raise InputError(
        f"The {role} space {space} cannot be a tensor of fixed size. Wrap the environment so that it uses non-empty "
        "Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict spaces, with strings for keys."
    )


def to_gymnasium(space: Space) -> gym.Space[Any]:
    """For the spaces that tfrl's own environments use."""
    if isinstance(space, dict):
        return gym.spaces.Dict({key: to_gymnasium(child) for key, child in space.items()})
    assert isinstance(space, Leaf)
    if space.discrete:
        return gym.spaces.Discrete(int(space.high) + 1)
    return gym.spaces.Box(space.low.astype(space.dtype), space.high.astype(space.dtype), dtype=space.dtype.type)


def agent_spec(observation_space: gym.Space[Any], action_space: gym.Space[Any], mask_elsewhere: bool) -> EnvSpec:
    observation, mask = spaces.split_mask(from_gymnasium(observation_space, "observation"))
    action = from_gymnasium(action_space, "action")
    masked = (mask is not None or mask_elsewhere) and bool(EnvSpec(observation, action).choices)
    return EnvSpec(observation, action, masked)


def agent_inputs(spec: EnvSpec, observation: Any, mask_elsewhere: Any, ended: bool) -> Arrays:
    """One agent's observation and mask as named arrays, checked against its spaces."""
    observation, mask = spaces.split_mask(observation)
    mask = mask_elsewhere if mask is None else mask
    if spec.masked and mask is None:
        if not ended:
            raise InputError("The environment gave an action mask on reset but not on a later step. Give it on both.")
        mask = np.ones(sum(spec.choices))
    inputs = spec.to_inputs(observation, mask)
    for name, info in spec.policy_inputs.items():
        if inputs[name].shape != info.shape:
            raise InputError(
                f"The environment returned {name} with shape {inputs[name].shape}, but its spaces call for "
                f"{info.shape}. Make the two agree."
            )
    return inputs


def episode_metrics(info: Mapping[str, Any]) -> dict[str, float]:
    """Only finite numbers can be averaged, so all else is passed over."""
    given = info["metrics"] if isinstance(info.get("metrics"), Mapping) else {}
    given = {**given, "success_rate": info.get("is_success", given.get("success_rate"))}
    return {
        str(name): float(value) for name, value in given.items() if isinstance(value, _NUMBER) and np.isfinite(value)
    }


def _time_limit(env: gym.Env[Any, Any]) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps  # `env.spec` would say, but only a registered environment has one
        env = env.env
    return None


class GymnasiumEnv(HostEnv):
    """Finds a mask in the observation's `action_mask` entry, in `info["action_mask"]`, or in `env.action_masks()`."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self._env = env
        self._mask_method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        agent_spec(env.observation_space, env.action_space, False)  # refuse a space before running anything
        try:
            inspect.signature(env.unwrapped.reset).bind(seed=0)
        except TypeError:
            raise InputError(
                "reset() must take a seed, as in Gymnasium: reset(self, *, seed=None, options=None)."
            ) from None
        _, info = self._reset(0)
        self.spec = agent_spec(env.observation_space, env.action_space, self._mask(info) is not None)
        self.step_limit = _time_limit(env)

    def reset(self, seed: int | None) -> Arrays:
        observation, info = self._reset(seed)
        return agent_inputs(self.spec, observation, self._mask(info), ended=False)

    def step(self, action: Arrays) -> Outcome:
        result = self._env.step(self.spec.to_action(action))
        if len(result) != 5:
            raise InputError("step() must return (observation, reward, terminated, truncated, info), as in Gymnasium.")
        observation, reward, terminated, truncated, info = result
        last = bool(terminated or truncated)
        inputs = agent_inputs(self.spec, observation, self._mask(info), last)
        return Outcome(inputs, np.asarray(reward).item(), bool(terminated), last, episode_metrics(info) if last else {})

    def close(self) -> None:
        self._env.close()

    def _reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError("reset() must return (observation, info), as in Gymnasium.")
        return result

    def _mask(self, info: Mapping[str, Any]) -> Any:
        return self._mask_method() if self._mask_method else info.get(MASK)
