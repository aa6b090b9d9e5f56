"""Gymnasium environments, in tfrl's terms."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.envs.adapters import readings
from tfrl.envs.adapters.wrappers import changing_wrappers, stacked_frames
from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.envs.host import NO_PICTURE, HostEnv, Outcome
from tfrl.specs import spaces
from tfrl.specs.env import MASK, EnvSpec
from tfrl.specs.spaces import Arrays, Leaf
from tfrl.support.errors import InputError, missing_extra
from tfrl.support.user_code import calls_user_code

_FLAGS, _REALS, _SEQUENCES = (bool, np.bool_, int), (float, int, np.floating), (np.ndarray, list, tuple)


def _time_limit(env: gym.Env[Any, Any]) -> int | None:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            return env._max_episode_steps  # `env.spec` would say, but only a registered environment has one
        env = env.env
    return None


class GymnasiumEnv(HostEnv):
    """Finds a mask in the observation's `action_mask` entry, in `info["action_mask"]`, or in `env.action_masks()`."""

    @calls_user_code
    def __init__(self, env: Any) -> None:
        self._env = env
        if isinstance(env, gym.Wrapper):
            self._mask_method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        else:
            self._mask_method = getattr(env, "action_masks", None)
        declared = getattr(env, "observation_space", None), getattr(env, "action_space", None)
        agent_spec(*declared, False)  # refuse a space before running anything
        check_takes_seed(getattr(env, "unwrapped", env))
        observation, info = readings.reset_result(env.reset(seed=0))
        has_mask = self._mask(info) is not None or spaces.split_mask(observation)[1] is not None
        self.spec = agent_spec(*declared, has_mask)
        self._to_action = _action_reader(self.spec)
        seen = self.spec.observation
        is_plain = isinstance(seen, Leaf) and seen.dtype.kind == "f" and not (self.spec.masked or self._mask_method)
        self._plain_shape = seen.shape if isinstance(seen, Leaf) and is_plain else None
        self.step_limit, self.wrappers = _time_limit(env), changing_wrappers(env)
        self.frames_per_second, self.stacked_frames = frame_rate(env), stacked_frames(env)

    @calls_user_code
    def reset(self, seed: int | None) -> Arrays:
        observation, info = readings.reset_result(self._env.reset(seed=seed))
        return readings.agent_inputs(self.spec, observation, self._mask(info), ended=False)

    @calls_user_code
    def step(self, action: Arrays) -> Outcome:
        observation, reward, terminated, truncated, info = readings.step_result(self._env.step(self._to_action(action)))
        # The usual step, where the general checks would cost more than a light simulator.
        is_usual = type(terminated) in _FLAGS and type(truncated) in _FLAGS and not (terminated or truncated)
        is_usual = is_usual and isinstance(reward, _REALS) and type(info) is dict and MASK not in info
        if is_usual and (values := self._as_plain(observation)) is not None:
            return Outcome({"observation": values}, float(reward), False, False, {}, (), info)
        terminated, info = bool(readings.number(terminated, "terminated")), readings.info_of(info)
        last = terminated or bool(readings.number(truncated, "truncated"))
        inputs = readings.agent_inputs(self.spec, observation, self._mask(info), last)
        metrics = readings.episode_metrics(info) if last else {}
        return Outcome(inputs, readings.number(reward, "the reward"), terminated, last, metrics, (), info)

    def unwrapped(self) -> HostEnv | None:
        with suppress(InputError):  # its own spaces may be of a kind that only a wrapper makes usable
            return GymnasiumEnv(self._env.unwrapped)
        return None

    def render(self) -> np.ndarray:
        return picture_of(self._env)

    @calls_user_code
    def close(self) -> None:
        getattr(self._env, "close", super().close)()

    def _as_plain(self, observation: Any) -> np.ndarray | None:
        """The array for a Box of floats, if the observation is plainly one."""
        if self._plain_shape is None or type(observation) not in _SEQUENCES:
            return None
        try:
            values = np.asarray(observation)
        except ValueError:  # it is ragged
            return None
        is_plain = values.shape == self._plain_shape and values.dtype.kind in "fi"
        return values.astype(np.float32, copy=False) if is_plain else None

    def _mask(self, info: Mapping[str, Any]) -> Any:
        if self._mask_method is None:
            return info.get(MASK)
        return self._mask_method() if callable(self._mask_method) else self._env.unwrapped.action_masks


def _action_reader(spec: EnvSpec) -> Callable[[Arrays], Any]:
    """`spec.to_action`, without its walk over the space where that is one leaf."""
    if not isinstance(leaf := spec.action, Leaf):
        return spec.to_action
    if leaf.discrete and not leaf.shape:
        return lambda action: int(action["action"])
    return lambda action: leaf.cast(action["action"])


def frame_rate(env: Any) -> float:
    return readings.info_of(getattr(env, "metadata", None)).get("render_fps") or HostEnv.frames_per_second


@calls_user_code
def picture_of(env: Any) -> np.ndarray:
    """Switches the mode on late, so that a factory need not take one."""
    env = getattr(env, "unwrapped", env)
    env.render_mode = "rgb_array"
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    try:
        picture = env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        picture = None
    except gym.error.DependencyNotInstalled as error:
        raise missing_extra("Drawing this environment", "video") from error
    if picture is None:
        raise InputError(f"{NO_PICTURE} Give it a render() that returns uint8 [height, width, 3].")
    return picture


def check_takes_seed(env: Any) -> None:
    try:
        inspect.signature(env.reset).bind(seed=0)
    except TypeError:
        raise InputError(
            "reset() takes no seed, as in the old Gym API. Declare it as reset(self, *, seed=None, options=None), "
            "and return (observation, info)."
        ) from None
