"""Frame stacking. The earlier observations travel in `state`, so an exported policy takes one observation at a time."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.policy.encoding import is_finite
from tfrl.policy.model import Policy
from tfrl.specs import spaces
from tfrl.specs.contract import NEXT_STATE, STATE, VALID, Contract
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.spaces import Leaf
from tfrl.tensors.rollout import Tensors


def stacked_spec(spec: EnvSpec, frames: int) -> EnvSpec:
    """Every observation leaf gains an axis of frames, oldest first, after the agents'."""
    axis = len(spec.team_shape)

    def stacked(_: str, leaf: Leaf) -> Leaf:
        low, high = (np.stack([bound] * frames, axis) for bound in (leaf.low, leaf.high))
        return Leaf(low, high, leaf.dtype, leaf.discrete)

    members = {name: stacked_spec(member, frames) for name, member in spec.members.items()}
    observation = spaces.rebuild(spec.observation, "", stacked)
    return EnvSpec(observation, spec.action, spec.masked, members, spec.global_state_size, frames)


class FrameStack:
    """A history holds each leaf's earlier frames, then a 1. Zeros stand for copies of an episode's first frame."""

    def __init__(self, spec: EnvSpec, frames: int) -> None:
        self.spec, self.frames = spec, frames
        self._leaves = {name: leaf for name, (_, leaf) in spec.observation_leaves.items()}
        self.size = 1 + (frames - 1) * sum(flat_size(spec, leaf) for leaf in self._leaves.values())

    def __call__(self, inputs: Tensors, history: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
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


class StackingPolicy(Policy):
    """Shows a policy that was made for the `stacked_spec` its frames."""

    def __init__(self, inner: Policy, stack: FrameStack) -> None:
        self._inner, self._stack = inner, stack
        self.head = inner.head
        self.contract = Contract(stack.spec, {**inner.contract.state_layout, "frames": stack.size})

    def outputs(self, inputs: Tensors, checks: Sequence[tf.Tensor] = ()) -> Tensors:
        width = self._inner.contract.state_size
        history = inputs[STATE][..., width:] if width else inputs[STATE]
        stacked, following = self._stack(inputs, history)
        given = inputs | stacked | ({STATE: inputs[STATE][..., :width]} if width else {})
        outputs = self._inner.outputs(
            {name: given[name] for name in self._inner.contract.inputs}, [*checks, is_finite(history)]
        )
        following = tf.where(outputs[VALID][..., None] > 0, following, history)
        return outputs | {NEXT_STATE: tf.concat([outputs[NEXT_STATE], following], -1) if width else following}

    def for_agent(self, name: str) -> Policy:
        member = self._inner.for_agent(name)
        return StackingPolicy(member, FrameStack(self._stack.spec.members[name], self._stack.frames))
