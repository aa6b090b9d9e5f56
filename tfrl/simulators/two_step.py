"""The two-step game of Rashid et al. (2018), whose best plan no sum of the agents' values can represent."""

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, GLOBAL_STATE, EnvSpec
from tfrl.tensors.rollout import Tensors

# The team's reward, by stage (the first, 2A, 2B) and the two agents' actions.
PAYOFFS = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]], np.float32)


class TwoStep(CompiledEnv):
    """The first agent's first action picks the second stage. Each agent gets half of the team's reward."""

    step_limit = 2

    def __init__(self) -> None:
        member = EnvSpec(spaces.box(0, 1, (len(PAYOFFS),)), spaces.discrete(2))
        self.spec = teams.team_spec({"agent_0": member, "agent_1": member}, len(PAYOFFS))

    def reset(self, seed: tf.Tensor, batch: int) -> tf.Tensor:
        return tf.zeros([batch], tf.int64)

    def observe(self, state: tf.Tensor) -> Tensors:
        code = tf.one_hot(state, len(PAYOFFS))
        return {"observation": tf.stack([code, code], 1), ALIVE: tf.ones([state.shape[0], 2]), GLOBAL_STATE: code}

    def step(self, state: tf.Tensor, action: Tensors, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        share, over = tf.gather_nd(PAYOFFS, tf.concat([state[:, None], action["action"]], -1)) / 2, state > 0
        return tf.where(over, state, 1 + action["action"][:, 0]), tf.stack([share] * 2, 1), tf.stack([over] * 2, 1)
