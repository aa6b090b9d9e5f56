"""Experience in variables, so that it lives inside the compiled loop and in checkpoints.

`Ring` is the store that every agent uses. `Replay` reads one as the transitions of DQN, DDPG and SAC.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.learning.losses import n_step_return
from tfrl.specs.env import ALIVE, EnvSpec, TensorInfo, byte_size
from tfrl.support.errors import InputError
from tfrl.support.limits import check_memory
from tfrl.tensors import seeds
from tfrl.tensors.loops import where_rows
from tfrl.tensors.rollout import COST, COST_WEIGHT, Rollout, Tensors
from tfrl.tensors.variables import State

Records: TypeAlias = dict[str, Tensors]

_IS_LEFT_OUT = ContextVar("replay_is_left_out", default=False)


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
    privileged: tf.Tensor | None = None  # what only a critic reads
    next_privileged: tf.Tensor | None = None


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
    """Holds the latest `capacity` records, however many arrive at a time. A record is groups of named tensors.

    Compiled code has fixed shapes, so `append` also writes the rows that it does not keep: to one spare place. A ring
    that keeps every row can do without that.
    """

    def __init__(
        self, fields: Mapping[str, Mapping[str, TensorInfo]], capacity: int, hint: str, has_spare: bool = True
    ) -> None:
        self.capacity, self._has_spare = capacity, has_spare
        places = capacity + 1 if has_spare else capacity
        shapes = {
            group: {name: info._replace(shape=(places, *info.shape)) for name, info in infos.items()}
            for group, infos in fields.items()
        }
        self.storage = _allocate(shapes, hint)
        self.added = tf.Variable(0, dtype=tf.int64, trainable=False)

    def named_variables(self) -> State:
        return {"added": self.added, "storage": self.storage}

    def append(self, records: Records, keep: tf.Tensor | None = None) -> None:
        """Adds the rows where `keep` holds, or all. There must be no more rows than `capacity`."""
        rows = tf.nest.flatten(records)[0].shape[0]
        order = tf.range(1, rows + 1, dtype=tf.int64) if keep is None else tf.cumsum(tf.cast(keep, tf.int64))
        place = (self.added + order - 1) % self.capacity
        if keep is not None:
            assert self._has_spare
            place = tf.where(keep, place, self.capacity)
            records = where_rows(keep, records, tf.nest.map_structure(tf.zeros_like, records))
        for variable, values in zip(tf.nest.flatten(self.storage), tf.nest.flatten(records), strict=True):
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
        return tf.nest.map_structure(lambda variable: tf.gather(variable, numbers % self.capacity), self.storage)

    def followed(self, numbers: tf.Tensor, n_step: int, streams: int, gamma: float) -> Records:
        """These steps, each joined with those after it: rewards are summed, and there is a "discount" for the end.

        Records hold "inputs", "next_inputs", and a "step" with its "reward" and "terminated". `streams` take turns.
        """
        steps = [self.at(numbers + later * streams) for later in range(n_step)]
        follows = []
        for later in range(1, n_step):  # an episode goes on where a step starts as the one before it ended
            is_held = numbers + later * streams < self.added
            follows.append(is_held & _rows_equal(steps[later - 1]["next_inputs"], steps[later]["inputs"]))
        rewards = [record["step"]["reward"] for record in steps]
        terminated = [record["step"]["terminated"] for record in steps]
        reward, discount, last_step = n_step_return(rewards, terminated, follows, gamma)
        reached = self.at(numbers + tf.cast(last_step, tf.int64) * streams)["next_inputs"]
        return steps[0] | {"next_inputs": reached, "step": steps[0]["step"] | {"reward": reward, "discount": discount}}

    def contents(self) -> Records:
        """All that is held, oldest first. Not for compiled code."""
        return self._read(self._places())

    def parts(self, most: int) -> Iterator[Records]:
        """All that is held, or a random `most` of it, in parts of modest size. Not for compiled code."""
        places = self._places()
        if len(places) > most:
            places = np.random.default_rng(0).choice(places, most, replace=False)
        width = sum(math.prod(variable.shape[1:]) for variable in tf.nest.flatten(self.storage))
        size = min(max(2**24 // width, 1), 8192)
        return (self._read(places[start : start + size]) for start in range(0, len(places), size))

    def _places(self) -> np.ndarray:
        added = int(self.added)
        return np.arange(max(0, added - self.capacity), added) % self.capacity

    def _read(self, places: np.ndarray) -> Records:
        # An eager gather from the variable itself would make every later read copy it whole.
        return tf.nest.map_structure(lambda variable: tf.gather(variable.value(), places), self.storage)


class Replay:
    """The latest `capacity` steps, in a ring with one record for each rollout. Each team member samples on its own."""

    def __init__(
        self,
        spec: EnvSpec,
        extras: Mapping[str, TensorInfo],
        capacity: int,
        num_envs: int,
        rollout_steps: int,
        has_costs: bool = False,
    ) -> None:
        self._team_shape, self._envs, self._rollout_steps = spec.team_shape, num_envs, rollout_steps
        self._agents = math.prod(spec.team_shape)
        inputs = spec.policy_inputs | (spec.critic_only.policy_inputs if spec.critic_only else {})
        flag = TensorInfo(spec.team_shape, "bool")
        step = {"reward": flag._replace(dtype="float32"), "terminated": flag, "alive": flag, "first": flag}
        step |= {COST: step["reward"]} if has_costs else {}
        entries = rollout_steps * num_envs * self._agents  # of a record: by time, then environment, then agent
        fields = {
            group: {
                name: info._replace(shape=(entries, *info.shape[len(spec.team_shape) :]))
                for name, info in infos.items()
            }
            for group, infos in {"inputs": inputs, "next_inputs": inputs, "extras": extras, "step": step}.items()
        }
        rollouts = math.ceil(capacity / (num_envs * rollout_steps))
        self._ring = Ring(fields, rollouts, "Lower buffer_size.", has_spare=False)
        if rollouts * entries >= 2**31:
            raise InputError("Replay can index about two billion entries, over all agents. Lower buffer_size.")

    def named_variables(self) -> State:
        return self._ring.named_variables()

    @property
    def steps_added(self) -> tf.Tensor:
        return self._ring.added * (self._rollout_steps * self._envs)

    def add(self, rollout: Rollout) -> None:
        alive = rollout.inputs[ALIVE] > 0 if ALIVE in rollout.inputs else tf.ones_like(rollout.last)
        first = tf.broadcast_to(rollout.first[..., None], rollout.reward.shape) if self._team_shape else rollout.first
        step = {"reward": rollout.reward, "terminated": rollout.terminated, "alive": alive, "first": first}
        if COST in rollout.extras:  # its weight will have changed by the time that it is sampled
            step |= {
                COST: rollout.extras[COST],
                "reward": rollout.reward + rollout.extras[COST_WEIGHT] * rollout.extras[COST],
            }
        given = {"inputs": rollout.inputs, "next_inputs": rollout.next_inputs, "extras": rollout.extras, "step": step}
        record = {
            group: {name: tf.reshape(given[group][name], [1, *held.shape[1:]]) for name, held in variables.items()}
            for group, variables in self._ring.storage.items()
        }
        self._ring.append(record)

    def sample(
        self,
        size: int,
        seed: tf.Tensor,
        gamma: float,
        n_step: int = 1,
        scale: Callable[[tf.Tensor], tf.Tensor] = tf.identity,
        cost_weight: tf.Tensor | float = 0.0,
    ) -> Transitions:
        """Uniform draws, each followed for up to `n_step` steps of its episode. `scale` is applied to every reward."""
        shape, rows = [size, *self._team_shape], self._ring.capacity * self._rollout_steps
        written = self._ring.added * self._rollout_steps
        draw = seeds.integers(shape, seed, tf.minimum(written, rows) * self._envs)
        age, env = draw // self._envs, draw % self._envs  # an age of 0 is the newest row
        newest = tf.cast((written - 1) % rows, tf.int32)

        def read(group: str, later: tf.Tensor | int) -> Tensors:
            row = (newest - age + later) % rows
            entry = (row * self._envs + env) * self._agents + np.arange(self._agents, dtype=np.int32)
            return {
                name: tf.gather(tf.reshape(variable, [-1, *variable.shape[2:]]), entry)
                for name, variable in self._ring.storage[group].items()
            }

        steps = [read("step", later) for later in range(n_step)]
        # `first` marks truncations, and also the episodes that a resumed host run had to drop.
        follows = [(later <= age) & steps[later]["alive"] & ~steps[later]["first"] for later in range(1, n_step)]
        rewards = [
            scale(step["reward"] - cost_weight * step[COST] if COST in step else step["reward"]) for step in steps
        ]
        reward, discount, last_step = n_step_return(rewards, [step["terminated"] for step in steps], follows, gamma)
        weight = tf.cast(steps[0]["alive"], tf.float32) if self._team_shape else tf.ones(shape)
        return Transitions(
            read("inputs", 0), read("extras", 0), reward, discount, read("next_inputs", last_step), weight
        )


def _rows_equal(left: Tensors, right: Tensors) -> tf.Tensor:
    """Bool [rows]: whether all of a row's tensors are the same on both sides."""
    equal = [tf.reduce_all(values == right[name], list(range(1, values.shape.rank))) for name, values in left.items()]
    return tf.reduce_all(equal, 0)
