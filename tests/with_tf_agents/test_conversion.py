"""Policies that TF-Agents saved, as tfrl versions."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_agents import networks, policies
from tf_agents.agents import CategoricalDqnAgent, DqnAgent, PPOAgent
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.environments import TFPyEnvironment, suite_gym
from tf_agents.networks import actor_distribution_network, categorical_q_network, q_rnn_network, value_network
from tf_agents.policies.greedy_policy import GreedyPolicy
from tf_agents.policies.q_policy import QPolicy

import tfrl
from tests.support import ALL_FORMATS
from tests.with_tf_agents import envs
from tfrl.export.importers import saver_policy

Dense = tf_keras.layers.Dense


def cartpole():
    return suite_gym.load("CartPole-v1", max_episode_steps=30)


def pendulum():
    return suite_gym.load("Pendulum-v1", max_episode_steps=30)


def specs_of(make):
    env = TFPyEnvironment(make())
    return env.time_step_spec(), env.action_spec()


def dqn(make, *layers, **arguments):
    time_step, action = specs_of(make)
    network = networks.Sequential([*layers, Dense(16, "relu"), Dense(action.maximum - action.minimum + 1)])
    return DqnAgent(time_step, action, network, tf_keras.optimizers.Adam(), **arguments)


def ppo(make):
    time_step, action = specs_of(make)
    actor = actor_distribution_network.ActorDistributionNetwork(time_step.observation, action, fc_layer_params=(16,))
    critic = value_network.ValueNetwork(time_step.observation, fc_layer_params=(4,))
    agent = PPOAgent(time_step, action, tf_keras.optimizers.Adam(), actor, critic, normalize_observations=True)
    agent.update_observation_normalizer(tf.random.normal([4, 50, *time_step.observation.shape], 0.02, 0.1))
    return agent


def sac_policy(make):
    time_step, action = specs_of(make)
    actor = actor_distribution_network.ActorDistributionNetwork(
        time_step.observation, action, continuous_projection_net=TanhNormalProjectionNetwork
    )
    return GreedyPolicy(policies.ActorPolicy(time_step, action, actor))


def c51_policy(make):
    time_step, action = specs_of(make)
    network = categorical_q_network.CategoricalQNetwork(time_step.observation, action)
    return CategoricalDqnAgent(time_step, action, network, tf_keras.optimizers.Adam()).policy


def masked_q_policy(make):
    def split(observation):
        return observation["noise"], observation["action_mask"]

    network = networks.Sequential([Dense(8, "tanh"), Dense(4)], tf.TensorSpec([3]))
    network.create_variables()
    return GreedyPolicy(
        QPolicy(
            *specs_of(make),
            network,
            observation_and_action_constraint_splitter=split,
            validate_action_spec_and_network=False,
        )
    )


@pytest.fixture(autouse=True)
def _seeded():
    tf_keras.utils.set_random_seed(1)


@pytest.fixture
def convert(cli):
    def run(policy, env, *flags, **saver_arguments):
        policies.PolicySaver(policy, **saver_arguments).save("saved")
        return cli("export", "saved", "--env", env, "--out", "model", *flags, "--json")

    return run


def slow(*values, **names):
    return pytest.param(*values, marks=pytest.mark.slow, **names)


@pytest.mark.parametrize(
    ("build", "make", "formats"),
    [
        pytest.param(lambda make: dqn(make).policy, cartpole, ["onnx", "savedmodel"], id="dqn"),
        pytest.param(lambda make: ppo(make).policy, pendulum, ["onnx"], id="continuous ppo"),
        pytest.param(lambda make: ppo(make).policy, cartpole, ["onnx"], id="discrete ppo"),
        slow(lambda make: ppo(make).policy, pendulum, ALL_FORMATS, id="continuous ppo in every format"),
        slow(sac_policy, pendulum, ALL_FORMATS, id="sac"),
        slow(c51_policy, cartpole, ALL_FORMATS, id="c51"),
        slow(masked_q_policy, envs.Menu, ALL_FORMATS, id="masked"),
    ],
)
def test_a_conversion_takes_the_originals_actions(build, make, formats, convert, cli):
    original = build(make)
    version = convert(original, f"{make.__module__}:{make.__name__}", "--format", *formats).json["version"]
    converted, env, actions = tfrl.load_policy(version), make(), []
    original = policies.PyTFEagerPolicy(original, use_tf_function=True)
    for seed in range(5):
        env.seed(seed)
        step = env.reset()
        while not step.is_last():
            actions.append(original.action(step).action)
            np.testing.assert_allclose(converted.act(step.observation), actions[-1], atol=1e-4)
            step = env.step(actions[-1])
    assert np.ptp(actions) > 0.1  # a constant policy would show nothing
    assert "tf-agents" in cli("inspect", version).out


def through(function):
    return dqn(cartpole, tf_keras.layers.Lambda(lambda values: tf.reshape(function(values), [-1, 4]))).policy


def writing(values):
    tf.io.write_file("written", "text")
    return values


def recurrent():
    time_step, action = specs_of(cartpole)
    network = q_rnn_network.QRnnNetwork(time_step.observation, action, lstm_size=(2,))
    return GreedyPolicy(QPolicy(time_step, action, network))


@pytest.mark.parametrize(
    ("build", "env", "saver_arguments", "message"),
    [
        (lambda: dqn(cartpole).collect_policy, "CartPole-v1", {}, "GreedyPolicy"),
        (lambda: through(lambda x: tf.numpy_function(np.sin, [x], tf.float32)), "CartPole-v1", {}, "py_func"),
        slow(lambda: ppo(pendulum).collect_policy, "Pendulum-v1", {}, "samples"),
        slow(lambda: dqn(cartpole).policy, "Acrobot-v1", {}, "right one with --env"),
        slow(lambda: dqn(cartpole).policy, "CartPole-v1", {"batch_size": 1}, "batch_size=None"),
        slow(recurrent, "CartPole-v1", {}, "recurrent"),
    ],
)
def test_refusals(build, env, saver_arguments, message, convert):
    finished = convert(build(), env, **saver_arguments)
    assert finished.status == 2 and message in finished.err and not Path("model").exists()


@pytest.mark.slow
def test_the_folders_side_effects_never_run(cli):
    policies.PolicySaver(through(writing)).save("saved")
    Path("written").unlink(missing_ok=True)  # building the network ran it
    assert "--env" in cli("export", "saved").err
    assert "WriteFile" in cli("export", "saved", "--env", "CartPole-v1").err
    assert not Path("written").exists()
    Path("saved/saved_model.pb").write_bytes(b"damaged")
    assert "damaged" in cli("export", "saved", "--env", "CartPole-v1").err


def test_a_conversion_that_acts_otherwise_is_not_published(convert, monkeypatch):
    rebuild = saver_policy.rebuild
    monkeypatch.setattr(saver_policy, "rebuild", lambda *arguments: [-part for part in rebuild(*arguments)])
    finished = convert(dqn(cartpole).policy, "CartPole-v1")
    assert finished.status == 1 and "another action" in finished.err and not Path("model").exists()


@pytest.mark.slow
def test_an_operation_that_onnx_lacks_is_named(convert):
    finished = convert(through(tf.math.digamma), "CartPole-v1")
    assert finished.status == 1 and "ONNX has no counterpart of TensorFlow's Digamma" in finished.err
    assert not list(Path("model").iterdir())
