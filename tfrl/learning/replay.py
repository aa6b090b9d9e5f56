"""Rings of experience in variables, so that they live inside the compiled loop and in checkpoints."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.specs.env import ALIVE, EnvSpec, TensorInfo, byte_size
from tfrl.support.errors import InputError
from tfrl.support.limits import check_memory
from tfrl.tensors import seeds
from tfrl.tensors.loops import where_rows
from tfrl.tensors.rollout import Rollout, Tensors
from tfrl.tensors.variables import State

Records: TypeAlias = dict[str, Tensors]

_IS_LEFT_OUT = ContextVar("replay_is_left_out", default=False)
_FLAGS = ("terminated", "alive", "first")


class Transitions(NamedTuple):
    """Tensors are [batch, (agents,) ...]."""

    inputs: Tensors
    extras: Tensors
    reward: tf.Tensor  # the discounted sum over the steps taken
    discount: tf.Tensor  # of the value at `next_inputs`: gamma to the number of steps, or 0 after an ending
    next_inputs: Tensors
    weight: tf.Tensor  # 0 where the agent had left the episode


class EncodedBatch(NamedTuple):
    """`Transitions` as a learner reads them."""

    features: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    next_features: tf.Tensor
    next_legal: tf.Tensor | None
    weight: tf.Tensor
    learning: tf.Tensor | None = None  # bool [members], where some of a stack must stay as they are


@contextmanager
def without_replay() -> Iterator[None]:
    """What is made meanwhile keeps its counters and stores nothing, which is enough to explore as training did."""
    token = _IS_LEFT_OUT.set(True)
    try:
        yield
    finally:
        _IS_LEFT_OUT.reset(token)


def _allocate(arrays: Mapping[str, Mapping[str, TensorInfo]], hint: str) -> Records:
    is_left_out = _IS_LEFT_OUT.get()
    check_memory(0 if is_left_out else sum(map(byte_size, arrays.values())), "Replay", hint)

    def variable(info: TensorInfo) -> tf.Variable:
        return tf.Variable(tf.zeros((0,) if is_left_out else info.shape, info.dtype), trainable=False)

    try:
        return {group: {name: variable(info) for name, info in infos.items()} for group, infos in arrays.items()}
    except tf.errors.ResourceExhaustedError as error:  # it lives beside the networks, so on a GPU in that one's memory
        raise InputError(f"Replay does not fit in the device's memory. {hint} Or train with --device cpu.") from error


class Ring:
    """Holds the latest `capacity` records, however many arrive at a time. A record is groups of named tensors."""

    def __init__(self, fields: Mapping[str, Mapping[str, TensorInfo]], capacity: int, hint: str) -> None:
        self.capacity = capacity
        # Compiled code has fixed shapes, so the rows that are not kept are written too: to one spare place.
        shapes = {
            group: {name: info._replace(shape=(capacity + 1, *info.shape)) for name, info in infos.items()}
            for group, infos in fields.items()
        }
        self._storage = _allocate(shapes, hint)
        self.added = tf.Variable(0, dtype=tf.int64, trainable=False)

    def named_variables(self) -> State:
        return {"added": self.added, "storage": self._storage}

    def append(self, records: Records, keep: tf.Tensor | None = None) -> None:
        """Adds the rows where `keep` holds, or all. There must be no more rows than `capacity`."""
        rows = tf.nest.flatten(records)[0].shape[0]
        order = tf.range(1, rows + 1, dtype=tf.int64) if keep is None else tf.cumsum(tf.cast(keep, tf.int64))
        place = (self.added + order - 1) % self.capacity
        if keep is not None:
            place = tf.where(keep, place, self.capacity)
            records = where_rows(keep, records, tf.nest.map_structure(tf.zeros_like, records))
        for variable, values in zip(tf.nest.flatten(self._storage), tf.nest.flatten(records), strict=True):
            if variable.shape.num_elements():  # TensorFlow refuses to scatter nothing
                variable.scatter_nd_update(place[:, None], values)
        self.added.assign_add(order[-1])

    def sample(self, size: int, seed: tf.Tensor, newest: tf.Tensor | int | None = None) -> Records:
        """Uniform draws with replacement, from all that is held or from the `newest` records."""
        return self.at(self.draw(size, seed, newest))

    def draw(self, size: int, seed: tf.Tensor, newest: tf.Tensor | int | None = None) -> tf.Tensor:
        """The numbers of the records that `sample` returns."""
        held = tf.minimum(self.added, self.capacity)
        age = seeds.integers([size], seed, held if newest is None else tf.minimum(held, newest))
        return self.added - 1 - tf.cast(age, tf.int64)

    def at(self, numbers: tf.Tensor) -> Records:
        """The records that were added as these numbers, counted from 0, or those that have replaced them."""
        return tf.nest.map_structure(lambda variable: tf.gather(variable, numbers % self.capacity), self._storage)

    def followed(self, numbers: tf.Tensor, n_step: int, streams: int, gamma: float) -> Records:
        """These steps, each joined with those after it: rewards are summed, and there is a "discount" for the end.

        Records hold "inputs", "next_inputs", and a "step" with its "reward" and "terminated". `streams` take turns.
        """
        batch = self.at(numbers)
        step, reached = batch["step"], batch["next_inputs"]
        reward, discount = step["reward"], tf.where(step["terminated"], 0.0, gamma)
        going = tf.ones_like(step["terminated"])
        for later in range(1, n_step):
            following = numbers + later * streams
            then = self.at(following)
            going &= following < self.added
            for name, values in reached.items():  # an episode goes on where one step starts as the last one ended
                going &= tf.reduce_all(values == then["inputs"][name], list(range(1, values.shape.rank)))
            reward += tf.where(going, discount * then["step"]["reward"], 0.0)
            discount *= tf.where(going, tf.where(then["step"]["terminated"], 0.0, gamma), 1.0)
            reached = where_rows(going, then["next_inputs"], reached)
        return batch | {"next_inputs": reached, "step": step | {"reward": reward, "discount": discount}}

    def contents(self) -> Records:
        """All that is held, oldest first. Not for compiled code."""
        return self._read(self._places())

    def parts(self, most: int) -> Iterator[Records]:
        """All that is held, or a random `most` of it, in parts of modest size. Not for compiled code."""
        places = self._places()
        if len(places) > most:
            places = np.random.default_rng(0).choice(places, most, replace=False)
        width = sum(math.prod(variable.shape[1:]) for variable in tf.nest.flatten(self._storage))
        size = min(max(2**24 // width, 1), 8192)
        return (self._read(places[start : start + size]) for start in range(0, len(places), size))

    def _places(self) -> np.ndarray:
        added = int(self.added)
        return np.arange(max(0, added - self.capacity), added) % self.capacity

    def _read(self, places: np.ndarray) -> Records:
        # An eager gather from the variable itself would make every later read copy it whole.
        return tf.nest.map_structure(lambda variable: tf.gather(variable.value(), places), self._storage)


class Replay:
    """Holds the latest `capacity` steps, rounded up to whole rollouts. Each member of a team samples on its own."""

    def __init__(
        self, spec: EnvSpec, extras: Mapping[str, TensorInfo], capacity: int, num_envs: int, rollout_steps: int
    ) -> None:
        self._team_shape, self._envs, self._rollout_steps = spec.team_shape, num_envs, rollout_steps
        self._agents = math.prod(spec.team_shape)
        self._blocks = math.ceil(capacity / (num_envs * rollout_steps))
        flag = TensorInfo(spec.team_shape, "bool")
        fields = {
            "inputs": spec.policy_inputs,
            "next_inputs": spec.policy_inputs,
            "extras": extras,
            "step": {"reward": flag._replace(dtype="float32")} | dict.fromkeys(_FLAGS, flag),
        }
        entries = rollout_steps * num_envs * self._agents
        shapes = {
            group: {
                name: info._replace(shape=(self._blocks, entries, *info.shape[len(spec.team_shape) :]))
                for name, info in infos.items()
            }
            for group, infos in fields.items()
        }
        self._storage = _allocate(shapes, "Lower buffer_size.")
        if self._blocks * entries >= 2**31:
            raise InputError("Replay can index about two billion entries, over all agents. Lower buffer_size.")
        self._rollouts = tf.Variable(0, dtype=tf.int64, trainable=False)

    def named_variables(self) -> State:
        return {"added": self._rollouts, "storage": self._storage}

    @property
    def steps_added(self) -> tf.Tensor:
        return self._rollouts * (self._rollout_steps * self._envs)

    def add(self, rollout: Rollout) -> None:
        def for_each_agent(flag: tf.Tensor) -> tf.Tensor:
            return tf.broadcast_to(flag[..., None], rollout.reward.shape) if self._team_shape else flag

        alive = rollout.inputs[ALIVE] > 0 if ALIVE in rollout.inputs else tf.ones_like(rollout.last)
        step = {"reward": rollout.reward, "terminated": rollout.terminated, "alive": alive}
        step["first"] = for_each_agent(rollout.first)
        given = {"inputs": rollout.inputs, "next_inputs": rollout.next_inputs, "extras": rollout.extras, "step": step}
        block = [[self._rollouts % self._blocks]]
        for group, variables in self._storage.items():
            for name, variable in variables.items():
                variable.scatter_nd_update(block, tf.reshape(given[group][name], [1, *variable.shape[1:]]))
        self._rollouts.assign_add(1)

    def sample(
        self,
        size: int,
        seed: tf.Tensor,
        gamma: float,
        n_step: int = 1,
        scale: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
    ) -> Transitions:
        """Uniform draws, each followed for up to `n_step` steps of its episode. `scale` is applied to every reward."""
        shape, rows = [size, *self._team_shape], self._blocks * self._rollout_steps
        written = self._rollouts * self._rollout_steps
        draw = seeds.integers(shape, seed, tf.minimum(written, rows) * self._envs)
        age, env = draw // self._envs, draw % self._envs  # an age of 0 is the newest row
        newest = tf.cast((written - 1) % rows, tf.int32)

        def read(group: str, later: tf.Tensor | int) -> Tensors:
            index = ((newest - age + later) % rows * self._envs + env) * self._agents + np.arange(
                self._agents, dtype=np.int32
            )
            return {
                name: tf.gather(tf.reshape(variable, [-1, *variable.shape[2:]]), index)
                for name, variable in self._storage[group].items()
            }

        step = read("step", 0)
        weight = tf.cast(step["alive"], tf.float32) if self._team_shape else tf.ones(shape)
        reward, terminated = scale(step["reward"]), step["terminated"]
        going, further = ~terminated, tf.zeros(shape, tf.int32)
        for later in range(1, n_step):
            step = read("step", later)
            # `first` marks truncations, and also the episodes that a resumed host run had to drop.
            going &= (later <= age) & step["alive"] & ~step["first"]
            reward += tf.where(going, gamma**later * scale(step["reward"]), 0.0)
            further += tf.cast(going, tf.int32)
            terminated |= going & step["terminated"]
            going &= ~terminated
        discount = tf.where(
            terminated, 0.0, tf.gather(np.float32(gamma) ** np.arange(1, n_step + 1, dtype=np.float32), further)
        )
        return Transitions(read("inputs", 0), read("extras", 0), reward, discount, read("next_inputs", further), weight)
