"""The compiled driver for an agent that learns from the environment's derivatives."""

import tensorflow as tf

from tfrl.agents.differentiating import ACTION_GRADIENT, UNIT_ACTION, DifferentiatingAgent
from tfrl.specs.env import WATCHED
from tfrl.support.errors import TrainingError
from tfrl.tensors.calls import compiled_ahead
from tfrl.tensors.loops import scan, take_rows
from tfrl.tensors.packing import floats_of, packed, unpacked
from tfrl.tensors.rollout import Tensors
from tfrl.training.compiled import CompiledDriver, Episodes, Step
from tfrl.training.driver import Experience

_LONGEST_WAIT = 256  # steps
_LOST = "lost_gradients"  # a metric: the share of the steps whose gradient was not finite
_MOST_LOST = 0.5
_LARGEST = 1e18  # of a gradient that counts as finite, since its square is too


class DifferentiatingDriver(CompiledDriver):
    """Plays a window, keeping the state before each step. Then it takes each step again, last first, under a tape.

    So TensorFlow differentiates no loop and no reset, and one episode's NaN can be kept from the others.
    """

    _agent: DifferentiatingAgent

    def advance(self, done: int, count: int, total: int) -> Experience:
        experience = super().advance(done, count, total)
        if (lost := experience.metrics[_LOST].max()) > _MOST_LOST:
            raise TrainingError(
                f"The environment's gradient is not finite in {lost:.0%} of the steps that training has now reached. "
                "Look for a square root, a power or a logarithm of zero, or train with --algo ppo, which needs none."
            )
        return experience

    def _is_waiting(self, number: tf.Tensor) -> tf.Tensor:
        """Copies set off one after another, or a short window would show only one part of an episode."""
        copies = self._settings.num_envs
        return number < tf.range(copies, dtype=tf.int64) * min(self._env.step_limit, _LONGEST_WAIT) // copies

    def _kept(self, episodes: Episodes) -> Tensors:
        return packed(episodes)

    def _learn_from_steps(self, steps: Step, number: tf.Tensor, total: tf.Tensor) -> Tensors:
        gradient, lost = compiled_ahead(self._action_gradients)(
            steps.before, steps.rollout.first, steps.rollout.last, number
        )
        rollout = steps.rollout._replace(extras=steps.rollout.extras | {ACTION_GRADIENT: gradient})
        return self._learn_from(rollout, number, total) | {_LOST: lost}

    def _action_gradients(
        self, before: Tensors, first: tf.Tensor, last: tf.Tensor, number: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        window = self._settings.rollout_steps

        def earlier(later: Tensors, time: tf.Tensor) -> tuple[Tensors, tuple[tf.Tensor, tf.Tensor]]:
            is_cut = tf.gather(last, time) | (time == window - 1)
            step = number * window + tf.cast(time, tf.int64)
            by_action, by_state = self._step_back(take_rows(before, time), step, later, is_cut)
            is_usable = _is_finite([by_action])
            can_go_on = is_usable & _is_finite(list(by_state.values()))
            by_state = {name: tf.where(can_go_on[:, None], one, tf.zeros_like(one)) for name, one in by_state.items()}
            is_whole = can_go_on | (is_usable & tf.gather(first, time))  # nothing comes before an episode's start
            return by_state, (tf.where(is_usable[:, None], by_action, 0.0), is_whole)

        nothing = {name: tf.zeros(matrix.shape[1:], matrix.dtype) for name, matrix in floats_of(before).items()}
        _, (gradient, is_whole) = scan(earlier, nothing, window, reverse=True)
        return gradient, tf.reduce_mean(tf.cast(~is_whole, tf.float32))

    def _step_back(
        self, before: Tensors, number: tf.Tensor, later: Tensors, is_cut: tf.Tensor
    ) -> tuple[tf.Tensor, Tensors]:
        """The gradient of one step's λ-return, by its action and by the state `before` it.

        `later` is the next step's by the state before that one. Where a trace `is_cut`, only the critic looks further.
        """
        agent, decay = self._agent, tf.where(is_cut, 0.0, self._agent.trace_decay)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(floats_of(before))
            after, rollout = self._transition(unpacked(before, self._episodes), number)
            worth, terminated = rollout.reward, rollout.terminated
            if self.penalty:
                worth -= self.penalty.weight() * self.penalty.cost(rollout.next_inputs[WATCHED], terminated)
            value = agent.value(self._staged.seen(after.inputs, after.agent_state))
            worth += agent.gamma * tf.where(terminated, 0.0, 1 - decay) * value
            following = floats_of(packed(after))
        carried = [tf.cast(agent.gamma * decay, name)[:, None] * later[name] for name in following]
        sources = rollout.extras[UNIT_ACTION], floats_of(before)
        return tape.gradient([worth, *following.values()], sources, [tf.ones_like(worth), *carried], "zero")


def _is_finite(matrices: list[tf.Tensor]) -> tf.Tensor:
    """[envs, n] for each -> [envs]."""
    return tf.add_n([tf.cast(tf.reduce_sum(tf.abs(one), 1), tf.float32) for one in matrices]) < _LARGEST
