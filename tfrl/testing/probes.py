"""Compiled environments whose right answers are known. They run on both drivers, for one agent or a team."""

from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, MASK, EnvSpec
from tfrl.specs.spaces import Space
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors

CENTRE, SPREAD = np.array([[1000, 0.001], [50, 1e-4]], np.float32)
_Step: TypeAlias = tuple[Tensors, tf.Tensor, tf.Tensor]


class Probe(CompiledEnv):
    """Shows a cue and a stage. Actions are -1, 0 or 1, or lie in a lopsided Box.

    For an agent that needs other observations, override `shown_space` and `show`.
    """

    masked = False

    def __init__(self, continuous: bool = False, agents: int = 0) -> None:
        action = spaces.box([0, -5], [1, 20], (2,)) if continuous else spaces.discrete(3, start=-1)
        alone = EnvSpec(self.shown_space(), action, self.masked and not continuous)
        self.spec = teams.team_spec({f"agent_{n}": alone for n in range(agents)}) if agents else alone
        self.continuous = continuous

    def reset(self, seed: tf.Tensor, batch: int) -> Tensors:
        shape = [batch, *self.spec.team_shape]
        return {"cue": tf.where(seeds.uniform(shape, seed) < 0.5, -1.0, 1.0), "stage": tf.zeros(shape, tf.int64)}

    def shown_space(self) -> Space:
        return {"sensor": spaces.box(-np.inf, np.inf, (2,)), "stage": spaces.discrete(2)}

    def show(self, cue: tf.Tensor, stage: tf.Tensor) -> Tensors:
        # Only the tiny sensor tells the cue, so nothing is learned without normalisation.
        sensor = CENTRE + SPREAD * tf.stack([tf.zeros_like(cue), cue], -1)
        return {"observation_sensor": sensor, "observation_stage": stage}

    def observe(self, state: Tensors) -> Tensors:
        cue = state["cue"]
        inputs = self.show(cue, state["stage"])
        if self.spec.masked:
            inputs[MASK] = tf.stack([tf.ones_like(cue), tf.zeros_like(cue), tf.ones_like(cue)], -1)
        return inputs | ({ALIVE: tf.ones_like(cue)} if self.spec.members else {})

    def lean(self, action: Tensors) -> tf.Tensor:
        """The action on a scale of -1 to 1."""
        return (action["action"][..., 1] - 7.5) / 12.5 if self.continuous else tf.cast(action["action"], tf.float32)


class Match(Probe):
    """One step, which pays 1 for leaning as the cue does. An action that is not allowed pays NaN, ending training."""

    masked = True
    step_limit = 1

    def step(self, state: Tensors, action: Tensors, seed: tf.Tensor) -> _Step:
        lean, values = self.lean(action), action["action"]
        allowed = tf.reduce_all((values >= [0, -5]) & (values <= [1, 20]), -1) if self.continuous else lean != 0
        return state, tf.where(allowed, lean * state["cue"], np.nan), tf.ones_like(lean, tf.bool)


class Constant(Probe):
    """One state and a reward of 1. With gamma 0.9 it is worth 10 if only truncated, and otherwise 1."""

    step_limit = 1

    def __init__(self, terminates: bool, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.terminates = terminates

    def reset(self, seed: tf.Tensor, batch: int) -> Tensors:
        return tf.nest.map_structure(tf.zeros_like, super().reset(seed, batch))

    def step(self, state: Tensors, action: Tensors, seed: tf.Tensor) -> _Step:
        return state, tf.ones_like(state["cue"]), tf.fill(state["cue"].shape, self.terminates)


class Patience(Probe):
    """Leaning right costs 1 now and pays 2 a step later, so the best return is 1 and the greedy one is -1."""

    step_limit = 2

    def step(self, state: Tensors, action: Tensors, seed: tf.Tensor) -> _Step:
        late = state["stage"] == 1
        reward = tf.where(late, 2 * state["cue"], -self.lean(action))
        return {"cue": self.lean(action), "stage": tf.ones_like(state["stage"])}, reward, late
