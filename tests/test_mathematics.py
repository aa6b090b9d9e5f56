"""Losses, statistics, optimisers and randomness, on worked values."""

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
from tfrl.networks.dense import Network
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.kernels import convolution, cos_pi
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


def test_surrogate_has_a_gradient_only_where_it_is_not_clipped():
    log_ratio = tf.Variable(np.log(np.float32([1.5, 1.5, 0.5, 0.5])))
    with tf.GradientTape() as tape:
        loss = losses.clipped_surrogate(log_ratio, tf.constant([1.0, -1.0, 1.0, -1.0]), 0.2)
    assert loss.numpy() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)
    np.testing.assert_allclose(tape.gradient(loss, log_ratio), [0, 1.5 / 4, -0.5 / 4, 0], atol=1e-7)


def test_value_loss_takes_the_worse_of_clipped_and_unclipped():
    value, old, target = tf.constant([1.0, -1.0]), tf.zeros(2), tf.ones(2)
    assert losses.clipped_value_loss(value, old, target, 0.2).numpy() == pytest.approx((0.64 + 4) / 4)
    assert losses.clipped_value_loss(value, old, target, None).numpy() == pytest.approx(1)


def test_distributions_on_worked_values():
    log_std = tf.math.log([1.0, 2.0])
    assert distributions.gaussian_log_prob([[1.0, 2.0]], tf.zeros([1, 2]), log_std).numpy() == pytest.approx(-3.531024)
    assert distributions.gaussian_entropy(log_std).numpy() == pytest.approx(3.531024)
    assert distributions.categorical_entropy(tf.nn.log_softmax([0.0, 0.0, -1e30])).numpy() == pytest.approx(np.log(2))


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5))
def test_running_moments_equal_those_of_all_the_data(sizes):
    data = np.random.default_rng(0).normal([1000, 0.001, 7], [50, 1e-4, 0], (sum(sizes), 3))
    moments = RunningMoments((3,))
    for batch in np.split(data, np.cumsum(sizes)[:-1]):
        moments.update(tf.constant(batch))
    np.testing.assert_allclose(moments.mean, data.mean(0), rtol=1e-6)
    np.testing.assert_allclose(moments.inverse_spread, [*1 / data.std(0)[:2], 1], rtol=1e-5)


def test_rewards_are_scaled_by_the_spread_of_returns_that_restart_with_episodes():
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


def test_compiled_draws_have_the_right_distributions():
    @tf.function(jit_compile=True, autograph=False)
    def draw(seed):
        normals = [seeds.normal([50_000], seeds.fold(seed, index)) for index in range(2)]
        logits = tf.tile(tf.math.log([[0.2, 0.8, 0.0]]), [50_000, 1])
        return *normals, seeds.categorical(logits, seed), seeds.integers([50_000], seed, 4)

    first, second, chosen, integers = map(np.asarray, draw(seeds.root(0, 0)))
    assert [first.mean(), first.std(), np.corrcoef(first, second)[0, 1]] == pytest.approx([0, 1, 0], abs=0.02)
    assert np.bincount(chosen, minlength=3) / 50_000 == pytest.approx([0.2, 0.8, 0], abs=0.01)
    assert np.bincount(integers) / 50_000 == pytest.approx([0.25] * 4, abs=0.01)


@pytest.mark.parametrize("size", [2, 7, 100, 2048])
def test_shuffles_are_permutations_that_part_neighbours(size):
    orders = seeds.permutations(400, size, seeds.root(0, 0)).numpy()
    assert (np.sort(orders) == np.arange(size)).all()
    in_first_half = np.argsort(orders) < size // 2
    share = size // 2 / size
    assert np.abs(in_first_half.mean(0) - share).max() < 0.12
    together = (in_first_half[:, 1:] & in_first_half[:, :-1]).mean()
    assert together == pytest.approx(share * (size // 2 - 1) / (size - 1), abs=0.02)


def test_episode_returns_span_rollouts():
    statistics = Statistics([0.0, 0.0])
    assert statistics.take_row() == {"episodes": 0, "rew": None, "100rew": None}
    reward = np.float32([[-400, 1], [-100, 2]])
    statistics.add(Experience(reward, np.array([[True, False], [False, False]]), {}))
    assert statistics.best_return == -400
    statistics.add(Experience(reward, np.array([[False, True], [True, False]]), {"loss": np.float32([1, 3])}))
    assert statistics.recent_returns == [-400, 4, -600]
    assert statistics.take_row() == {"episodes": 3, "rew": -332, "100rew": -332, "loss": 2}


@pytest.mark.parametrize(("side", "stride", "channels"), [(8, 4, 2), (3, 1, 32)])
def test_compiled_convolutions_and_their_gradients_equal_tensorflows(side, stride, channels):
    rng = np.random.default_rng(0)
    given = [tf.constant(rng.normal(size=shape), tf.float32) for shape in [(8, 19, 17, 3), (side * side * 3, channels)]]

    def results(images, kernel):
        with tf.GradientTape() as tape:
            tape.watch([images, kernel])
            output = convolution(images, kernel, side, stride)
            loss = tf.reduce_mean(tf.square(output))
        return output, *tape.gradient(loss, [images, kernel])

    fast = compiled(results)
    assert "Conv2D" not in {op.type for op in fast.get_concrete_function(*given).graph.get_operations()}
    for ours, theirs in zip(fast(*given), results(*given), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(("team", "sizes", "activation"), [((), [3, 9, 10, 1], "relu"), ((2,), [8, 5, 2], "tanh")])
def test_compiled_networks_and_their_gradients_equal_plain_ones(team, sizes, activation):
    rng = np.random.default_rng(0)
    network = Network(team, sizes, activation, None, "network").initialize_uniformly(rng)
    given = tf.constant(rng.normal(size=(32, *team, sizes[0])), tf.float32)

    def results(inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = network(inputs)
            loss = tf.reduce_sum(tf.square(outputs))
        return outputs, *tape.gradient(loss, [inputs, *network.trainable_variables])

    fast = compiled(results)
    for ours, theirs in zip(fast(given), results(given), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert "XlaOptimizationBarrier" in {op.type for op in fast.get_concrete_function(given).graph.get_operations()}


def test_compiled_cosines_equal_numpys():
    turns = np.linspace(-9, 9, 1001, dtype=np.float32)
    np.testing.assert_allclose(compiled(cos_pi)(turns), np.cos(np.pi * turns.astype(float)), atol=3e-7)


def test_draws_are_splitmix64s_and_neighbouring_seeds_are_independent():
    assert seeds.integers([1], tf.constant(0, tf.int64), 2**16).numpy().tolist() == [0xE220]  # of 0xE220A8397B1DCDAF
    draw = compiled(lambda index: seeds.uniform([20_000], seeds.fold(seeds.root(0, 0), index)))
    draws = np.array([draw(tf.constant(index)) for index in range(4)])
    assert np.abs(np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(5)).max() < 0.03
    np.testing.assert_allclose(np.histogram(draws, 10, (0, 1))[0], 8000, rtol=0.04)
