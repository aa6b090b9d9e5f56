"""Weights that the rows of an observation, or the members of a team, have in common."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support import ALL_FORMATS, ready_agent
from tfrl.agents.critics import value_of
from tfrl.config import registry
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, EnvSpec

TABLE, DIALS = spaces.box(-9, 9, (3, 4)), spaces.box(-1, 1, (6,))
BLOCKS = {"observation": "blocks", "reward": "externality", "layout_seed": None, "pairs": 3, "users": 1, "slots": 10}
RNG = np.random.default_rng(0)


def agent_for(algo, action, observation=TABLE, agents=0, **settings):
    spec = EnvSpec(observation, action)
    spec = teams.team_spec(dict.fromkeys("abc"[:agents], spec)) if agents else spec
    return ready_agent(algo, spec, registry.find(algo).settings(hidden=(8,), **settings))


def shares(outputs, *leading):
    return np.reshape(outputs.get("scores", outputs["action"]), (*leading, 3, -1))


@pytest.mark.parametrize("agents", [0, 2])
@pytest.mark.parametrize(
    ("algo", "action"), [("ppo", spaces.discrete(6)), ("dqn", spaces.discrete(6)), ("ddpg", DIALS), ("sac", DIALS)]
)
def test_exchanging_rows_exchanges_their_shares_of_the_action(algo, action, agents):
    agent, leading, order = agent_for(algo, action, agents=agents, per_row=True), (5, *[agents][:agents]), [2, 0, 1]
    seen = np.float32(RNG.normal(size=(*leading, 3, 4)) + np.arange(3)[:, None])  # each row has a mean of its own
    agent.encoder.update({"observation": tf.constant(seen)} | ({ALIVE: tf.ones(leading)} if agents else {}))
    np.testing.assert_allclose(np.squeeze(agent.encoder.moments.mean), seen.mean((0, -2)), atol=1e-5)
    before, after = (shares(agent.policy({"observation": one}), *leading) for one in (seen, seen[..., order, :]))
    np.testing.assert_allclose(after, before[..., order, :], atol=1e-7)
    assert np.abs(after - before).max() > 1e-4


def test_a_critic_reads_each_rows_action_beside_that_row():
    critic = agent_for("ddpg", DIALS, per_row=True).learner.critics.networks[0]
    seen, action, order = np.float32(RNG.normal(size=(5, 3, 4))), np.float32(RNG.normal(size=(5, 3, 2))), [2, 0, 1]
    same, both, one = (
        value_of(critic, rows.reshape(5, -1), dials.reshape(5, -1))
        for rows, dials in [(seen, action), (seen[:, order], action[:, order]), (seen, action[:, order])]
    )
    np.testing.assert_allclose(both, same, atol=1e-8)
    assert np.abs(one - same).max() > 1e-5


@pytest.mark.parametrize(
    ("algo", "action", "sharing"),
    [
        ("ppo", DIALS, {"agent_identity": False}),
        ("dqn", spaces.discrete(6), {"share_weights": True}),
        ("td3", DIALS, {"share_weights": True}),
        ("sac", DIALS, {"share_weights": True}),
    ],
)
def test_members_act_alike_only_if_they_share_one_policy(algo, action, sharing):
    seen = np.float32(RNG.normal(size=(5, 1, 3, 4))).repeat(2, 1)
    for settings in (sharing, {}):
        agent = agent_for(algo, action, agents=2, **settings)
        first, second = shares(agent.policy({"observation": seen}), 5, 2).swapaxes(0, 1)
        assert np.allclose(first, second, atol=1e-7) == bool(settings) == agent.settings.has_one_policy_for_all


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (spaces.box(0, 1, (3,)), spaces.discrete(3), r"\(rows, features\)"),
        ({"a": TABLE, "b": TABLE}, spaces.discrete(3), "one Box"),
        (TABLE, spaces.discrete(4), r"such as Discrete\(3\)"),
        (TABLE, (spaces.discrete(3), DIALS), "one Discrete or Box"),
    ],
)
def test_per_row_names_the_spaces_that_it_needs(observation, action, message):
    with pytest.raises(tfrl.InputError, match=message):
        agent_for("ppo", action, observation, per_row=True)


@pytest.mark.parametrize(("name", "value"), [("recurrent", True), ("frame_stack", 2)])
def test_per_row_has_no_memory(name, value):
    with pytest.raises(tfrl.InputError, match=name):
        tfrl.fit("ppo", "CartPole-v1", per_row=True, **{name: value})


def row_layers(inputs):
    return keras.layers.Dense(8, "relu")(inputs["observation"])


@pytest.mark.parametrize(
    ("algo", "actions", "settings"),
    [
        ("ppo", "discrete", {"agent_identity": False, "rollout_steps": 10}),
        pytest.param("ddpg", "continuous", {"share_weights": True, "warmup_steps": 50}, marks=pytest.mark.slow),
        pytest.param("dqn", "discrete", {"share_weights": True, "network": row_layers}, marks=pytest.mark.slow),
    ],
)
def test_one_members_file_serves_a_larger_team(algo, actions, settings, cli, monkeypatch):
    monkeypatch.setattr("tfrl.simulators.power.env.Power.baselines", ())  # each would be compiled for the report
    asked = {"steps": 1280, "hidden": [8], "eval_episodes": 2, "per_row": True, "normalize_observations": False}
    run = tfrl.fit(algo, "tfrl/Power-v0", env_args=BLOCKS | {"actions": actions}, **asked, **settings)
    version = run.export("one", agent="pair_1", formats=ALL_FORMATS, episodes=2)
    assert cli("evaluate", version, "--episodes", 2, "--json").json["metrics"] == pytest.approx(
        run.result["metrics"], rel=1e-3
    )
    larger = cli("evaluate", version, "--episodes", 2, "--env-arg", "pairs=6", "--json").json["metrics"]
    assert larger["rate"] * 8 == pytest.approx(larger["d2d"] + larger["bs"] + larger["cue"])
    run.model.save("policy.keras")
    seen = {"observation": np.float32(RNG.uniform(size=(2, 3, 2, 16)))}
    np.testing.assert_array_equal(keras.saving.load_model("policy.keras")(seen)["action"], run.model(seen)["action"])


@pytest.mark.parametrize(("algo", "sharing"), [("ppo", {"agent_identity": False}), ("sac", {"share_weights": True})])
def test_shared_weights_share_their_statistics(algo, sharing):
    spec = teams.team_spec(dict.fromkeys(("near", "far"), EnvSpec(spaces.box(0, 100, (1,)), spaces.box(-1, 1, (1,)))))
    encoder = ready_agent(algo, spec, registry.find(algo).settings(**sharing)).encoder
    readings = tf.constant([[[10.0], [50.0]], [[20.0], [0.0]]])
    encoder.update({"observation": readings, ALIVE: tf.constant([[1.0, 1.0], [1.0, 0.0]])})
    np.testing.assert_allclose(encoder.moments.mean, [[80 / 3]] * 2, rtol=1e-6)
