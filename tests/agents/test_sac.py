"""What is SAC's own. The contract suite tests the rest."""

import numpy as np
import tensorflow as tf
from scipy import stats

import tfrl
from tfrl.learning.distributions import squashed_gaussian
from tfrl.networks.dense import Network
from tfrl.specs import spaces, teams
from tfrl.specs.env import EnvSpec
from tfrl.tensors import seeds
from tfrl.testing.probes import Probe

SMALL = {"hidden": [16], "learning_rate": 0.01, "batch_size": 32, "num_envs": 4, "eval_episodes": 16}


def test_a_squashed_draw_has_the_density_of_its_change_of_variables():
    mean, log_std = tf.constant([[0.5, -1.0]] * 9), tf.constant([[-1.0, 0.0]] * 9)
    action, log_prob = (values.numpy() for values in squashed_gaussian(mean, log_std, seeds.root(0, 0)))
    expected = stats.norm.logpdf(np.arctanh(action), mean, np.exp(log_std)) - np.log(1 - action**2)
    np.testing.assert_allclose(log_prob, expected, atol=1e-3)
    assert np.isfinite(squashed_gaussian(100 * mean, log_std, seeds.root(0, 0))[1]).all()


def test_layer_norm_bounds_a_value_far_from_the_data():
    def far_value(layer_norm):
        network = Network((), [2, 16, 1], "relu", None, "critic", layer_norm)
        return np.abs(network.initialize_uniformly(np.random.default_rng(0))(tf.constant([[1e4, -1e4]]))).item()

    assert far_value(True) < 5 < 100 < far_value(False)


class Unequal(Probe):
    """One member sets one dial and the other three, and each does best at zero."""

    step_limit = 1

    def __init__(self):
        super().__init__(continuous=True, agents=2)
        seen = self.spec.members["agent_0"].observation
        self.spec = teams.team_spec({f"agent_{n}": EnvSpec(seen, spaces.box(-1, 1, (n,))) for n in (1, 3)})

    def step(self, state, action, seed):
        return state, -tf.reduce_sum(tf.square(action["action"]), -1), tf.ones_like(state["cue"], tf.bool)


def test_the_temperature_holds_each_members_entropy_at_the_target_for_its_own_actions():
    run = tfrl.fit("sac", Unequal, steps=4000, target_entropy=-1, **SMALL)
    env = run.env_source.compiled
    features = run.agent.encoder(env.observe(env.reset(seeds.root(0, 0), 2000)))
    action, log_prob = run.agent.draw(run.agent.actor(features), seeds.root(1, 0))
    np.testing.assert_allclose(-np.mean(log_prob, 0), [-1, -3], atol=0.3)
    np.testing.assert_allclose(np.std(action[:, 0, 0]), 0.09, atol=0.03)  # a Gaussian of that entropy
    assert run.export("model", agent="agent_1", formats=["onnx"], episodes=2).is_dir()
