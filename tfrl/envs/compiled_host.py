"""Steps a compiled environment from Python, with each episode as a batch of one, so that its seed alone decides it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv, episode_key, finite_metrics
from tfrl.envs.host import MOST_COMPILED_COPIES, HostEnv, Outcome
from tfrl.specs.spaces import Arrays
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled, fast_call
from tfrl.tensors.loops import scan, take_rows
from tfrl.tensors.packing import packed, unpacked
from tfrl.tensors.rollout import Tensors

_MOST_BYTES_TOGETHER = 4096  # of one episode's state, beyond which copying all rows costs more than it saves
_TICK = np.array([0, 1])  # of a clock
_Step = Callable[[Any, Tensors, tf.Tensor], tuple[Any, tf.Tensor, tf.Tensor]]
# All that a step gives, by group and name. Rebuilding a nested result would take longer than a small plant's step.
_Flat = dict[tuple[str, str], Any]


class EpisodePrograms:
    """What all copies of one environment call. A state is `packed`, and a clock is the episode's key and its steps."""

    def __init__(self, env: CompiledEnv) -> None:
        self._env, self._baseline_steps, self._baseline_actions = env, dict[str, Any](), dict[str, Any]()
        self.reset, self.step = fast_call(compiled(self._reset)), fast_call(compiled(partial(self._step, env.step)))
        self.step_rows = fast_call(compiled(self._step_rows))

    def baseline_step(self, name: str) -> Callable[..., Any]:
        if name not in self._baseline_steps:
            step = partial(self._step, lambda state, _, seed: self._env.baseline_step(name, state, seed))
            self._baseline_steps[name] = fast_call(compiled(step))
        return self._baseline_steps[name]

    def baseline_action(self, name: str) -> Callable[..., Any]:
        def choose(state: Tensors, clock: tf.Tensor) -> Tensors:
            seed = seeds.fold(clock[0], clock[1] + 1)
            return _first(self._env.baseline_action(name, self.unpacked(state), seed) or {})

        if name not in self._baseline_actions:
            self._baseline_actions[name] = compiled(choose)
        return self._baseline_actions[name]

    def unpacked(self, state: Tensors) -> Any:
        return unpacked(tf.nest.map_structure(tf.convert_to_tensor, state), self._like)

    def _reset(self, key: tf.Tensor) -> tuple[Tensors, Tensors]:
        state = self._env.reset(seeds.fold(key, 0), 1)
        self._like = tf.nest.map_structure(tf.TensorSpec.from_tensor, state)
        return packed(state), _first(self._env.observe(state))

    def _step(self, step: _Step, state: Tensors, clock: tf.Tensor, action: Tensors) -> _Flat:
        env, batch, (key, elapsed) = self._env, {name: one[None] for name, one in action.items()}, tf.unstack(clock)
        after, reward, terminated = step(self.unpacked(state), batch, seeds.fold(key, elapsed + 1))
        ending = {"reward": reward, "terminated": terminated, "last": env.is_last(terminated, elapsed)}
        groups = {"inputs": env.observe(after), "ending": ending, "metrics": env.metrics(after)}
        flat = {(group, name): one[0] for group, parts in groups.items() for name, one in parts.items()}
        return flat | {("state", name): matrix for name, matrix in packed(after).items()}

    def _step_rows(self, states: Tensors, clocks: tf.Tensor, actions: Tensors, count: tf.Tensor) -> _Flat:
        """`step` for each of the first `count` rows."""

        def step(_: tuple[()], row: tf.Tensor) -> tuple[tuple[()], Any]:
            return (), self._step(self._env.step, *take_rows((states, clocks, actions), row))

        return scan(step, (), clocks.shape[0], stop=count)[1]


class CompiledHostEnv(HostEnv):
    def __init__(self, env: CompiledEnv) -> None:
        self.env, self.spec, self.step_limit = env, env.spec, env.step_limit
        self._programs: EpisodePrograms = vars(env).get("_episode_programs") or EpisodePrograms(env)
        vars(env)["_episode_programs"] = self._programs
        self._rng = np.random.default_rng()

    @property
    def state(self) -> Any:
        return self._programs.unpacked(self._packed)

    @state.setter
    def state(self, state: Any) -> None:
        self._packed = _in_numpy(packed(state))

    def reset(self, seed: int | None) -> Arrays:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        key = episode_key(self._rng)
        self._clock = np.array([key, 0], np.int64)
        self._packed, inputs = map(_in_numpy, self._programs.reset(key))
        return inputs

    def step(self, action: Arrays) -> Outcome:
        given = {name: np.asarray(action[name], info.dtype) for name, info in self.spec.action_outputs.items()}
        return self._advanced(_in_numpy(self._programs.step(self._packed, self._clock, given)))

    @classmethod
    def step_each(cls, envs: Sequence[Self], actions: Sequence[Arrays]) -> Iterable[Outcome]:
        """In one call, which costs little more than one for a single copy."""
        first = envs[0]
        is_small = sum(matrix.nbytes for matrix in first._packed.values()) <= _MOST_BYTES_TOGETHER
        if not is_small or not 1 < len(envs) <= MOST_COMPILED_COPIES or any(env.env is not first.env for env in envs):
            return super().step_each(envs, actions)
        states = {name: _padded([env._packed[name] for env in envs], name) for name in first._packed}
        infos = first.spec.action_outputs.items()
        given = {name: _padded([action[name] for action in actions], info.dtype) for name, info in infos}
        clocks = _padded([env._clock for env in envs], "int64")
        stepped = _in_numpy(first._programs.step_rows(states, clocks, given, np.int32(len(envs))))
        return [env._advanced({key: rows[row] for key, rows in stepped.items()}) for row, env in enumerate(envs)]

    def baseline_step(self, name: str) -> Outcome:
        return self._advanced(_in_numpy(self._programs.baseline_step(name)(self._packed, self._clock, {})))

    def baseline_action(self, name: str) -> Arrays | None:
        return _in_numpy(self._programs.baseline_action(name)(self._packed, self._clock)) or None

    def render(self) -> np.ndarray:
        return self.env.render(self.state)

    def _advanced(self, stepped: _Flat) -> Outcome:
        groups = defaultdict[str, Arrays](dict)
        for (group, name), values in stepped.items():
            groups[group][name] = values
        self._packed, self._clock, ending = groups["state"], self._clock + _TICK, groups["ending"]
        metrics = finite_metrics(groups["metrics"]) if ending["last"] else {}
        return Outcome(groups["inputs"], ending["reward"], ending["terminated"], bool(ending["last"]), metrics)


def _first(values: Any) -> Any:
    return tf.nest.map_structure(lambda part: part[0], values)


def _in_numpy(tensors: Any) -> dict[Any, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _padded(rows: Sequence[np.ndarray], dtype: str) -> np.ndarray:
    """To one size, so that one program serves any number of copies."""
    array = np.zeros((MOST_COMPILED_COPIES, *np.shape(rows[0])), dtype)
    array[: len(rows)] = rows
    return array
