"""Whether a compiled environment's derivatives say what its actions really do, so that `apg` can follow them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import gist
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled, fast_call
from tfrl.tensors.packing import floats_of, packed, unpacked
from tfrl.tensors.rollout import Tensors

_BATCH = 64
_LONGEST_DEAD_TIME = 300  # steps for which a response is awaited
_NUDGE = 0.01  # of an action's range
_MOST_UNEXPLAINED, _MOST_NOT_FINITE = 0.6, 0.05  # shares of the nudge's effect, and of the episodes
_REWARD, _READINGS = np.eye(2, dtype=np.float32)  # what a trial adds up


class GradientVerdict(NamedTuple):
    fault: str | None = None
    is_reward_flat: bool = False  # it pays only for staying alive, so that a critic must supply the slope


class GradientJudge:
    """Plays random actions for a window, nudges them all, and compares the effect with what the gradient foretold."""

    def __init__(self, env: CompiledEnv) -> None:
        self._env, self._verdicts = env, dict[int, GradientVerdict]()
        self._start = compiled(lambda seed: env.reset(seed, _BATCH))(seeds.root(0, 0))
        self._step = fast_call(compiled(self._step_and_gradients))

    def verdict(self, window: int) -> GradientVerdict:
        if (steps := min(window, self._env.step_limit)) not in self._verdicts:
            trial_of = partial(_Trial, self._step, packed(self._start), self._env.spec)
            self._verdicts[steps] = _judged(trial_of(steps), trial_of(min(self._env.step_limit, _LONGEST_DEAD_TIME)))
        return self._verdicts[steps]

    def _step_and_gradients(
        self, before: Tensors, action: Tensors, time: tf.Tensor, weights: tf.Tensor, later: Tensors
    ) -> tuple[Any, Any]:
        env, sources = self._env, (action, floats_of(before))
        with tf.GradientTape() as tape:
            tape.watch(sources)
            state, reward, terminated = env.step(unpacked(before, self._start), action, seeds.fold(time + 1, 0))
            readings = [one for one in env.observe(state).values() if one.dtype.is_floating]
            shown = tf.concat([tf.zeros([_BATCH, 0]), *(tf.reshape(one, [_BATCH, -1]) for one in readings)], 1)
            value, after = weights[:, 0] * reward + weights[:, 1] * tf.reduce_sum(shown, 1), packed(state)
        outputs, upstream = [value, *(after[name] for name in later)], [tf.ones_like(value), *later.values()]
        return (after, value, terminated, shown), tape.gradient(outputs, sources, upstream, "zero")


def _judged(trial: "_Trial", long_trial: "_Trial") -> GradientVerdict:
    try:
        if long_trial.steps > trial.steps and (dead_time := long_trial.dead_time(trial.steps)):
            return GradientVerdict(
                f"An action takes {dead_time} steps to show, which is beyond the window of {trial.steps}, so raise "
                f"rollout_steps to {2 * dead_time}."
            )
        effect, foretold = trial.nudge(_REWARD)
        if is_flat := bool(not effect.any() and trial.has_endings and np.isfinite(foretold).all()):
            effect, foretold = trial.nudge(_READINGS)
    except (LookupError, ValueError, NotImplementedError, tf.errors.OpError) as error:
        return GradientVerdict(f"TensorFlow cannot differentiate its step ({gist(error)}).")
    is_finite = np.isfinite(foretold)
    if not np.isfinite(effect).all():
        return GradientVerdict("It gives numbers that are not finite under random actions.")
    if (~is_finite).mean() > _MOST_NOT_FINITE:
        return GradientVerdict(
            f"Its gradient is not finite in {(~is_finite).mean():.0%} of the episodes. Look for a square root, a power "
            "or a logarithm of zero or less, also in the branch that a tf.where does not take."
        )
    effect, foretold = effect[is_finite], foretold[is_finite]
    if not effect.any():
        return GradientVerdict(
            f"Small changes of the action do not move the reward within {trial.steps} steps. If they only take longer, "
            "raise rollout_steps."
        )
    if np.abs(effect - foretold).sum() <= _MOST_UNEXPLAINED * np.abs(effect).sum():
        return GradientVerdict(None, is_flat)
    if np.abs(foretold).sum() > np.abs(effect).sum():
        return GradientVerdict(
            f"Over {trial.steps} steps its gradient is far steeper than what an action really does, as with chaos, "
            "contacts or static friction. A lower rollout_steps may help."
        )
    return GradientVerdict(
        "Its gradient misses most of what an action does. Look for rounding, a comparison or a stopped gradient "
        "between the action and the reward."
    )


class _Trial:
    def __init__(self, step: Callable[..., Any], start: Tensors, spec: EnvSpec, steps: int) -> None:
        self._step, self._start, self.steps, self.has_endings = step, start, steps, False
        rng, leaves = np.random.default_rng(0), spec.action_leaves

        def share_of_range(shares: Any, name: str) -> np.ndarray:
            return (shares * (leaves[name].high - leaves[name].low)).astype(np.float32)

        self._actions = {
            name: np.float32(leaf.low) + share_of_range(rng.uniform(0.1, 0.9, (steps, _BATCH, *leaf.shape)), name)
            for name, leaf in leaves.items()
        }
        self._nudges = {
            name: share_of_range(rng.choice([-_NUDGE, _NUDGE], (_BATCH, *leaf.shape)), name)
            for name, leaf in leaves.items()
        }

    def nudge(self, measure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each episode, how the sum of the measure changes, and how it should by the slopes at both ends."""
        nudged = self._nudged()
        states, values, endings, _ = zip(*(self._play(one, measure) for one in (self._actions, nudged)), strict=True)
        counts = np.cumsum(endings[0] | endings[1], 0) == 0  # the steps before either ends
        self.has_endings = not counts.all()
        counts[0] |= endings[0][0] & endings[1][0]  # or a task of one step would show nothing
        slopes = [self._slope(*one, measure, counts) for one in zip(states, (self._actions, nudged), strict=True)]
        return np.where(counts, values[1] - values[0], 0).sum(0), (slopes[0] + slopes[1]) / 2

    def dead_time(self, window: int) -> int | None:
        """The steps until a reading responds, if within the window none does but by repeating the action."""
        *_, endings, readings = zip(*(self._play(one, _REWARD) for one in (self._actions, self._nudged())), strict=True)
        counts = np.cumsum(endings[0] | endings[1], 0)[..., None] == 0
        with np.errstate(invalid="ignore"):
            response = np.where(counts, np.abs(readings[1] - readings[0]), 0).max(1)  # [steps, readings]
            if (np.ptp(response[:window], 0) > 0.1 * response[0]).any():
                return None
        late = (response[:, ~response[0].astype(bool)] > 0).any(1)
        return int(late.argmax()) + 1 if late.any() else None

    def _nudged(self) -> Tensors:
        return {name: actions + self._nudges[name] for name, actions in self._actions.items()}

    def _play(self, actions: Tensors, measure: np.ndarray) -> tuple[list[Tensors], np.ndarray, np.ndarray, np.ndarray]:
        """The states, and for each step the measure, the endings and the readings."""
        states, outcomes = [self._start], []
        weights, nothing = np.tile(measure, (_BATCH, 1)), _zeros_for(self._start)
        for time in range(self.steps):
            (state, *outcome), _ = self._step(states[-1], _at(actions, time), np.int64(time), weights, nothing)
            states.append(state)
            outcomes.append([one.numpy() for one in outcome])
        values, endings, readings = map(np.array, zip(*outcomes, strict=True))
        return states, values.astype(np.float64), endings, readings

    def _slope(self, states: list[Tensors], actions: Tensors, measure: np.ndarray, counts: np.ndarray) -> np.ndarray:
        later, slope = _zeros_for(states[0]), np.zeros(_BATCH)
        for time in reversed(range(self.steps)):
            weights = np.tile(measure, (_BATCH, 1))
            _, (by_action, by_state) = self._step(states[time], _at(actions, time), np.int64(time), weights, later)
            later = {name: np.where(counts[time, :, None], one.numpy(), 0) for name, one in by_state.items()}
            for name, gradient in by_action.items():
                with np.errstate(invalid="ignore", over="ignore"):
                    slope += np.where(
                        counts[time], (gradient.numpy() * self._nudges[name]).reshape(_BATCH, -1).sum(1), 0
                    )
        return slope


def _at(actions: Tensors, time: int) -> Tensors:
    return {name: values[time] for name, values in actions.items()}


def _zeros_for(state: Tensors) -> Tensors:
    return {name: np.zeros(matrix.shape, name) for name, matrix in floats_of(state).items()}
