"""A compiled environment that is written as one episode, with its state on `self`, as a Gymnasium one is."""

import copy
import itertools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.specs import spaces
from tfrl.specs.env import MASK, TensorInfo
from tfrl.support.errors import InputError
from tfrl.support.user_code import calls_user_code
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors


class Plant(CompiledEnv):
    """Write `start` and `simulate` for one episode. tfrl runs them for many at once, inside XLA.

    Each number is then a tensor with a value for each episode, and an array is a list of such numbers. So use
    arithmetic, `abs` and TensorFlow's functions, with `tf.where` in place of `if`. The state is what `start` assigns.
    """

    __assigned: list[str] | None = None  # in the copy that plays, the attributes that have been given a value

    @abstractmethod
    def start(self) -> Any:
        """Assigns the state that an episode starts in, and returns the first observation."""

    @abstractmethod
    def simulate(self, action: Any) -> tuple[Any, ...]:
        """Takes one step. Returns the observation and the reward, and then whether it failed, if it can."""

    def summary(self) -> dict[str, Any]:
        """Numbers that sum up an episode. They are read when it ends."""
        return {}

    def uniform(self, low: Any = 0.0, high: Any = 1.0) -> Any:
        """A random number, or for lists of bounds a list."""
        return _each(lambda low, high: low + (high - low) * seeds.uniform([self.__batch], self.__draw()), low, high)

    def normal(self, mean: Any = 0.0, std: Any = 1.0) -> Any:
        return _each(lambda mean, std: mean + std * seeds.normal([self.__batch], self.__draw()), mean, std)

    def integers(self, low: Any, high: Any) -> Any:
        """A whole number below `high`. It is a float, like every other number."""
        return tf.nest.map_structure(tf.floor, self.uniform(low, high))

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__assigned is not None:
            self.__assigned.append(name)
        super().__setattr__(name, value)

    @calls_user_code
    def reset(self, seed: tf.Tensor, batch: int) -> dict[str, Any]:
        episode = self.__playing({}, seed, batch)
        observation = episode.start()
        return episode.__state(dict.fromkeys(episode.__assigned or ()), observation)

    def observe(self, state: dict[str, Any]) -> Tensors:
        return dict(state["inputs"])

    @calls_user_code
    def step(self, state: dict[str, Any], action: Tensors, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        episode = self.__playing(state["own"], seed, _batch_of(state))
        given = spaces.rebuild(self.spec.action, "action", lambda name, _: _as_numbers(action[name]))
        result = episode.simulate(given)
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise InputError(
                "simulate() must return (observation, reward), or those and terminated. tfrl applies step_limit itself."
            )
        for name in set(episode.__assigned or ()) - state["own"].keys():
            raise InputError(f"simulate() assigns self.{name}, which no step would remember. Assign it in start() too.")
        observation, reward, terminated = (*result, False)[:3]
        reward, terminated = episode.__number(reward, "the reward"), episode.__number(terminated, "terminated")
        return episode.__state(state["own"], observation), tf.cast(reward, tf.float32), tf.cast(terminated, tf.bool)

    @calls_user_code
    def metrics(self, state: dict[str, Any]) -> Tensors:
        episode = self.__playing(state["own"], None, _batch_of(state))
        return {name: episode.__number(value, f"the summary's {name}") for name, value in episode.summary().items()}

    def info(self, state: dict[str, Any]) -> Tensors:
        """So a limit can name any number of the state."""
        return {name: value for name, value in state["own"].items() if tf.is_tensor(value) and value.shape.rank == 1}

    def __playing(self, own: dict[str, Any], seed: tf.Tensor | None, batch: int) -> Self:
        episode = copy.copy(self)
        vars(episode).update(tf.nest.map_structure(lambda part: part, own))  # new lists, which the user may change
        episode.__batch, episode.__seed, episode.__draws = batch, seed, itertools.count()
        episode.__assigned = []
        return episode

    def __draw(self) -> tf.Tensor:
        draws: Iterator[int] = self.__draws
        return seeds.fold(seeds.fold(self.__seed, 0), next(draws))

    def __state(self, names: dict[str, Any], observation: Any) -> dict[str, Any]:
        own = {name: self.__numbers(getattr(self, name), f"self.{name}") for name in names}
        observation, mask = spaces.split_mask(observation)
        shown = {name: spaces.pick(observation, path) for name, (path, _) in self.spec.observation_leaves.items()}
        shown |= {MASK: mask} if self.spec.masked else {}
        infos = self.spec.training_inputs
        return {"own": own, "inputs": {name: self.__array(value, name, infos[name]) for name, value in shown.items()}}

    def __numbers(self, value: Any, role: str) -> Any:
        if isinstance(value, np.ndarray):
            return self.__numbers(value.tolist(), role)
        if isinstance(value, dict):
            return {key: self.__numbers(item, role) for key, item in value.items()}
        return (
            [self.__numbers(one, role) for one in value]
            if isinstance(value, list | tuple)
            else self.__number(value, role)
        )

    def __number(self, value: Any, role: str) -> tf.Tensor:
        if not tf.is_tensor(value):
            if not isinstance(value, int | float | np.number | np.bool_):
                raise InputError(f"{type(self).__name__} gave a {type(value).__name__} as {role}. Make it a number.")
            value = tf.constant(value, tf.bool if isinstance(value, bool | np.bool_) else tf.float32)
        return value if value.shape.rank else tf.fill([self.__batch], value)

    def __array(self, value: Any, name: str, info: TensorInfo) -> tf.Tensor:
        numbers = tf.nest.flatten(self.__numbers(value, name))
        joined = tf.concat([tf.reshape(tf.cast(one, info.dtype), [self.__batch, -1]) for one in numbers], 1)
        if joined.shape[1] != np.prod(info.shape):
            raise InputError(
                f"{type(self).__name__} gave {joined.shape[1]} numbers as {name}, but its space has the shape "
                f"{info.shape}. Make the two agree."
            )
        return tf.reshape(joined, [self.__batch, *info.shape])


def _each(draw: Any, first: Any, second: Any) -> Any:
    """One draw, or where an argument is a list, one for each of its elements."""
    lengths = [len(one) for one in (first, second) if isinstance(one, list | tuple) or np.ndim(_unless_tensor(one))]
    if not lengths:
        return draw(first, second)
    pairs = (
        one if isinstance(one, list | tuple) or np.ndim(_unless_tensor(one)) else [one] * lengths[0]
        for one in (first, second)
    )
    return [_each(draw, *pair) for pair in zip(*pairs, strict=True)]


def _unless_tensor(value: Any) -> Any:
    return 0 if tf.is_tensor(value) else value


def _as_numbers(values: tf.Tensor) -> Any:
    if values.shape.rank == 1:
        return tf.cast(values, tf.float32)
    return [_as_numbers(part) for part in tf.unstack(values, axis=1)]


def _batch_of(state: dict[str, Any]) -> int:
    return tf.nest.flatten(state["inputs"])[0].shape[0]
