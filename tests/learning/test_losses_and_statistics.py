"""Losses, statistics, optimisers and schedules, on worked values."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrl.learning import distributions, losses
from tfrl.learning.moments import RewardScaler, RunningMoments
from tfrl.learning.optimizers import Adam, RMSprop, StaggeredAdam
from tfrl.learning.schedules import scheduled
from tfrl.training.driver import Experience
from tfrl.training.statistics import Statistics


def column(*values):
    return tf.constant(values)[:, None]


@pytest.mark.parametrize(("lambda_", "expected"), [(0.5, [4.0, 6.0, 1.0]), (1.0, [5.5, 6.0, 1.0])])
def test_advantage_bootstraps_a_truncation_and_stops_at_both_endings(lambda_, expected):
    # TD errors, with gamma 0.5: 1 + 2 - 0.5 = 2.5; 2 + 8 - 4 = 6 (truncated); 3 - 2 = 1 (terminated).
    advantage = losses.generalized_advantage(
        column(1.0, 2.0, 3.0),
        column(0.5, 4.0, 2.0),
        column(4.0, 16.0, 100.0),
        column(False, False, True),
        column(False, True, True),
        0.5,
        lambda_,
    )
    np.testing.assert_allclose(advantage[:, 0], expected)


def test_an_n_step_return_stops_at_an_ending_and_before_a_step_that_does_not_follow():
    # The columns go on, end at once, end on the second step, and lose the third step or the second.
    rewards = [tf.fill([5], reward) for reward in (1.0, 4.0, 16.0)]
    terminated = tf.constant([[0, 1, 0, 0, 0], [0, 0, 1, 0, 1], [0, 0, 0, 1, 0]]) > 0
    follows = tf.constant([[1, 1, 1, 1, 0], [1, 1, 1, 0, 1]]) > 0
    total, discount, last_step = losses.n_step_return(rewards, tf.unstack(terminated), tf.unstack(follows), 0.5)
    assert total.numpy().tolist() == [1 + 2 + 4, 1, 1 + 2, 1 + 2, 1]
    assert discount.numpy().tolist() == [1 / 8, 0, 0, 1 / 4, 1 / 2]
    assert last_step.numpy().tolist() == [2, 0, 1, 1, 0]


def test_distributions_on_worked_values():
    log_std = tf.math.log([1.0, 2.0])
    assert distributions.gaussian_log_prob([[1.0, 2.0]], tf.zeros([1, 2]), log_std).numpy() == pytest.approx(-3.531024)
    assert distributions.gaussian_entropy(log_std).numpy() == pytest.approx(3.531024)
    first_only = tf.constant([1.0, 0.0])
    log_prob = distributions.gaussian_log_prob([[1.0, 2.0]], tf.zeros([1, 2]), log_std, first_only)
    assert log_prob.numpy() == pytest.approx(-1.4189385)
    assert distributions.gaussian_entropy(log_std, first_only).numpy() == pytest.approx(1.4189385)
    assert distributions.categorical_entropy(tf.nn.log_softmax([0.0, 0.0, -1e30])).numpy() == pytest.approx(np.log(2))


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5))
def test_running_moments_equal_those_of_all_the_data(sizes):
    data = np.random.default_rng(0).normal([1000, 0.001, 7], [50, 1e-4, 0], (sum(sizes), 3))
    moments = RunningMoments((3,))
    for batch in np.split(data, np.cumsum(sizes)[:-1]):
        moments.update(tf.constant(batch))
    np.testing.assert_allclose(moments.mean, data.mean(0), rtol=1e-6)
    np.testing.assert_allclose(moments.inverse_std, [*1 / data.std(0)[:2], 1], rtol=1e-5)


def test_rewards_are_scaled_by_the_standard_deviation_of_returns_that_restart_with_episodes():
    scaler, reward = RewardScaler(1, gamma=0.5), column(2.0, 2.0, 7.0)
    scaler.moments.update(scaler.returns(reward, column(True, False, True)))
    scaled = scaler(reward)
    np.testing.assert_allclose(scaled[:, 0], np.array([2, 2, 7]) / np.std([2, 3, 7]), rtol=1e-6)


GRADIENTS = np.float32([[3, 4], [0.1, -0.2], [-1, 0]])


def papers_adam(gradients, epsilon):
    """From zero, at a rate of 0.1, with norms clipped to 0.5."""
    weight = mean = square = 0
    for count, gradient in enumerate(gradients, 1):
        gradient = gradient * min(1, 0.5 / np.linalg.norm(gradient))
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        weight -= 0.1 * mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + epsilon)
    return weight


def test_adam_places_its_epsilon_as_the_paper_does():
    weight = keras.Variable([0.0, 0.0])
    adam = Adam({"weight": weight}, max_grad_norm=0.5)
    for gradient in GRADIENTS:
        adam.step([tf.constant(gradient)], 0.1, epsilon=0.3)
    np.testing.assert_allclose(weight.numpy(), papers_adam(GRADIENTS, 0.3), rtol=1e-4)


def test_a_member_that_starts_late_steps_as_if_it_were_alone():
    stack = keras.Variable(np.zeros((2, 1, 2), np.float32))
    adam = StaggeredAdam({"stack": stack}, max_grad_norm=0.5)
    for count, gradient in enumerate(GRADIENTS):
        adam.step([tf.constant(np.array([[gradient]] * 2))], 0.1, epsilon=0.3, active=tf.constant([True, count > 0]))
    np.testing.assert_allclose(stack.numpy()[:, 0], [papers_adam(GRADIENTS[start:], 0.3) for start in (0, 1)], 1e-4)


def test_rmsprop_steps_as_pymarls():
    weight = keras.Variable([0.0, 0.0])
    RMSprop({"weight": weight}).step([tf.constant([3.0, -0.5])], 0.1)
    np.testing.assert_allclose(weight.numpy(), [-0.3 / (0.3 + 1e-5), 0.05 / (0.05 + 1e-5)], rtol=3e-4)


@pytest.mark.parametrize(("schedule", "expected"), [("constant", 2), ("linear", 1.5), ("cosine", 1 + 0.5**0.5)])
def test_schedules_a_quarter_of_the_way(schedule, expected):
    assert scheduled(2.0, schedule, tf.constant(0.25)).numpy() == pytest.approx(expected)


def test_episode_returns_span_rollouts():
    statistics = Statistics([0.0, 0.0])
    assert statistics.take_row() == {"episodes": 0, "rew": None, "100rew": None}
    reward = np.float32([[-400, 1], [-100, 2]])
    statistics.add(Experience(reward, np.array([[True, False], [False, False]]), {}))
    assert statistics.best_return == -400
    statistics.add(Experience(reward, np.array([[False, True], [True, False]]), {"loss": np.float32([1, 3])}))
    assert statistics.recent_returns == [-400, 4, -600]
    assert statistics.take_row() == {"episodes": 3, "rew": -332, "100rew": -332, "loss": 2}
