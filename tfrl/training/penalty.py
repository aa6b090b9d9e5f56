"""The penalty for breaking a limit, and how its weight follows the rate at which the exported policy would."""

import math
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfrl.config.settings import Settings
from tfrl.config.values import plain
from tfrl.envs.conditions.limits import Limits
from tfrl.learning.moments import RunningMoments
from tfrl.specs.env import WATCHED
from tfrl.tensors.rollout import COST, COST_WEIGHT, Rollout
from tfrl.tensors.variables import State

PENALTY = "penalty"  # its group in checkpoints
AIM = 0.6  # of the allowed rate. Aiming at the rate itself would miss it in every second run
SAFE_SHARE = 0.65  # of the allowed rate, below which a candidate for `keep_best` is taken to keep its limits
MEASUREMENTS = 40  # of the rate in a run, at most

# Beyond the highest weight, violations would drown the reward. So the penalty then begins further from the limit, by
# `_BACK_OFF` widths for each unit of the logarithm.
_LOG_WEIGHTS, _HIGHEST_LOG_WEIGHT, _BACK_OFF = (-5.0, 7.0), 3.0, 3.0
_FIRST_LOG_WEIGHT = -1.0  # low, because a policy learns caution sooner than it unlearns it
# The cost rises smoothly from just before a limit. A step at the limit would be rare and large, and drown the reward.
# Beyond the limit it grows ever more slowly, since a violation that no controller could avoid would do so too.
_WIDTH = 0.1  # of that rise, in standard deviations of the limited quantity
_LARGEST_ERROR = 1.5  # of the rate's logarithm, that one measurement may report


class Budget(NamedTuple):
    """What measuring the rate may cost. A rare event takes many episodes, which are cheap only if compiled."""

    share: float  # of the run's steps
    violations: float  # that one measurement expects at the rate aimed at, beyond which more episodes are a waste

    @classmethod
    def of(cls, is_compiled: bool) -> Self:
        return cls(4, 6) if is_compiled else cls(0.25, 2.5)

    def episodes(self, trained_on: float, allowed_rate: float) -> int:
        """Of one measurement, in a run that trains on so many."""
        return int(min(self.share * trained_on / MEASUREMENTS, self.violations / (AIM * allowed_rate)))


class Penalty:
    """Its weight is in standard deviations of the reward, so that no unit of the user's matters."""

    def __init__(self, limits: Limits, settings: Settings) -> None:
        self._limits, self._horizon = limits, 1 / max(1 - plain(settings).get("gamma", 0.99), 0.01)
        self._rewards, self._values = RunningMoments(()), RunningMoments((len(limits.each),))
        self.log_weight = tf.Variable(_FIRST_LOG_WEIGHT, trainable=False)

    def named_variables(self) -> State:
        return {"log_weight": self.log_weight, "rewards": self._rewards, "values": self._values}

    def applied_to(self, rollout: Rollout) -> Rollout:
        """The rollout as an agent learns from it."""
        values = rollout.next_inputs[WATCHED]
        self._rewards.update(rollout.reward)
        self._values.update(values)
        cost = self.cost(values, rollout.terminated)
        weight = tf.fill(cost.shape, self.weight())
        inputs, next_inputs = (
            {name: one for name, one in shown.items() if name != WATCHED}
            for shown in (rollout.inputs, rollout.next_inputs)
        )
        extras = rollout.extras | {COST: cost, COST_WEIGHT: weight}
        return rollout._replace(
            inputs=inputs, next_inputs=next_inputs, extras=extras, reward=rollout.reward - weight * cost
        )

    def cost(self, values: tf.Tensor, terminated: tf.Tensor) -> tf.Tensor:
        """Of the limited quantities after a step. [..., limits], [...] -> [...]."""
        excess = self._limits.excess(values) * self._values.inverse_std / _WIDTH
        excess += _BACK_OFF * tf.nn.relu(self.log_weight - _HIGHEST_LOG_WEIGHT)
        cost = tf.reduce_sum(tf.math.log1p(tf.nn.softplus(excess)), -1)
        return cost * tf.where(terminated, self._horizon, 1.0)  # or a trip would be a way out of the penalty

    def weight(self) -> tf.Tensor:
        return tf.exp(tf.minimum(self.log_weight, _HIGHEST_LOG_WEIGHT)) / self._rewards.inverse_std

    def steer(self, rate: float, gain: float) -> None:
        error = np.clip(math.log(max(rate, 1e-9) / (AIM * self._limits.rate)), -_LARGEST_ERROR, _LARGEST_ERROR)
        self.log_weight.assign(np.float32(np.clip(self.log_weight.numpy() + gain * error, *_LOG_WEIGHTS)))
