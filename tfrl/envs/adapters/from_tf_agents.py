"""TF-Agents' environments and specs, in tfrl's terms. Only the user's code imports that library."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.envs.adapters import readings
from tfrl.envs.host import NO_PICTURE, HostEnv, Outcome
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec, check_sizes
from tfrl.specs.spaces import Arrays, Space
from tfrl.support.errors import InputError
from tfrl.support.text import say_once
from tfrl.support.user_code import calls_user_code

_LAST = 2  # of TF-Agents' StepType
_MOST_CODES = 10_000  # an integer observation with more values than this is a quantity, or a picture
_NEUTRAL_WRAPPERS = ("TimeLimit", "RunStats", "PerformanceProfiler")


def from_tf_agents(spec: Any, role: str) -> Space:
    if isinstance(spec, Mapping) and spec and all(isinstance(key, str) for key in spec):
        return {key: from_tf_agents(child, role) for key, child in spec.items()}
    if isinstance(spec, tuple | list) and spec:
        return tuple(from_tf_agents(child, role) for child in spec)
    dtype = np.dtype(tf.as_dtype(spec.dtype).as_numpy_dtype if hasattr(spec, "dtype") else object)
    if dtype.kind not in "biuf" or not all(shape := tuple(spec.shape)):
        raise InputError(
            f"The {role} spec {spec!r} cannot be a tensor of fixed size. Use non-empty specs of numbers, alone or in "
            "tuples, lists and dicts with strings for keys."
        )
    if dtype.kind == "b":
        return spaces.discrete(np.full(shape, 2), dtype=dtype)
    widest = (0, 255) if dtype == np.uint8 else (-np.inf, np.inf)
    leaf = spaces.box(getattr(spec, "minimum", widest[0]), getattr(spec, "maximum", widest[1]), shape, dtype)
    counts = leaf.high - leaf.low + 1
    is_picture = dtype == np.uint8 and (counts == 256).all()
    if dtype.kind == "f" or (role == "observation" and (is_picture or counts.sum() > _MOST_CODES)):
        return leaf
    if not np.isfinite(counts).all():
        raise InputError(f"The action spec {spec!r} has integers without bounds. Make it a BoundedArraySpec.")
    return spaces.discrete(counts, leaf.low, dtype)


class TFAgentsEnv(HostEnv):
    """A `PyEnvironment` or a `TFEnvironment`. A mask is the observation's `action_mask` entry."""

    @calls_user_code
    def __init__(self, env: Any) -> None:
        if (env.batch_size or 1) != 1:
            raise InputError(
                f"The TF-Agents environment has a batch of {env.batch_size}. Return a single one: tfrl makes its "
                "own copies, as many as the setting num_envs."
            )
        self._outermost, self._env = env, _without_batching(env)
        self._batched, self._action_spec = bool(self._env.batched), self._env.action_spec()
        observation, mask = spaces.split_mask(from_tf_agents(self._env.observation_spec(), "observation"))
        if observation == {}:
            raise InputError("The observation holds only an action_mask. Add what the agent should act on.")
        unmasked = EnvSpec(observation, from_tf_agents(self._action_spec, "action"))
        check_sizes(unmasked)
        self.spec = EnvSpec(observation, unmasked.action, mask is not None and bool(unmasked.choices))
        wrappers = [(type(wrapper).__name__, wrapper) for wrapper in _wrappers(self._env)]
        self.step_limit = min(
            (int(wrapper.duration) for name, wrapper in wrappers if name == "TimeLimit"), default=None
        )
        self.wrappers = tuple(name for name, _ in wrappers if name not in _NEUTRAL_WRAPPERS)

    @calls_user_code
    def reset(self, seed: int | None) -> Arrays:
        if seed is not None:
            self._seed(seed)
        return self._inputs(self._env.reset(), ended=False)

    @calls_user_code
    def step(self, action: Arrays) -> Outcome:
        leaves = self.spec.action_leaves
        values = [np.array([action[name]] if self._batched else action[name], leaves[name].dtype) for name in leaves]
        step = self._env.step(tf.nest.pack_sequence_as(self._action_spec, values))
        inputs = self._inputs(step, ended=(last := _is_last(step)))
        discount = readings.number(step.discount, "the discount")
        if not last:
            _check_discount_within_episode(discount)
        reward = readings.number(step.reward, "the reward")
        return Outcome(inputs, reward, last and discount == 0, last, self._metrics() if last else {})

    @calls_user_code
    def render(self) -> np.ndarray:
        try:
            picture = np.asarray(self._env.render())
        except NotImplementedError:
            raise InputError(NO_PICTURE) from None
        return picture[0] if picture.ndim == 4 else picture

    @calls_user_code
    def close(self) -> None:
        getattr(self._outermost, "close", super().close)()

    def _seed(self, seed: int) -> None:
        with suppress(NotImplementedError):
            if hasattr(self._env, "seed"):
                self._env.seed(seed)
                return
        say_once("note: The environment has no seed() method, so anything random in it will not repeat.")

    def _inputs(self, step: Any, ended: bool) -> Arrays:
        observation = step.observation
        if self._batched:
            observation = tf.nest.map_structure(lambda values: np.asarray(values)[0], observation)
        return readings.agent_inputs(self.spec, observation, None, ended)

    def _metrics(self) -> dict[str, float]:
        try:
            return readings.episode_metrics(readings.info_of(getattr(self._env, "get_info", dict)()))
        except NotImplementedError:
            return {}


def _is_last(step: Any) -> bool:
    if not hasattr(step, "step_type"):
        raise InputError(f"step() returned a {type(step).__name__}. Return a TimeStep, such as ts.transition(...).")
    return readings.number(step.step_type, "the step type") == _LAST


def _check_discount_within_episode(discount: float) -> None:
    if discount == 0:
        raise InputError(
            "The environment gave a discount of 0 within an episode, and tfrl stops bootstrapping only where one "
            "ends. Make that step LAST, with ts.termination(...), or give it a discount of 1."
        )
    if discount != 1:
        say_once(
            "note: The environment gives discounts other than 1 within episodes. tfrl discounts by the setting gamma "
            "alone, so multiply them into gamma."
        )


def _without_batching(env: Any) -> Any:
    """These two only add a batch axis, and a thread or a graph call that costs more than a light simulator."""
    if type(env).__name__ == "TFPyEnvironment":
        if env._pool:  # it was asked to keep the environment on one thread
            return env
        env = env.pyenv
    return env.envs[0] if type(env).__name__ == "BatchedPyEnvironment" else env


def _wrappers(env: Any) -> Iterator[Any]:
    """Outermost first."""
    while hasattr(inner := vars(env).get("_env"), "time_step_spec"):
        if type(env).__name__ != "TFPyEnvironment":
            yield env
        env = _without_batching(inner)
