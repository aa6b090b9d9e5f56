"""The host driver: steps Python environments, and calls the agent's compiled `act` and `learn`."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfrl.agents.building import StagedAgent
from tfrl.config.settings import Settings
from tfrl.envs.batch import NO_SEED, EnvBatch, EpisodeMetrics
from tfrl.envs.conditions.limits import Limits
from tfrl.specs.contract import NEXT_STATE
from tfrl.specs.spaces import Arrays
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled, fast_call
from tfrl.tensors.loops import where_rows
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.training.driver import Driver, Experience, check_finite

_EXTRA = "extra/"


class HostDriver(Driver):
    most_iterations = 64
    can_lend = True
    resumes_episodes = False  # a Python environment's insides cannot be saved without pickling it

    def __init__(
        self,
        staged: StagedAgent,
        settings: Settings,
        seed: int,
        make_envs: Callable[[], EnvBatch],
        limits: Limits | None = None,
    ) -> None:
        super().__init__(staged, settings, seed, limits)
        self._seed, self._make_envs, self._started, self._is_open = seed, make_envs, False, False
        self._states = [self._fresh_state] if staged.state_size else []  # even an empty tensor costs each call time
        self._moment = np.ones(1 + settings.num_envs, np.int64)  # the step's number, then each copy's `first`
        self.compiled_functions = [compiled(self._act), compiled(self._learn, with_xla=not self._agent.compiles_itself)]
        self._call_act = fast_call(self.compiled_functions[0])
        self._call_learn = fast_call(self.compiled_functions[1], is_small=not self._agent.compiles_itself)

    def open(self) -> None:
        if not self._is_open:
            self._envs, self._is_open = self._make_envs(), True

    def lend(self) -> EnvBatch:
        self._started, self._moment[1:] = False, 1
        return self._envs

    def advance(self, done: int, count: int, total: int) -> Experience:
        rewards, lasts, metrics, ended = [], [], [], []
        for number in range(done, done + count):
            rollout, episode_metrics = self.collect(number)
            ended += episode_metrics
            metrics.append(self._call_learn(rollout, np.array([number, total], np.int64)))
            rewards.append(rollout.reward.sum(-1) if rollout.reward.ndim > 2 else rollout.reward)
            lasts.append(rollout.last)
        stacked = {name: np.array([one[name].numpy() for one in metrics]) for name in metrics[0]}
        return Experience(np.concatenate(rewards), np.concatenate(lasts), stacked, ended)

    def collect(self, number: int) -> tuple[Rollout, EpisodeMetrics]:
        self.open()
        steps, buffers, sharing = self._settings.rollout_steps, self._envs.buffers, self._settings.task_sharing
        if not self._started:
            self._start(number)

        def history(values: np.ndarray) -> np.ndarray:
            return np.empty((steps, *values.shape), values.dtype)

        now = Rollout(buffers.inputs, self._moment[1:], {}, *buffers[4:], buffers.next_inputs)
        rollout = tf.nest.map_structure(history, now._replace(first=buffers.last))
        pairs = list(zip(tf.nest.flatten(rollout), tf.nest.flatten(now), strict=True))
        before, after = pairs[: len(buffers.inputs) + 1], pairs[len(buffers.inputs) + 1 :]
        outcome = buffers.next_inputs | {"reward": buffers.reward}
        outputs, ended = [], []
        for time, step in enumerate(range(number * steps, (number + 1) * steps)):
            for kept, values in before:
                kept[time] = values
            outputs.append(self._choose(step))
            if cut := sharing is not None and (step + 1) % sharing[1] == 0:
                self._seed_tasks(step + 1)
            ended += self._envs.step(cut)
            for kept, values in after:
                kept[time] = values
            self._moment[1:] = buffers.last
            # Checked at once, since the next action would hand the fault back to the environment.
            self._check(outcome, step)
            self._check(buffers.inputs, step + 1)
        for name in (name for name in outputs[0] if name.startswith(_EXTRA)):
            rollout.extras[name.removeprefix(_EXTRA)] = np.array([one[name].numpy() for one in outputs])
        return rollout, ended

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._envs.close()

    def _start(self, number: int) -> None:
        """Seeded by the iteration too, so that a resumed run does not replay its first episodes."""
        buffers, step = self._envs.buffers, number * self._settings.rollout_steps
        buffers.seed[:] = np.random.default_rng([self._seed, number]).integers(2**31, size=len(buffers.seed))
        if self._settings.task_sharing:
            self._seed_tasks(step)
        self._envs.reset()
        if not self._settings.task_sharing:
            buffers.seed[:] = NO_SEED
        self._check(buffers.inputs, step)
        self._started = True

    def _seed_tasks(self, step: int) -> None:
        copies, steps = self._settings.task_sharing or (1, 1)
        seed = self._envs.buffers.seed
        seed[:] = [
            np.random.default_rng([self._seed, env // copies, step // steps]).integers(2**31)
            for env in range(len(seed))
        ]

    def _check(self, fields: Arrays, step: int) -> None:
        for values in fields.values():
            if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
                check_finite({name: values[None] for name, values in fields.items()}, step * len(values))

    def _choose(self, step: int) -> Tensors:
        """Fills in the actions, and returns the outputs that hold the extras."""
        self._moment[0], buffers = step, self._envs.buffers
        outputs = self._call_act(buffers.inputs, self._moment, *self._states)
        if self._states:
            self._states = [outputs.pop(NEXT_STATE)]
        for name, values in buffers.action.items():
            values[...] = outputs.pop(name).numpy()
        return outputs

    def _act(self, inputs: Tensors, moment: tf.Tensor, *states: tf.Tensor) -> Tensors:
        first, seed = moment[1:] > 0, seeds.fold(self._act_seed, moment[0])
        fresh = tf.zeros(self._fresh_state.shape)  # capturing the tensor itself would add an argument to each call
        state = where_rows(first, fresh, states[0]) if states else fresh
        action, state, extras = self._staged.act(TimeStep(inputs, first), state, seed)
        return action | ({NEXT_STATE: state} if states else {}) | {_EXTRA + name: one for name, one in extras.items()}

    def _learn(self, rollout: Rollout, counters: tf.Tensor) -> Tensors:
        return self._learn_from(rollout, *tf.unstack(counters))
