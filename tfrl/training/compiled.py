"""The compiled driver: environment steps, `act` and `learn` in one function, compiled with XLA."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.agents.building import StagedAgent
from tfrl.config.settings import Settings
from tfrl.envs.batch import EpisodeMetrics
from tfrl.envs.compiled import CompiledEnv, finite_metrics
from tfrl.envs.conditions.limits import Limits
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled, compiled_ahead, fast_call
from tfrl.tensors.kernels import has_gpu
from tfrl.tensors.loops import assign, scan, where_rows
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep
from tfrl.tensors.variables import State
from tfrl.training.driver import EPISODES, Driver, Experience, check_finite

_MOST_STEPS_PER_CALL = 2**16


class Episodes(NamedTuple):
    """The episodes in progress."""

    env_state: Any
    inputs: Tensors
    elapsed: tf.Tensor
    agent_state: tf.Tensor


class Step(NamedTuple):
    """One step of every copy, or with time as the first axis, all those of an iteration."""

    rollout: Rollout
    summaries: Tensors  # the environment's metrics, which hold where an episode ended
    before: Any  # what the driver keeps of the episodes as they were


class _Logged(NamedTuple):
    """Tensors are [time, envs]."""

    reward: tf.Tensor  # summed over a team
    last: tf.Tensor
    summaries: Tensors
    faults: Tensors


class CompiledDriver(Driver):
    resumes_episodes = True

    def __init__(
        self, staged: StagedAgent, settings: Settings, seed: int, env: CompiledEnv, limits: Limits | None = None
    ) -> None:
        super().__init__(staged, settings, seed, limits)
        self._env = env
        self._iteration_steps = settings.iteration_steps
        self.most_iterations = max(1, min(_MOST_STEPS_PER_CALL // self._iteration_steps, 4096))
        self._episodes = tf.nest.map_structure(tf.Variable, self._fresh_episodes(self._start_seed, 0))
        self.compiled_functions = [compiled(self._iterate, with_xla=not self._agent.compiles_itself)]
        self._call_iterate, self._call_collect = (
            fast_call(self.compiled_functions[0], is_small=False),
            fast_call(compiled(self._collect)),
        )

    @property
    def checkpointed(self) -> State:
        return {**super().checkpointed, EPISODES: self._episodes}

    def collect(self, number: int) -> tuple[Rollout, EpisodeMetrics]:
        rollout, logged = self._call_collect(tf.constant(number, tf.int64))
        check_finite({name: values.numpy() for name, values in logged.faults.items()}, number * self._iteration_steps)
        return rollout, _of_ended_episodes(logged.summaries, logged.last.numpy())

    def advance(self, done: int, count: int, total: int) -> Experience:
        logged, metrics = self._call_iterate(tf.constant([done, count, total], tf.int64))
        experience = Experience(
            logged.reward.numpy()[:count].reshape(-1, self._settings.num_envs),
            logged.last.numpy()[:count].reshape(-1, self._settings.num_envs),
            {name: values.numpy()[:count] for name, values in metrics.items()},
            _of_ended_episodes(logged.summaries, logged.last.numpy()[:count]),
        )
        seen = {name: values.numpy()[:count].reshape(experience.last.shape) for name, values in logged.faults.items()}
        check_finite(seen | {"reward": experience.reward}, done * self._iteration_steps)
        return experience

    def _is_waiting(self, number: tf.Tensor) -> tf.Tensor | None:
        """The copies whose episode starts over after this step of the run, unlogged."""
        return None

    def _kept(self, episodes: Episodes) -> Any:
        return ()

    def _learn_from_steps(self, steps: Step, number: tf.Tensor, total: tf.Tensor) -> Tensors:
        return self._learn_from(steps.rollout, number, total)

    def _fresh_episodes(self, seed: tf.Tensor, step: tf.Tensor | int) -> Episodes:
        if sharing := self._settings.task_sharing:
            copies, steps = sharing
            tasks = self._env.reset(seeds.fold(self._start_seed, step // steps), self._settings.num_envs // copies)
            env_state = tf.nest.map_structure(lambda part: tf.repeat(part, copies, 0), tasks)
        else:
            env_state = self._env.reset(seed, self._settings.num_envs)
        elapsed = tf.zeros([self._settings.num_envs], tf.int64)
        return Episodes(env_state, self._env.observe(env_state), elapsed, self._fresh_state)

    def _iterate(self, counters: tf.Tensor) -> tuple[_Logged, Tensors]:
        done, count, total = tf.unstack(counters)
        play = compiled_ahead(self._play) if self._agent.compiles_itself else self._play

        def iteration(episodes: Episodes, index: tf.Tensor) -> tuple[Episodes, Any]:
            number = done + tf.cast(index, tf.int64)
            episodes, steps, logged = play(episodes, number)
            return episodes, (logged, self._learn_from_steps(steps, number, total))

        episodes = tf.nest.map_structure(tf.convert_to_tensor, self._episodes)
        episodes, results = scan(iteration, episodes, self.most_iterations, stop=tf.cast(count, tf.int32))
        assign(self._episodes, episodes)
        return results

    def _collect(self, number: tf.Tensor) -> tuple[Rollout, _Logged]:
        episodes, steps, logged = self._play(tf.nest.map_structure(tf.convert_to_tensor, self._episodes), number)
        assign(self._episodes, episodes)
        return steps.rollout, logged

    def _play(self, episodes: Episodes, number: tf.Tensor) -> tuple[Episodes, Step, _Logged]:
        length = self._settings.rollout_steps
        episodes, steps = scan(
            lambda episodes, time: self._step(episodes, number * length + tf.cast(time, tf.int64)), episodes, length
        )
        rollout = steps.rollout
        reward, last = tf.reduce_sum(rollout.reward, -1) if self._env.spec.members else rollout.reward, rollout.last
        if (waiting := self._is_waiting(number * length + tf.range(length, dtype=tf.int64)[:, None])) is not None:
            reward, last = reward * tf.cast(~waiting, tf.float32), last & ~waiting
        return episodes, steps, _Logged(reward, last, steps.summaries, _faults(rollout))

    def _transition(self, episodes: Episodes, number: tf.Tensor) -> tuple[Episodes, Rollout]:
        """One step, before any reset."""
        timestep = TimeStep(episodes.inputs, episodes.elapsed == 0)
        action, agent_state, extras = self._staged.act(
            timestep, episodes.agent_state, seeds.fold(self._act_seed, number)
        )
        seed = seeds.fold(seeds.fold(self._env_seed, number), 0)
        state, reward, terminated, last = self._env.advance(episodes.env_state, episodes.elapsed, action, seed)
        after = Episodes(state, self._env.observe(state), episodes.elapsed + 1, agent_state)
        return after, Rollout(timestep.inputs, timestep.first, extras, reward, terminated, last, after.inputs)

    def _step(self, episodes: Episodes, number: tf.Tensor) -> tuple[Episodes, Step]:
        going_on, rollout = self._transition(episodes, number)
        state, last, seed = going_on.env_state, rollout.last, seeds.fold(self._env_seed, number)
        if sharing := self._settings.task_sharing:
            last |= (number + 1) % sharing[1] == 0
        if (waiting := self._is_waiting(number)) is not None:
            last |= waiting

        def summaries() -> Tensors:
            return {name: tf.cast(values, tf.float32) for name, values in self._env.metrics(state).items()}

        def restart() -> tuple[Episodes, Tensors]:
            return where_rows(last, self._fresh_episodes(seeds.fold(seed, 1), number + 1), going_on), summaries()

        def go_on() -> tuple[Episodes, Tensors]:
            return going_on, tf.nest.map_structure(tf.zeros_like, summaries())

        # To take a branch on a GPU, XLA copies the condition to the host and waits for it.
        following, metrics = restart() if has_gpu() else tf.cond(tf.reduce_any(last), restart, go_on)
        return following, Step(rollout._replace(last=last), metrics, self._kept(episodes))


def _faults(rollout: Rollout) -> Tensors:
    """For each float input, [time, envs] with 0 where all that the environment showed in that step was finite."""

    def fault(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.where(tf.math.is_finite(values), 0.0, values), list(range(2, values.shape.rank)))

    floats = [name for name, values in rollout.inputs.items() if values.dtype == tf.float32]
    return {name: fault(rollout.inputs[name]) + fault(rollout.next_inputs[name]) for name in floats}


def _of_ended_episodes(summaries: Tensors, last: np.ndarray) -> EpisodeMetrics:
    columns = [values.numpy()[: len(last)][last].tolist() for values in summaries.values()]
    return [finite_metrics(dict(zip(summaries, row, strict=True))) for row in zip(*columns, strict=True)]
