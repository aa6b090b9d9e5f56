"""The host driver: steps Python environments, and calls the agent's compiled `act` and `learn`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl import seeds
from tfrl.agents.base import Agent
from tfrl.envs.host import HostEnv
from tfrl.loops import where_rows
from tfrl.rollout import Rollout, Tensors, TimeStep
from tfrl.settings import Settings
from tfrl.specs.env import zeros
from tfrl.specs.spaces import Arrays
from tfrl.training.driver import Driver, Experience, check_finite


class HostDriver(Driver):
    most_iterations = 64
    resumes_episodes = False  # a Python environment's insides cannot be saved without pickling it

    def __init__(self, agent: Agent, settings: Settings, seed: int, make_env: Callable[[], HostEnv]) -> None:
        super().__init__(agent, settings, seed)
        self._seed = seed
        self._envs = [make_env() for _ in range(settings.num_envs)]
        self._spec = self._envs[0].spec
        self._inputs = zeros(self._spec.training_inputs, (settings.num_envs,))
        self._first = np.ones(settings.num_envs, bool)
        self._state = self._fresh_state
        self._started = False
        self._traced_act: Any = None
        self._compiled_act, self._compiled_learn = self.compiled_functions = [
            tf.function(function, jit_compile=True, autograph=False) for function in (self._act, self._learn)
        ]

    def advance(self, done: int, count: int, total: int) -> Experience:
        if not self._started:
            # Seeded by the iteration too, so that a resumed run does not replay its first episodes.
            env_seeds = np.random.default_rng([self._seed, done]).integers(2**31, size=len(self._envs))
            for index, env in enumerate(self._envs):
                seed = self._task_seed(index, done * self._settings.rollout_steps)
                _write(self._inputs, index, env.reset(int(env_seeds[index]) if seed is None else seed))
            self._check(self._inputs, done * self._settings.rollout_steps)
            self._started = True
        rewards, lasts, metrics = [], [], []
        for number in range(done, done + count):
            rollout = self._collect(number)
            metrics.append(self._compiled_learn(rollout, np.array([number, total], np.int64)))
            rewards.append(rollout.reward.sum(-1) if self._spec.members else rollout.reward)
            lasts.append(rollout.last)
        stacked = {name: np.array([one[name].numpy() for one in metrics]) for name in metrics[0]}
        return Experience(np.concatenate(rewards), np.concatenate(lasts), stacked)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _collect(self, number: int) -> Rollout:
        steps = self._settings.rollout_steps
        shape = (steps, len(self._envs))
        inputs, next_inputs = (zeros(self._spec.training_inputs, shape) for _ in range(2))
        first, last = np.zeros(shape, bool), np.zeros(shape, bool)
        reward = np.zeros(shape + self._spec.team_shape, np.float32)
        terminated = np.zeros(reward.shape, bool)
        extras = []
        for time in range(steps):
            _write(inputs, time, self._inputs)
            first[time] = self._first
            actions, step_extras = self._choose(number * steps + time)
            extras.append(step_extras)
            coming, sharing = number * steps + time + 1, self._settings.task_sharing
            round_ends = sharing is not None and coming % sharing[1] == 0
            for index, env in enumerate(self._envs):
                outcome = env.step({name: values[index] for name, values in actions.items()})
                here = time, index
                _write(next_inputs, here, outcome.inputs)
                ends = outcome.last or round_ends
                reward[here], terminated[here], last[here] = outcome.reward, outcome.terminated, ends
                _write(self._inputs, index, env.reset(self._task_seed(index, coming)) if ends else outcome.inputs)
            self._first = last[time]
            # Checked at once, since the next action would hand the fault back to the environment.
            seen = {name: values[time] for name, values in next_inputs.items()} | {"reward": reward[time]}
            self._check(seen, number * steps + time)
            if self._first.any():
                self._check(self._inputs, number * steps + time + 1)
        stacked = {name: np.stack([one[name] for one in extras]) for name in extras[0]}
        return Rollout(inputs, first, stacked, reward, terminated, last, next_inputs)

    def _task_seed(self, env: int, step: int) -> int | None:
        if sharing := self._settings.task_sharing:
            return int(np.random.default_rng([self._seed, env // sharing[0], step // sharing[1]]).integers(2**31))
        return None

    def _check(self, fields: Arrays, number: int) -> None:
        check_finite({name: values[None] for name, values in fields.items()}, number * len(self._envs))

    def _choose(self, number: int) -> tuple[Arrays, Arrays]:
        given = [*self._inputs.values(), self._first, np.int64(number)]
        arguments = [*map(tf.convert_to_tensor, given), self._state]
        if self._traced_act is None:
            self._traced_act = self._compiled_act.get_concrete_function(*arguments)
        action, self._state, extras = self._traced_act(*arguments)
        return _to_numpy(action), _to_numpy(extras)

    def _act(self, *arguments: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        *inputs, first, number, state = arguments
        timestep = TimeStep(dict(zip(self._inputs, inputs, strict=True)), first)
        return self._agent.act(
            timestep, where_rows(first, self._fresh_state, state), seeds.fold(self._act_seed, number)
        )

    def _learn(self, rollout: Rollout, counters: tf.Tensor) -> Tensors:
        number, total = tf.unstack(counters)
        return self._agent.learn(rollout, tf.cast(number / total, tf.float32), seeds.fold(self._learn_seed, number))


def _write(buffers: Arrays, index: int | tuple[int, int], values: Arrays) -> None:
    for name, buffer in buffers.items():
        buffer[index] = values[name]


def _to_numpy(tensors: Tensors) -> Arrays:
    return {name: value.numpy() for name, value in tensors.items()}
