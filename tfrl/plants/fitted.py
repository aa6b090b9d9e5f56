"""The set-point task on a model that was fitted to logs, in TensorFlow's operations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.config.settings import Settings
from tfrl.envs.plant import Plant
from tfrl.plants.file import PlantFile
from tfrl.plants.model import FittedModel
from tfrl.plants.task import SETTLING, SetPointTask, error_scale
from tfrl.support.errors import InputError
from tfrl.support.text import rounded
from tfrl.tensors.rollout import Tensors

# The logs have measured the gain and the delay, and hold the loads. So less is varied than for a simulator.
_VARY = {"gain": [0.85, 1.15], "offset": 0.03, "bias": {}}
# But a policy that has never met a longer delay can be unstable under one more step. This is the share of the episodes
# with that. It is at most `limit_rate`, or those alone could use it up, and make the policy timid on the logged plant.
_LATE = 0.05
_STEPS, _LEARNING_RATE = 4_000_000, 5e-3
# Where one step of an input moves an output far, that rate carries the loop's gain past stability within a few updates.
# The gradients are then chaos, and never lead back. So beyond this share of a set point's range, the rate falls.
_STRONG = 0.3
_JUDGED_STEPS = 100_000  # of an evaluation with limits. These are cheap, and fewer would make the verdict a toss
_MARGIN, _STRAYING_COST = 0.15, 4.0  # of a signal's logged range; and of going a whole range beyond that, in each step
_OUTSIDE, _MOST_OUTSIDE = "share_outside_logs", 0.1  # an episode's metric, and what an export allows
_MOVE, _LARGEST_MOVE = "mean_move", 0.2  # likewise, as a share of an input's range in each step
_FURTHEST = 2.0  # logged ranges beyond the logs, at which an output stops


class FittedPlant(SetPointTask, Plant):
    """An episode starts at a moment of the logs, as one member explains it. Its load later steps towards another's."""

    def __init__(self, file: PlantFile, model: FittedModel) -> None:
        noise = dict(zip(model.outputs, model.noise.tolist(), strict=True))
        super().__init__(file, SETTLING * model.response_steps, noise, model.units)
        self._structure, self._change_scale = model.structure, np.float32(model.change_scale)
        self._mean, self._std, lowest, highest = np.array(model.scales, np.float32)
        self._members = [np.float32(part) for part in model.members]
        self._span = highest - lowest
        self._known = lowest - _MARGIN * self._span, highest + _MARGIN * self._span
        furthest = np.array([lowest - _FURTHEST * self._span, highest + _FURTHEST * self._span])
        self._furthest = ((furthest - self._mean) / self._std)[:, : len(model.outputs)]

        moments = model.moments
        usable = np.flatnonzero(_keep_limits(model, file))
        usable = usable[np.argsort(moments.member[usable], kind="stable")]
        self._member, self._state, self._load, self._history = (part[usable].astype(np.float32) for part in moments[:4])
        ends = (np.searchsorted(self._member, self._member, side) for side in ("left", "right"))
        self._of_same_member = np.float32(np.stack(list(ends), 1))

        late = min(_LATE, file.limit_rate or Settings().limit_rate) if file.limits else _LATE
        learning: dict[str, Any] = {
            "rollout_steps": self.window,
            "gamma": round(1 - 1 / self.window, 4),
            "vary": _VARY | {"delay": {0: 1 - late, 1: late}},
        }
        learning["learning_rate"] = float(f"{_LEARNING_RATE * min(1, _STRONG / _authority(model, file)):.2g}")
        learning |= {"check_gradient": bool(file.reward)}  # the model's own is sound
        learning |= {"eval_episodes": max(100, round(_JUDGED_STEPS // self.step_limit, -2))} if file.limits else {}
        self.advice = self.advice_with("apg", learning)._replace(steps=_STEPS)
        self.caveat = _caveat(model)

    def when(self, condition: Any, then: Callable[[], list[Any]], otherwise: list[Any]) -> list[Any]:
        return [tf.where(condition, new, old) for new, old in zip(then(), otherwise, strict=True)]

    def start_model(self) -> tuple[list[Any], list[Any]]:
        moment = _as_index(self.integers(0.0, len(self._member)))
        other = _as_index(self.integers(*tf.unstack(tf.gather(self._of_same_member, moment), axis=1)))
        self.member, self.state = tf.gather(self._member, moment), tf.gather(self._state, moment)
        self.load = tf.gather(self._load, moment)
        # A day's extremes lie hours apart, so a step seldom goes all the way from one to the other.
        self.later_load = self.load + self.uniform()[:, None] * (tf.gather(self._load, other) - self.load)
        self.history, self.steps_outside, self.straying = tf.gather(self._history, moment), 0, 0
        self.moved = 0
        signals = self._in_own_units(self.history[:, 0])
        return signals[: self._structure.outputs], signals[self._structure.outputs :]

    def step_model(self, driving: list[Any], is_disturbed: Any) -> list[Any]:
        count, (ages, which) = self._structure.outputs, self._structure.taps
        load = tf.where(is_disturbed[:, None], self.later_load, self.load)
        given = (tf.stack(driving, 1) - self._mean[count:]) / self._std[count:]
        self.history = tf.concat([given[:, None], self.history[:, :-1]], 1)
        arriving = [self.history[:, age, one] + load[:, count + one] for age, one in zip(ages, which, strict=True)]
        features = tf.concat([self.state, tf.stack([*arriving, tf.ones_like(self.member)], 1)], 1)
        linear, inner, outer = (tf.gather(part, _as_index(self.member)) for part in self._members)
        change = _product(features, linear) + _product(tf.tanh(_product(features, inner)), outer) + load[:, :count]
        change = tf.clip_by_value(change, -1e3, 1e3)
        outputs = tf.clip_by_value(self.state[:, :count] + self._change_scale * change, *self._furthest)
        self.state = tf.concat([outputs, change, self.state[:, count:]], 1)[:, : self._structure.state_size]

        signals = self._in_own_units(given)
        together, (low, high) = tf.stack(signals, 1), self._known
        self.straying = tf.reduce_sum(
            tf.square(tf.nn.relu(tf.maximum(low - together, together - high)) / self._span), 1
        )
        self.steps_outside += tf.cast(self.straying > 0, tf.float32)
        return signals[:count]

    def simulate(self, action: list[Any]) -> tuple[Any, ...]:
        """Where the logs have never been the model is a guess, which a policy would learn to exploit."""
        for new, old, (low, high) in zip(action, self.commands, self.file.inputs.values(), strict=True):
            self.moved += abs(new - old) / (high - low) / len(action)
        readings, reward = super().simulate(action)
        return readings, reward - _STRAYING_COST * self.straying

    def summary(self) -> dict[str, Any]:
        steps = tf.maximum(self.steps, 1.0)
        return {_OUTSIDE: self.steps_outside / steps, _MOVE: self.moved / steps}

    @staticmethod
    def objection_to(metrics: Mapping[str, float]) -> str | None:
        if (share := metrics[_OUTSIDE]) > _MOST_OUTSIDE:
            return (
                f"The policy is where the logs have never been in {share:.0%} of its steps, and there the model is a "
                "guess. Look at the model's fit.png, and narrow set_points or log the plant over a wider range."
            )
        if (move := metrics[_MOVE]) > _LARGEST_MOVE:
            return (
                f"The policy moves its inputs by {move:.0%} of their range in each step, so its loop is unstable. "
                "Train it again with a third of its learning_rate, or raise move_cost."
            )
        return None

    def info(self, state: dict[str, Any]) -> Tensors:
        """So that a limit bounds the output itself, and not its noisy reading."""
        return dict(zip(self.file.outputs, state["own"]["outputs"], strict=True))

    def _in_own_units(self, inputs: tf.Tensor) -> list[tf.Tensor]:
        """The outputs, and then these inputs."""
        signals = tf.concat([self.state[:, : self._structure.outputs], inputs], 1)
        return tf.unstack(signals * self._std + self._mean, axis=1)


def _caveat(model: FittedModel) -> str:
    errors = [
        f"{rounded(error, 2)} {model.units.get(name, '')}".strip() + f" in {name}"
        for name, error in model.findings["errors"].items()
    ]
    return (
        f"All of this evidence comes from a model that was fitted to {model.findings['steps']:,} steps of logs, and "
        f"none from the plant. On logs that it had not seen, its typical error was {', and '.join(errors)}."
    )


def _authority(model: FittedModel, file: PlantFile) -> float:
    """The most that an input's whole range moves a steered output in one step, as a share of the set point's range."""
    linear, inner, outer = model.members
    slopes = (linear + (inner * (1 - np.tanh(inner[:, -1:]) ** 2)) @ outer).mean(0)  # at the logs' mean
    count, std, shares = len(model.outputs), model.scales.std, [1e-9]
    for which, (low, high) in enumerate(file.inputs.values()):
        effects = slopes[model.structure.state_size + which] * model.change_scale * std[:count] / std[count + which]
        for name in file.set_points:
            shares.append(abs(effects[model.outputs.index(name)]) * (high - low) / error_scale(file, name))
    return float(max(shares))


def _keep_limits(model: FittedModel, file: PlantFile) -> np.ndarray:
    """Whether each moment does. From one that is about to break a limit, no controller could keep it."""
    keeps = np.ones(len(model.moments.member), bool)
    for name, (low, high) in file.limits.items():
        lowest, highest = model.moments.reach[:, :, model.outputs.index(name)].T
        keeps &= (lowest >= (-np.inf if low is None else low)) & (highest <= (np.inf if high is None else high))
    if not keeps.any():
        raise InputError("The logs hardly ever kept the limits, so no episode could start within them. Check limits.")
    return keeps


def _as_index(number: tf.Tensor) -> tf.Tensor:
    return tf.cast(number, tf.int32)


def _product(rows: tf.Tensor, matrices: tf.Tensor) -> tf.Tensor:
    """[batch, n], [batch, n, m] -> [batch, m]. XLA fuses this, where a batch of tiny products would be slow."""
    return tf.reduce_sum(rows[:, :, None] * matrices, 1)
