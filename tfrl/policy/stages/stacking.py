"""`frame_stack`. The earlier observations travel in `state`, so an exported policy takes one observation at a time."""

from typing import TYPE_CHECKING, Self

import numpy as np
import tensorflow as tf

from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.encoding import is_finite
from tfrl.policy.memory import is_plausible
from tfrl.policy.stages.base import Stage
from tfrl.specs.elements import observed_leaves
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.frames import stacked_spec
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from tfrl.policy.pipeline import Pipeline

_FRAMES = "frames"


class FrameStack(Stage):
    """Its memory holds each leaf's earlier frames, then a 1. Zeros stand for copies of an episode's first frame.

    It is the last stage, so the agent sees its very frames, and a rollout need not hold them twice.
    """

    needs_memory_for_successor = False

    def __init__(self, spec: EnvSpec, frames: int) -> None:
        super().__init__(spec, "frame_stack")
        self.frames, self._leaves = frames, observed_leaves(spec)
        self.state_layout = {_FRAMES: 1 + (frames - 1) * sum(flat_size(spec, leaf) for leaf in self._leaves.values())}
        self.output_spec = stacked_spec(spec, frames)

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        return cls(earlier.output_spec, settings.frame_stack) if settings.frame_stack > 1 else None

    def memory_checks(self, memory: Tensors) -> list[tf.Tensor]:
        """Runtimes differ in what they make of a number that is too large for its integer type."""
        history, used = memory[_FRAMES], 0
        checks = [is_plausible(history[..., -1:], 1.0)]
        for leaf in self._leaves.values():
            width = (self.frames - 1) * flat_size(self.spec, leaf)
            if leaf.discrete or leaf.dtype == np.uint8:
                largest = float(leaf.high.max() - leaf.low.min()) if leaf.discrete else 255.0
                earlier = history[..., used : used + width]
                checks.append((earlier >= 0) & (earlier <= largest))
            used += width
        return checks

    def observe(self, inputs: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        team_shape, history = self.spec.team_shape, memory[_FRAMES]
        started = history[..., -1:]
        stacked, kept, used = {}, [], 0
        for name, leaf in self._leaves.items():
            size, dtype = flat_size(self.spec, leaf), inputs[name].dtype
            start = int(leaf.low.min()) if leaf.discrete else 0  # float32 would round large codes
            newest = tf.reshape(inputs[name], [-1, *team_shape, size])
            newest = tf.cast(newest - start if start else newest, tf.float32)
            earlier = history[..., used : used + (self.frames - 1) * size]
            used += earlier.shape[-1]
            earlier = tf.where(started > 0, earlier, tf.concat([newest] * (self.frames - 1), -1))
            frames = tf.concat([earlier, newest], -1)
            kept.append(frames[..., size:])
            shape = [-1, *team_shape, self.frames, *leaf.shape[len(team_shape) :]]
            frames = tf.cast(tf.reshape(frames, shape), dtype)
            stacked[name] = frames + start if start else frames
        history = tf.concat([*kept, tf.cast(is_finite(started), tf.float32)], -1)
        return inputs | stacked, memory | {_FRAMES: history}

    def observe_successor(self, inputs: Tensors, memory: Tensors, seen: Tensors) -> tuple[Tensors, Tensors]:
        axis = 1 + len(self.spec.team_shape)
        stacked = {
            name: tf.stack([*tf.unstack(seen[name], axis=axis)[1:], inputs[name]], axis) for name in self._leaves
        }
        return inputs | stacked, memory
