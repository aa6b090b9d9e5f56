"""Lets any agent see its latest observations together."""

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.policy.stacking import FrameStack, StackingPolicy
from tfrl.specs.env import ALIVE
from tfrl.tensors.rollout import Rollout, Tensors, TimeStep


class StackingAgent(Agent):
    """`inner` was built for the `stacked_spec`, and knows nothing of the stacking."""

    def __init__(self, inner: Agent, stack: FrameStack) -> None:
        self.inner, self._stack = inner, stack
        self.policy = StackingPolicy(inner.policy, stack)
        self.state_size, self.episodic = inner.state_size + stack.size, inner.episodic
        self.compiles_itself = inner.compiles_itself

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        state, history = tf.split(state, [self.inner.state_size, self._stack.size], -1)
        stacked, following = self._stack(timestep.inputs, history)
        if ALIVE in timestep.inputs:
            following = tf.where(timestep.inputs[ALIVE][..., None] > 0, following, history)
        action, state, extras = self.inner.act(timestep._replace(inputs=timestep.inputs | stacked), state, seed)
        return action, tf.concat([state, following], -1), extras | stacked

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        return self.inner.learn(self.stacked(rollout), progress, seed)

    def stacked(self, rollout: Rollout) -> Rollout:
        """The rollout as `inner` saw it."""
        extras, axis = dict(rollout.extras), rollout.reward.shape.rank
        stacked = {name: extras.pop(name) for name in self._stack.spec.observation_leaves}
        successors = {
            name: tf.stack([*tf.unstack(frames, axis=axis)[1:], rollout.next_inputs[name]], axis)
            for name, frames in stacked.items()
        }
        seen = {"inputs": rollout.inputs | stacked, "next_inputs": rollout.next_inputs | successors}
        return rollout._replace(**seen, extras=extras)

    def model_state(self) -> dict[str, list[tf.Variable]]:
        return self.inner.model_state()

    def training_state(self) -> dict[str, list[tf.Variable]]:
        return self.inner.training_state()

    def prepare(self) -> None:
        self.inner.prepare()

    def next_pause(self, done: int) -> int | None:
        return self.inner.next_pause(done)

    def pause(self, seed: tf.Tensor) -> None:
        self.inner.pause(seed)
