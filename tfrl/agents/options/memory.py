"""Experience at both levels: every step, and every run of an option from its start to its end."""

from typing import Any

import tensorflow as tf

from tfrl.agents.options.settings import OptionsSettings
from tfrl.learning.replay import Records, Ring
from tfrl.specs.env import EnvSpec, TensorInfo, zeros
from tfrl.tensors.loops import assign, join_leading, scan, where_rows
from tfrl.tensors.rollout import Rollout, Tensors
from tfrl.tensors.variables import State

_FLOAT, _FLAG = TensorInfo((), "float32"), TensorInfo((), "bool")


class Memory:
    def __init__(self, spec: EnvSpec, action: TensorInfo, settings: OptionsSettings, slots: int) -> None:
        self._gamma, self._slots, self._envs = settings.gamma, slots, settings.num_envs
        ends = {"inputs": spec.policy_inputs, "next_inputs": spec.policy_inputs}
        step = {"action": action, "reward": _FLOAT, "terminated": _FLAG}
        decision = {"option": TensorInfo((), "int64"), "reward": _FLOAT, "discount": _FLOAT}
        self.steps = Ring(ends | {"step": step}, settings.buffer_size, "Lower buffer_size.")
        decisions = settings.iteration_steps if settings.is_flat else settings.buffer_size  # for the high level alone
        self.decisions = Ring(ends | {"step": decision}, decisions, "Lower buffer_size.")
        inputs, nothing = zeros(spec.policy_inputs, (settings.num_envs,)), tf.zeros([settings.num_envs])
        # For each environment: where its running option began, what that has earned, and where its episode began.
        self._open = _variables({"inputs": inputs, "reward": nothing, "discount": nothing})
        self.episode_starts = _variables(inputs)
        self.runs, self.steps_run = _variables([tf.zeros([slots], tf.int64)] * 2)

    def named_variables(self) -> State:
        usage = {"runs": self.runs, "steps_run": self.steps_run}
        held = {"open": self._open, "episode_starts": self.episode_starts}
        return {"steps": self.steps, "decisions": self.decisions} | held | usage

    def add(self, rollout: Rollout, goes_on: tf.Tensor) -> None:
        """`goes_on` [T, envs] says whether each step's option would take another."""
        inputs, next_inputs = (self._observed(side) for side in (rollout.inputs, rollout.next_inputs))
        step = {"action": rollout.extras["action"], "reward": rollout.reward, "terminated": rollout.terminated}
        self.steps.append(join_leading({"inputs": inputs, "next_inputs": next_inputs, "step": step}))
        option, begins = tf.cast(rollout.extras["option"], tf.int64), rollout.extras["age"] == 1

        def follow(carried: tuple[Any, Tensors], time: tf.Tensor) -> tuple[tuple[Any, Tensors], Any]:
            now = {name: values[time] for name, values in inputs.items()}
            fresh = {"inputs": now, "reward": tf.zeros_like(rollout.reward[0])}
            run = where_rows(begins[time], fresh | {"discount": tf.ones_like(rollout.reward[0])}, carried[0])
            run["reward"] += run["discount"] * rollout.reward[time]
            run["discount"] *= self._gamma
            return (run, where_rows(rollout.first[time], now, carried[1])), run

        held = self._open, self.episode_starts
        carried, runs = scan(follow, tf.nest.map_structure(tf.convert_to_tensor, held), begins.shape[0])
        assign(held, carried)
        step = {
            "option": option,
            "reward": runs["reward"],
            "discount": tf.where(rollout.terminated, 0.0, runs["discount"]),
        }
        ended = join_leading(rollout.last | ~goes_on)
        self.decisions.append(join_leading({"inputs": runs["inputs"], "next_inputs": next_inputs, "step": step}), ended)
        used = tf.one_hot(join_leading(option), self._slots, dtype=tf.int64)
        self.steps_run.assign_add(tf.reduce_sum(used, 0))
        self.runs.assign_add(tf.reduce_sum(used * tf.cast(join_leading(begins), tf.int64)[:, None], 0))

    def followed(self, numbers: tf.Tensor, n_step: int) -> Records:
        return self.steps.followed(numbers, n_step, self._envs, self._gamma)

    def _observed(self, inputs: Tensors) -> Tensors:
        return {name: inputs[name] for name in self.episode_starts}


def _variables(values: Any) -> Any:
    return tf.nest.map_structure(lambda value: tf.Variable(value, trainable=False), values)
