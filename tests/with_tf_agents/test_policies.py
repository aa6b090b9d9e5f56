"""tfrl's policies in TF-Agents' drivers."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers import dynamic_episode_driver, py_driver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies import PyTFEagerPolicy, SavedModelPyTFEagerPolicy

import tfrl
from tests.project.test_docs import run_examples
from tests.support import ROOT, SMALL
from tests.with_tf_agents import envs
from tfrl.export.formats.tf_agents_format import Interface
from tfrl.specs.contract import Contract
from tfrl.specs.env import EnvSpec
from tfrl.tf_agents import wrap_policy

EPISODES = 3


@pytest.fixture(scope="module")
def menu(tmp_path_factory):
    """Masked and nested, and its stacked frames are state."""
    out = tmp_path_factory.mktemp("menu")
    return tfrl.fit("ppo", envs.Menu, steps=1500, learning_rate=0.01, frame_stack=2, out=out, **SMALL)


@pytest.fixture(scope="module")
def version(menu, tmp_path_factory):
    return menu.export(tmp_path_factory.mktemp("models"), formats=["onnx", "tf-agents"])


@pytest.fixture(scope="module")
def expected(version):
    """The scores at each step, and the mean return, in tfrl's own runtime."""
    policy, env, scores, total = tfrl.load_policy(version), envs.Menu(), [], 0
    for _ in range(EPISODES):
        step = env.reset()
        policy.reset()
        while not step.is_last():
            step = env.step(np.int32(policy.act(step.observation)))
            scores.append(policy.scores)
            total += step.reward
    return scores, total / EPISODES


def check_trajectories(trajectories, average_return, expected):
    scores = [np.ravel(step.policy_info["scores"]) for step in trajectories if not step.is_boundary()]
    np.testing.assert_allclose(scores, expected[0], atol=1e-4)
    assert float(average_return) == pytest.approx(expected[1])


def test_it_learns_on_a_py_environment(menu):
    assert menu.mean_return > 15.5  # the best is 16.7, and chance is 12.5


@pytest.mark.parametrize("source", ["menu", "version"])
def test_the_tensorflow_driver_carries_and_resets_state(source, request, expected):
    env, seen, metric = TFPyEnvironment(envs.Menu()), [], tf_metrics.AverageReturnMetric()
    policy = wrap_policy(request.getfixturevalue(source), env)
    dynamic_episode_driver.DynamicEpisodeDriver(env, policy, [seen.append, metric], num_episodes=EPISODES).run()
    check_trajectories(seen, metric.result(), expected)


@pytest.mark.parametrize(
    "load",
    [
        lambda version: PyTFEagerPolicy(wrap_policy(version), use_tf_function=True),
        lambda version: SavedModelPyTFEagerPolicy(str(version), load_specs_from_pbtxt=True),
    ],
    ids=["wrapped", "saved"],
)
def test_the_python_driver_runs_a_version(load, version, expected):
    env, seen, metric, policy = envs.Menu(), [], py_metrics.AverageReturnMetric(), load(version)
    driver = py_driver.PyDriver(env, policy, [seen.append, metric], max_episodes=EPISODES)
    driver.run(env.reset(), policy.get_initial_state(1))
    check_trajectories(seen, metric.result(), expected)


def test_the_format_is_verified_and_still_serves(version, cli):
    assert list(tfrl.load_policy(version).manifest["verification"]) == ["onnx", "savedmodel", "tf-agents"]
    assert cli("verify", version, "--json").json["formats"]["savedmodel"]["status"] == "ok"
    policy = SavedModelPyTFEagerPolicy(str(version), load_specs_from_pbtxt=True)
    assert (policy.get_train_step(), policy.get_metadata()) == (-1, {})
    assert (policy.action_spec.minimum, policy.action_spec.maximum) == (1, 4)


@pytest.mark.slow
def test_a_wrong_action_function_is_not_published(menu, monkeypatch):
    act = Interface.act

    def forgetful(self, outputs_of, time_step, state, action_spec):
        return act(self, outputs_of, time_step, tf.zeros_like(state), action_spec)

    monkeypatch.setattr(Interface, "act", forgetful)
    with pytest.raises(tfrl.VerificationError, match="tf-agents file failed"):
        menu.export("model", formats="tf-agents")
    assert not any(Path("model").iterdir())


def test_another_environment_and_a_team_are_refused(menu):
    with pytest.raises(tfrl.InputError, match="environment that it was trained on"):
        wrap_policy(menu, envs.Walk())
    with pytest.raises(tfrl.InputError, match="--agent"):
        Interface(Contract(EnvSpec(menu.spec.observation, menu.spec.action, members={"one": menu.spec})))


@pytest.mark.slow
def test_the_manuals_examples_run(cli):
    run_examples(ROOT / "docs/tf-agents.md", cli)
