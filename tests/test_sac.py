"""What is SAC's own. The contract suite tests the rest."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfrl
from tfrl.learning.distributions import squashed_gaussian
from tfrl.networks.dense import Network
from tfrl.tensors import seeds

SMALL = {"hidden": [16], "learning_rate": 0.01, "batch_size": 32, "num_envs": 4, "eval_episodes": 16}


def test_a_squashed_draw_has_the_density_of_its_change_of_variables():
    mean, log_std = tf.constant([[0.5, -1.0]] * 9), tf.constant([[-1.0, 0.0]] * 9)
    action, log_prob = (values.numpy() for values in squashed_gaussian(mean, log_std, seeds.root(0, 0)))
    expected = stats.norm.logpdf(np.arctanh(action), mean, np.exp(log_std)) - np.log(1 - action**2)
    np.testing.assert_allclose(log_prob, expected.sum(-1), atol=1e-3)
    assert np.isfinite(squashed_gaussian(100 * mean, log_std, seeds.root(0, 0))[1]).all()


def test_layer_norm_bounds_a_value_far_from_the_data():
    def far_value(layer_norm):
        network = Network((), [2, 16, 1], "relu", None, "critic", layer_norm)
        return np.abs(network.initialize_uniformly(np.random.default_rng(0))(tf.constant([[1e4, -1e4]]))).item()

    assert far_value(True) < 5 < 100 < far_value(False)


@pytest.mark.parametrize("target", [-1.5, 0.2])
def test_the_temperature_holds_each_members_entropy_at_its_target(target):
    team = {"continuous": True, "agents": 2}
    run = tfrl.fit("sac", "tfrl.testing.probes:Match", env_args=team, steps=4000, target_entropy=target, **SMALL)
    env = run.env_source.compiled
    features = run.agent.encoder(env.observe(env.reset(seeds.root(0, 0), 2000)))
    entropy = -np.mean(run.agent.draw(features, seeds.root(1, 0))[1], 0)
    np.testing.assert_allclose(entropy, [2 * target] * 2, atol=0.3)
    assert run.export("model", agent="agent_1", formats=["onnx"], episodes=2).is_dir()
