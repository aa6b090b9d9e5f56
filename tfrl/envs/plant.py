"""A compiled environment that is written as one episode, with its state on `self`, as a Gymnasium one is."""

import copy
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.specs import spaces
from tfrl.specs.env import MASK, EnvSpec
from tfrl.support.errors import InputError
from tfrl.support.user_code import calls_user_code
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors

_TENSORS = (
    "In a tfrl.Plant, each number is a float32 tensor with a value for each episode. Use TensorFlow's functions in "
    "place of math's and NumPy's, such as tf.clip_by_value for np.clip, and give them 0.0 and not 0. Write "
    "tf.where(x > 3, 1.0, 0.0) to count a comparison, and tf.gather(table, tf.cast(index, tf.int32)) to look "
    "something up."
)


class Plant(CompiledEnv):
    """Write `start` and `simulate` for one episode. tfrl runs them for many at once, inside XLA.

    Each number is then a tensor with a value for each episode, and an array is a list of such numbers. So use
    arithmetic, `abs` and TensorFlow's functions, with `tf.where` in place of `if`. The state is what `start` assigns.

    Attributes:
        observation_space: A Gymnasium space.
        action_space: Likewise.
        step_limit: The steps after which an episode is cut off.

    Example:
        >>> class Room(tfrl.Plant):
        ...     observation_space = gymnasium.spaces.Box(-50, 100, (1,))
        ...     action_space = gymnasium.spaces.Box(0, 2000, (1,))
        ...     step_limit = 60
        ...
        ...     def start(self):
        ...         self.celsius = self.uniform(5, 30)
        ...         return [self.celsius]
        ...
        ...     def simulate(self, action):
        ...         self.celsius += action[0] / 1000 - 0.05 * self.celsius
        ...         return [self.celsius], -abs(self.celsius - 21)
    """

    __call: "_Call | None" = None  # only in the copy on which a user's method runs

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
        return _each(lambda low, high: low + (high - low) * self.__draw(seeds.uniform), low, high)

    def normal(self, mean: Any = 0.0, std: Any = 1.0) -> Any:
        """A Gaussian random number, or for lists a list."""
        return _each(lambda mean, std: mean + std * self.__draw(seeds.normal), mean, std)

    def integers(self, low: Any, high: Any) -> Any:
        """A whole number below `high`. It is a float, like every other number."""
        return _each(lambda low, high: low + tf.floor(self.uniform(0.0, high - low)), low, high)

    def __setattr__(self, name: str, value: Any) -> None:
        if callable(getattr(Plant, name, None)) or name == "spec" or (self.__call and name == "step_limit"):
            raise InputError(f"The plant assigns self.{name}, a name that tfrl.Plant uses itself. Choose another.")
        if self.__call:
            self.__call.assigned[name] = None
        super().__setattr__(name, value)

    @calls_user_code
    def reset(self, seed: tf.Tensor, batch: int) -> dict[str, Any]:
        episode = self.__playing({}, call := _Call(batch, seed))
        with _watching(self):
            observation = episode.start()
        return call.state(episode, call.assigned, observation)

    def observe(self, state: dict[str, Any]) -> Tensors:
        return dict(state["inputs"])

    @calls_user_code
    def step(self, state: dict[str, Any], action: Tensors, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        episode = self.__playing(state["own"], call := _Call(_batch_of(state), seed))
        given = spaces.rebuild(self.spec.action, "action", lambda name, _: _as_numbers(action[name]))
        with _watching(self):
            result = episode.simulate(given)
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise InputError(
                "simulate() must return (observation, reward), or those and terminated. tfrl applies step_limit itself."
            )
        for name in call.assigned.keys() - state["own"].keys():
            raise InputError(f"simulate() assigns self.{name}, which no step would remember. Assign it in start() too.")
        observation, reward, terminated = (*result, False)[:3]
        reward, terminated = call.number(reward, "the reward"), call.number(terminated, "terminated")
        following = call.state(episode, state["own"], observation)
        for name, before in state["own"].items():
            if (old := _kind(before)) != (new := _kind(following["own"][name])):
                raise InputError(f"self.{name} is {old} after start(), but {new} after simulate(). Make the two agree.")
        return following, tf.cast(reward, tf.float32), tf.cast(terminated, tf.bool)

    @calls_user_code
    def metrics(self, state: dict[str, Any]) -> Tensors:
        episode = self.__playing(state["own"], call := _Call(_batch_of(state), None))
        return {name: call.number(value, f"the summary's {name}") for name, value in episode.summary().items()}

    def info(self, state: dict[str, Any]) -> Tensors:
        """So a limit can name any number of the state."""
        return {name: value for name, value in state["own"].items() if tf.is_tensor(value) and value.shape.rank == 1}

    def __playing(self, own: dict[str, Any], call: "_Call") -> Self:
        episode = copy.copy(self)
        vars(episode).update(tf.nest.map_structure(lambda part: part, own))  # new lists, which the user may change
        episode.__call = call
        return episode

    def __draw(self, distribution: Callable[..., tf.Tensor]) -> tf.Tensor:
        if not (call := self.__call) or call.seed is None:
            raise InputError("A plant can draw random numbers only in start() and simulate(). Move the draw there.")
        call.draws += 1
        return distribution([call.batch], seeds.fold(seeds.fold(call.seed, 0), call.draws))


@dataclass
class _Call:
    """One call of a user's method, and the tensors for what that gives."""

    batch: int
    seed: tf.Tensor | None
    draws: int = 0
    assigned: dict[str, None] = field(default_factory=dict)  # the names of attributes, in order

    def state(self, episode: Plant, names: Iterable[str], observation: Any) -> dict[str, Any]:
        own = {name: self._numbers(getattr(episode, name), f"self.{name}") for name in names}
        return {"own": own, "inputs": self._inputs(episode.spec, observation)}

    def number(self, value: Any, role: str) -> tf.Tensor:
        if not tf.is_tensor(value):
            if not isinstance(value, int | float | np.number | np.bool_):
                raise InputError(f"The plant gave a {type(value).__name__} as {role}. Use a number, or a list.")
            value = tf.constant(value, tf.bool if isinstance(value, bool | np.bool_) else tf.float32)
        if value.shape.rank and value.shape[0] != self.batch:
            raise InputError(
                f"The plant gave an array's tensor as {role}, in which the episodes would be mixed up. Keep arrays as "
                "lists, and take an element first, as in action[0]. tf.unstack turns such a tensor into a list."
            )
        return value if value.shape.rank else tf.fill([self.batch], value)

    def _numbers(self, value: Any, role: str) -> Any:
        if isinstance(value, np.ndarray):
            return self._numbers(value.tolist(), role)
        if isinstance(value, dict):
            return {key: self._numbers(item, role) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._numbers(item, role) for item in value]
        return self.number(value, role)

    def _inputs(self, spec: EnvSpec, observation: Any) -> Tensors:
        observation, mask = spaces.split_mask(observation)
        shown = {name: spaces.pick(observation, path) for name, (path, _) in spec.observation_leaves.items()}
        inputs = {}
        for name, value in (shown | ({MASK: mask} if spec.masked else {})).items():
            info, numbers = spec.training_inputs[name], tf.nest.flatten(self._numbers(value, name))
            joined = tf.concat([tf.reshape(tf.cast(one, info.dtype), [self.batch, -1]) for one in numbers], 1)
            if joined.shape[1] != np.prod(info.shape):
                raise InputError(
                    f"The plant gave {joined.shape[1]} numbers as {name}, but its space has the shape {info.shape}. "
                    "Make the two agree."
                )
            inputs[name] = tf.reshape(joined, [self.batch, *info.shape])
        return inputs


@contextmanager
def _watching(plant: Plant) -> Iterator[None]:
    """A user's method runs once, for all steps of all episodes. So a change to what lies outside the state is lost."""
    kinds = [kind for kind in type(plant).__mro__ if kind not in Plant.__mro__]
    held = {name: value for owner in (*reversed(kinds), plant) for name, value in vars(owner).items()}
    before = {name: _contents(value) for name, value in held.items() if not name.startswith(("__", "_abc"))}
    try:
        yield
    except (TypeError, NotImplementedError, tf.errors.InvalidArgumentError) as error:
        error.add_note(_TENSORS)
        raise
    for name in (name for name, contents in before.items() if _contents(held[name]) != contents):
        raise InputError(
            f"The plant changes self.{name} in place, which no step would remember. Only numbers, and lists or dicts "
            f"of them, can be its state: assign those in start()."
        )


def _contents(value: Any, depth: int = 4) -> Any:
    if isinstance(value, int | float | np.number | np.ndarray):
        return np.asarray(value).tobytes()
    is_ours = type(value).__module__.partition(".")[0] in ("builtins", "tfrl", "keras", "tensorflow", "gymnasium")
    parts = value if isinstance(value, dict) or is_ours else getattr(value, "__dict__", value)
    parts = list(parts.values()) if isinstance(parts, dict) else parts
    if depth and isinstance(parts, list | tuple | deque | set):
        return [_contents(part, depth - 1) for part in parts]
    return id(value)


def _kind(value: Any) -> str:
    if isinstance(value, list | dict):
        return f"a {type(value).__name__} of {len(value)} ({', '.join(sorted({*map(_kind, tf.nest.flatten(value))}))})"
    return value.dtype.name + (str(value.shape[1:].as_list()) if value.shape.rank > 1 else "")


def _each(draw: Callable[[Any, Any], Any], *arguments: Any) -> Any:
    """One draw, or where an argument is a list, one for each of its elements."""
    given = [one.tolist() if isinstance(one, np.ndarray) else one for one in arguments]
    lengths = [len(one) for one in given if isinstance(one, list | tuple)]
    if not lengths:
        return draw(*given)
    columns = [one if isinstance(one, list | tuple) else [one] * lengths[0] for one in given]
    return [_each(draw, *row) for row in zip(*columns, strict=True)]


def _as_numbers(values: tf.Tensor) -> Any:
    if values.shape.rank == 1:
        return tf.cast(values, tf.float32)
    return [_as_numbers(part) for part in tf.unstack(values, axis=1)]


def _batch_of(state: dict[str, Any]) -> int:
    return tf.nest.flatten(state["inputs"])[0].shape[0]
