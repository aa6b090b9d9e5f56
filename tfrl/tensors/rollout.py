"""The experience that drivers hand to agents."""

from typing import NamedTuple, TypeAlias

import tensorflow as tf

Tensors: TypeAlias = dict[str, tf.Tensor]
# Under `limits`, a rollout's reward already lacks the product of these two extras. Replay needs them apart.
COST, COST_WEIGHT = "limit_cost", "limit_cost_weight"


class TimeStep(NamedTuple):
    """What an agent acts on. Tensors are [envs, ...]."""

    inputs: Tensors  # `EnvSpec.training_inputs`: raw observations, the mask, and a team's `alive` and global state
    first: tf.Tensor  # bool: this step starts an episode
    is_evaluation: bool = False  # the rows are a sampled evaluation's, and not training's own copies


class Rollout(NamedTuple):
    """Consecutive steps of every environment. Tensors are [time, envs, ...].

    A step that is `last` and not `terminated` was truncated: it ends the trace but still bootstraps.
    """

    inputs: Tensors
    first: tf.Tensor
    extras: Tensors  # whatever `act` asked to have stored
    reward: tf.Tensor  # [time, envs], or [time, envs, agents] for a team
    terminated: tf.Tensor  # bool, shaped like `reward`: the successor is worth nothing
    last: tf.Tensor  # bool [time, envs]: the episode ended here, for any reason
    next_inputs: Tensors  # the true successor, from before any reset
