"""Steps a compiled environment's copies from Python, all in one call."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.envs.batch import Buffers, EnvBatch, EpisodeMetrics
from tfrl.envs.compiled import CompiledEnv, episode_key, finite_metrics
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled, fast_call
from tfrl.tensors.rollout import Tensors


class CompiledBatch(EnvBatch):
    """Each copy plays one episode after a `reset`, and what it shows after that means nothing."""

    def __init__(self, env: CompiledEnv, count: int) -> None:
        self.buffers = Buffers.allocate(env.spec, count)

        def reset(key: tf.Tensor) -> tuple[Any, Tensors]:
            state = env.reset(seeds.fold(key, 0), count)
            return state, env.observe(state)

        def step(state: Any, action: Tensors, elapsed: tf.Tensor, key: tf.Tensor) -> tuple[Any, ...]:
            state, reward, _, last = env.advance(state, tf.fill([count], elapsed), action, seeds.fold(key, elapsed + 1))
            return state, env.observe(state), reward, last, env.metrics(state)

        self._reset, self._step = fast_call(compiled(reset)), fast_call(compiled(step))

    def reset(self) -> None:
        self._key, self._elapsed = episode_key(np.random.default_rng(self.buffers.seed[0])), 0
        self._is_over = np.zeros_like(self.buffers.last)
        self._state, inputs = self._reset(self._key)
        self._show(inputs)

    def step(self, cut: bool) -> EpisodeMetrics:
        buffers = self.buffers
        self._state, inputs, reward, last, metrics = self._step(
            self._state, buffers.action, np.int64(self._elapsed), self._key
        )
        self._elapsed += 1
        self._show(inputs)
        buffers.reward[...], buffers.last[...] = reward.numpy(), last.numpy() & ~self._is_over
        self._is_over |= buffers.last
        rows = buffers.last.nonzero()[0]
        columns = {name: values.numpy() for name, values in metrics.items()} if len(rows) else {}
        return [finite_metrics({name: values[row] for name, values in columns.items()}) for row in rows]

    def close(self) -> None:
        """It holds nothing."""

    def _show(self, inputs: Tensors) -> None:
        for name, values in self.buffers.inputs.items():
            values[...] = inputs[name].numpy()
