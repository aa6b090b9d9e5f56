"""Compiled kernels and random draws, against their plain equivalents."""

import numpy as np
import pytest
import tensorflow as tf

from tfrl.networks.dense import Network
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.kernels import convolution, cos_pi

pytestmark = pytest.mark.optimized  # a fault may lie in one of the compiler's optimisations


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
