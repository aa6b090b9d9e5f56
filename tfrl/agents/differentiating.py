"""Agents that learn from the environment's own derivatives, which the compiled driver works out for them."""

from abc import abstractmethod

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.tensors.rollout import Tensors

# `act` puts in its extras, under this name, the float32 [envs, n] from which it made the action.
UNIT_ACTION = "unit_action"
# The driver adds the derivative of each step's λ-return by that, through the plant and the policy's later actions.
ACTION_GRADIENT = "action_gradient"


class DifferentiatingAgent(Agent):
    """The driver calls `act` a second time for each step, with the same seed, so that must change no variable."""

    compiles_itself = True
    gamma: float
    trace_decay: float  # λ: how much of a step's return follows the plant further, and not `value`

    @abstractmethod
    def value(self, inputs: Tensors) -> tf.Tensor:
        """The return that is expected from these inputs on, in the reward's own units. [envs, ...] -> [envs]."""
