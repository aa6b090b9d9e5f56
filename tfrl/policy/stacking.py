"""Frame stacking. The earlier observations travel in `state`, so an exported policy takes one observation at a time."""

import tensorflow as tf

from tfrl.networks.base import Layer
from tfrl.policy.encoding import is_finite
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.tensors.rollout import Rollout, Tensors


class FrameStack(Layer):
    """A history holds each leaf's earlier frames, then a 1. Zeros stand for copies of an episode's first frame."""

    def __init__(self, spec: EnvSpec, frames: int) -> None:
        super().__init__("frame_stack")
        self.spec, self.frames = spec, frames
        self._leaves = {name: leaf for name, (_, leaf) in spec.observation_leaves.items()}
        self.size = 1 + (frames - 1) * sum(flat_size(spec, leaf) for leaf in self._leaves.values())
        self.output_shape = (None, *spec.team_shape, self.size)

    def call(self, inputs: Tensors, history: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        """The stacked observations, and the next history. Tensors are [batch, (agents,) ...]."""
        team_shape, started = self.spec.team_shape, history[..., -1:]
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
        return stacked, tf.concat([*kept, tf.cast(is_finite(started), tf.float32)], -1)

    def stacked(self, rollout: Rollout) -> Rollout:
        """The rollout as the agent saw it, given the stacked observations among its extras."""
        extras, axis = dict(rollout.extras), rollout.reward.shape.rank
        stacked = {name: extras.pop(name) for name in self._leaves}
        successors = {
            name: tf.stack([*tf.unstack(frames, axis=axis)[1:], rollout.next_inputs[name]], axis)
            for name, frames in stacked.items()
        }
        seen = {"inputs": rollout.inputs | stacked, "next_inputs": rollout.next_inputs | successors}
        return rollout._replace(**seen, extras=extras)
