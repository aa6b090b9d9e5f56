"""A compiled environment under `vary` and `limits`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.envs.conditions.limits import PASSED, Limits
from tfrl.envs.conditions.mismatch import Mismatch
from tfrl.specs.env import WATCHED
from tfrl.support.errors import InputError
from tfrl.tensors import seeds
from tfrl.tensors.loops import where_rows
from tfrl.tensors.rollout import Tensors

_DRAWS, _NOISE = 10_034, 10_035  # uses of a seed, of which the environment's own count from 0
Step = tuple[Any, tf.Tensor, tf.Tensor]


class _Wrapper(CompiledEnv):
    """Its state holds the environment's under "plant"."""

    def __init__(self, env: CompiledEnv) -> None:
        self._env, self.spec, self.step_limit, self.baselines = env, env.spec, env.step_limit, env.baselines

    def _plant(self, state: Any) -> CompiledEnv:
        return self._env

    def metrics(self, state: Any) -> Tensors:
        return self._plant(state).metrics(state["plant"])

    def info(self, state: Any) -> Tensors:
        return self._plant(state).info(state["plant"])

    def baseline_action(self, name: str, state: Any, seed: tf.Tensor) -> Tensors | None:
        return self._plant(state).baseline_action(name, state["plant"], seed)

    def render(self, state: Any) -> np.ndarray:
        return self._env.render(state["plant"])


class Watched(_Wrapper):
    """As its namesake for Python environments."""

    def __init__(self, env: CompiledEnv, limits: Limits) -> None:
        super().__init__(env)
        self._limits, self.spec = limits, replace(env.spec, watched_size=len(limits.each))

    def reset(self, seed: tf.Tensor, batch: int) -> Any:
        values = tf.tile(self._limits.bounds[None], [batch, 1])
        return {"plant": self._env.reset(seed, batch), "values": values, "peaks": tf.fill(values.shape, tf.float32.min)}

    def observe(self, state: Any) -> Tensors:
        return self._env.observe(state["plant"]) | {WATCHED: state["values"]}

    def step(self, state: Any, action: Tensors, seed: tf.Tensor) -> Step:
        return self._watch(state, *self._env.step(state["plant"], action, seed))

    def baseline_step(self, name: str, state: Any, seed: tf.Tensor) -> Step:
        return self._watch(state, *self._env.baseline_step(name, state["plant"], seed))

    def metrics(self, state: Any) -> Tensors:
        peaks = state["peaks"] * self._limits.signs
        own = {one.metric: peaks[:, index] for index, one in enumerate(self._limits.each)}
        return (
            super().metrics(state)
            | {PASSED: tf.cast(tf.reduce_any(self._limits.excess(peaks) > 0, 1), tf.float32)}
            | own
        )

    def _watch(self, state: Any, plant: Any, reward: tf.Tensor, terminated: tf.Tensor) -> Step:
        info, inputs, batch = self._env.info(plant), self._env.observe(plant), reward.shape[0]
        flat = tf.concat(
            [tf.reshape(tf.cast(inputs[name], tf.float32), [batch, -1]) for name in self.spec.observation_leaves], 1
        )
        columns = [info[one.name] if one.place is None else flat[:, one.place] for one in self._limits.each]
        values = tf.stack([tf.cast(column, tf.float32) for column in columns], 1)
        peaks = tf.maximum(state["peaks"], values * self._limits.signs)
        return {"plant": plant, "values": values, "peaks": peaks}, reward, terminated


class Varied(_Wrapper):
    """`make` builds the environment with some of its arguments as tensors, which hold a value for each episode."""

    def __init__(self, make: Callable[[Mapping[str, Any]], CompiledEnv], mismatch: Mismatch) -> None:
        super().__init__(make({}))
        self._make, self._mismatch = make, mismatch

    def _plant(self, state: Any) -> CompiledEnv:
        arguments = self._mismatch.arguments_of(state["drawn"])
        return self._make(arguments) if arguments else self._env

    def reset(self, seed: tf.Tensor, batch: int) -> Any:
        mismatch, draws = self._mismatch, seeds.fold(seed, _DRAWS)
        state = {
            "drawn": mismatch.draw(lambda shape, number: seeds.uniform([batch, *shape], seeds.fold(draws, number)))
        }
        infos = self.spec.action_outputs.items() if mismatch.longest_delay else ()
        # The commands that are still on their way, the newest first.
        pipe = {name: tf.zeros([batch, mismatch.longest_delay, *info.shape], info.dtype) for name, info in infos}
        plant = self._plant(state).reset(seed, batch)
        return state | {"plant": plant, "pipe": pipe, "steps": tf.zeros([batch]), "normal": self._normal(seed, batch)}

    def observe(self, state: Any) -> Tensors:
        inputs, normal = self._plant(state).observe(state["plant"]), state["normal"]
        return {
            name: self._mismatch.sensed(name, values, state["drawn"], normal.get(name))
            for name, values in inputs.items()
        }

    def step(self, state: Any, action: Tensors, seed: tf.Tensor) -> Step:
        drawn, steps, applied, pipe = state["drawn"], state["steps"], {}, {}
        for name, info in self.spec.action_outputs.items():
            has_set_in = tf.reshape(tf.cast(steps >= drawn.get("onset", 0), tf.float32), [-1, *[1] * len(info.shape)])
            applied[name] = self._mismatch.actuated(name, action[name], drawn, has_set_in, tf.clip_by_value)
            if name in state["pipe"]:
                newest = applied[name][:, None]
                commands = tf.concat([newest, where_rows(steps > 0, state["pipe"][name], newest)], 1)
                applied[name] = tf.gather(commands, tf.cast(drawn["delay"], tf.int32), batch_dims=1)
                pipe[name] = commands[:, :-1]
        plant, reward, terminated = self._plant(state).step(state["plant"], applied, seed)
        following = {"plant": plant, "pipe": pipe, "steps": steps + 1, "normal": self._normal(seed, steps.shape[0])}
        return state | following, reward, terminated

    def baseline_step(self, name: str, state: Any, seed: tf.Tensor) -> Step:
        if (action := self.baseline_action(name, state, seed)) is None:
            raise InputError(
                f"The baseline {name} takes no action that could be varied. Leave it out, or vary and --stress."
            )
        return self.step(state, action, seed)

    def _normal(self, seed: tf.Tensor, batch: int) -> Tensors:
        noisy = enumerate(self._mismatch.noisy.items())
        return {
            name: seeds.normal([batch, *shape], seeds.fold(seeds.fold(seed, _NOISE), number))
            for number, (name, shape) in noisy
        }
