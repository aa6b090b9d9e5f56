"""gymnax's and Brax's environments on the compiled driver. benchmarks/brax.py trains on Brax."""

import numpy as np
import pytest
from gymnasium.spaces import Box

import tfrl
from tests.support import SMALL
from tfrl.envs.adapters.from_jax import JaxEnv
from tfrl.envs.source import EnvSource

jax = pytest.importorskip("jax")


def test_ppo_learns_gymnaxs_cartpole_and_its_file_names_the_environment_without_naming_code(cli):
    options = SMALL | {"learning_rate": 0.01, "env_args": {"max_steps_in_episode": 100}}
    run = tfrl.fit("ppo", "gymnax:CartPole-v1", steps=12_000, **options)
    assert run.config.backend == "compiled" and run.mean_return > 90
    played = cli("evaluate", run.export("model", formats=["onnx"], episodes=4), "--episodes", 4, "--json")
    assert 80 < played.json["mean_return"] <= 100


def test_a_gymnax_time_limit_is_no_ending_and_a_fall_is():
    env = EnvSource("gymnax:CartPole-v1", {"max_steps_in_episode": 15}).make()

    def ending(actions):
        env.reset(0)
        outcomes = (env.step({"action": action}) for action in actions)
        return next((step + 1, bool(one.terminated)) for step, one in enumerate(outcomes) if one.last)

    assert ending([0, 1] * 10) == (15, False)
    steps, terminated = ending([1] * 20)
    assert terminated and steps < 15


def slider():
    def reset(key):
        return (place := jax.random.uniform(key, (1,), minval=-1)), place

    def step(key, place, action):
        return (place := place + 0.2 * action), place, -abs(place[0]), False

    return JaxEnv(reset, step, (Box(-9, 9, (1,)), Box(-1, 1, (1,))), step_limit=20)


def test_apg_follows_jaxs_gradient():
    options = {"num_envs": 8, "rollout_steps": 10, "hidden": [16], "eval_episodes": 32, "learning_rate": 0.03}
    assert tfrl.fit("apg", slider, steps=10_000, **options).mean_return > -1  # standing still would lose 10


def test_apg_is_refused_where_gymnax_stops_the_gradient():
    with pytest.raises(tfrl.InputError, match="misses most of what an action does"):
        tfrl.fit("apg", "gymnax:Pendulum-v1")


def test_a_step_is_braxs_own():
    envs = pytest.importorskip("brax.envs")
    host = EnvSource("brax:inverted_pendulum", {}).make()
    first, theirs = host.reset(0), envs.get_environment("inverted_pendulum", backend="positional")
    structure = jax.tree.structure(jax.eval_shape(theirs.reset, np.zeros(2, np.uint32)))
    state = jax.tree.unflatten(structure, [leaf.numpy()[0] for leaf in host.state["game"]])
    np.testing.assert_array_equal(first["observation"], state.obs)
    step, action = jax.jit(theirs.step), np.float32([0.5])
    for _ in range(20):
        state, outcome = step(state, action), host.step({"action": action})
        np.testing.assert_allclose(outcome.inputs["observation"], state.obs, atol=2e-3)
        assert (outcome.reward, outcome.terminated) == (state.reward, bool(state.done))
        if outcome.last:
            break
    assert outcome.terminated and host.step_limit == 1000


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("gymnax:Cartpole", {}, "CartPole-v1"),
        ("gymnax:CartPole-v1", {"gravty": 1}, "gravity"),
        ("gymnax:CartPole-v1", {"gravity": "strong"}, "cannot be stepped"),
        ("gymnax:CartPole-v1", {"max_steps_in_episode": 0}, "whole number of steps"),
        ("brax:inverted_pendulun", {}, "inverted_pendulum"),
        ("brax:ant", {"backend": "generalized"}, "positional or spring"),
        ("brax:inverted_pendulum", {"mass": 2}, "fails with its arguments"),
    ],
)
def test_mistakes_are_named(name, arguments, message):
    with pytest.raises(tfrl.InputError, match=message):
        EnvSource(name, arguments)
