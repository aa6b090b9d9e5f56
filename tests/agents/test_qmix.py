"""QMIX and VDN: the mixer, episode replay, the targets, learning, and export for a team and for one agent."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tests.python_envs import Relay
from tests.support import ALL_FORMATS, ready_agent, without_stages
from tfrl import InputError
from tfrl.agents.qmix.networks import MonotonicMixer
from tfrl.agents.qmix.settings import QMIXSettings
from tfrl.envs.source import EnvSource
from tfrl.envs.stepping.choosing import make_batch
from tfrl.export.formats.table import open_format
from tfrl.learning import losses
from tfrl.runtime.manifest import Manifest
from tfrl.runtime.policy import DeployedPolicy
from tfrl.specs.env import ALIVE, MASK
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Rollout, TimeStep
from tfrl.training.host import HostDriver

RELAY, SEED = EnvSource("tests.python_envs:Relay", {}), seeds.root(0, 0)
QUICK = {"width": 16, "learning_rate": 0.01, "episode_steps": 4, "epsilon_steps": 1500, "target_period": 10}
QUICK |= {"steps": 4096, "eval_episodes": 64}
MIXER = MonotonicMixer(3, 5, QMIXSettings(), np.random.default_rng(0))


def collected(rollouts=1, **settings):
    """An untrained agent with `Relay`'s episodes in its replay, and the last rollout."""
    settings = QMIXSettings(**{"width": 8, "num_envs": 2, "rollout_steps": 8, "episode_steps": 6} | settings)
    agent = ready_agent("qmix", RELAY.spec, settings)
    driver = HostDriver(without_stages(agent), settings, 0, lambda: make_batch(RELAY, settings.num_envs, 0, 0))
    taken = [driver.collect(number)[0] for number in range(rollouts)]
    for rollout in taken:
        agent._record(Rollout(*tf.nest.map_structure(tf.constant, tuple(rollout))))
    return agent, taken[-1]


@pytest.fixture(scope="module")
def agent():
    return collected()[0]


@given(st.integers(0, 2**32), st.sampled_from([0.1, 1, 100]))
def test_the_total_never_falls_when_one_value_rises(seed, scale):
    rng = np.random.default_rng(seed)
    values, state = (np.float32(rng.normal(0, scale, (64, size))) for size in (3, 5))
    rise = np.float32(np.eye(3)[rng.integers(3, size=64)] * rng.uniform(0, scale, (64, 1)))
    change = MIXER(values + rise, state) - MIXER(values, state)
    assert np.min(change) >= -1e-5 * scale**3 and np.max(change) > 0


def test_every_weight_of_the_agent_network_gets_a_gradient(agent):
    with tf.GradientTape() as tape:
        loss = agent.td_loss(agent.replay.sample(8, SEED))[0]
    gradients = tape.gradient(loss, agent.network.trainable_variables)
    assert len(gradients) == 8 and all(np.abs(gradient).max() > 0 for gradient in gradients)


def test_padding_changes_no_loss_and_the_last_step_does(agent):
    batch = agent.replay.sample(8, SEED)
    assert set(batch.length.numpy()) == {4} and batch.reward.shape[0] == 6

    def changed(values, start):
        return tf.concat([values[:start], 1 - values[start:]], 0)

    inputs = {name: values[:5] for name, values in batch.inputs.items()}
    cut = batch._replace(inputs=inputs, chosen=batch.chosen[:4], reward=batch.reward[:4])
    inputs = {name: changed(values, 5) for name, values in batch.inputs.items()}
    spoiled = batch._replace(inputs=inputs, chosen=changed(batch.chosen, 4), reward=changed(batch.reward, 4))
    expected = agent.td_loss(batch)
    np.testing.assert_allclose([agent.td_loss(cut), agent.td_loss(spoiled)], [expected] * 2, rtol=1e-5)
    assert abs(agent.td_loss(batch._replace(reward=changed(batch.reward, 3)))[0] - expected[0]) > 1e-3


def test_an_agent_that_has_left_changes_no_loss(agent):
    batch = agent.replay.sample(8, SEED)
    assert batch.inputs[ALIVE].numpy()[:5, 0].T.tolist() == [[1, 1, 0, 0, 0], [1, 1, 1, 1, 0]]
    absent = 1 - batch.inputs[ALIVE]
    inputs = batch.inputs | {"observation_z": batch.inputs["observation_z"] + absent[..., None]}
    spoiled = batch._replace(inputs=inputs, chosen=(batch.chosen + tf.cast(absent[:-1], tf.int64)) % 3)
    np.testing.assert_allclose(agent.td_loss(spoiled), agent.td_loss(batch), rtol=1e-6)


def test_long_episodes_are_kept_in_pieces_that_go_on_from_the_actors_state():
    # The rings wrap, and pieces cross rollouts.
    agent, rollout = collected(9, episode_steps=3, rollout_steps=5, buffer_episodes=4, batch_size=4)
    batch = agent.replay.sample(64, SEED)
    stage = batch.inputs["observation_a"].numpy()[..., 1].T
    pieces = zip(batch.length.numpy(), batch.terminal.numpy(), stage, strict=True)
    assert {(*times[: length + 1], ends) for length, ends, times in pieces} == {(-1, 0, 1, 2, False), (2, 2, True)}
    np.testing.assert_array_equal(batch.state.numpy().any((1, 2)), batch.terminal)

    inputs, state = tf.nest.map_structure(lambda part: tf.constant(part[:4]), rollout.inputs), rollout.extras["state"]
    features, chosen = agent.encoder(inputs), tf.constant(rollout.extras["chosen"][:3])
    unrolled = agent.network.unroll(features, chosen, inputs[ALIVE], tf.constant(state[0]))
    acting = tf.constant(state[0])
    for time in range(3):
        values, hidden = agent.network.call(features[time], np.eye(2, dtype="f4"), acting)
        np.testing.assert_allclose(unrolled[time][:, 1], values[:, 1], atol=1e-6)
        acting = agent.network.next_state(chosen[time], hidden)


def test_an_agent_that_returns_is_trained_as_it_acts(agent):
    features, chosen = (
        tf.random.stateless_normal([4, 1, 2, agent.encoder.layout.size], [0, 0]),
        tf.ones([3, 1, 2], tf.int64),
    )
    present, start = tf.constant([1.0, 0, 0, 1])[:, None, None] * [1, 1], tf.zeros([1, 2, agent.state_size])
    away = agent.network.unroll(features, chosen, present, start)
    unbroken = agent.network.unroll(features[::3], chosen[:1], present[::3], start)
    np.testing.assert_allclose(away[-1], unbroken[-1], atol=1e-6)


@pytest.mark.parametrize(("terminal", "expected"), [(False, [6.25, 11, 18]), (True, [5.3125, 7.25, 3])])
def test_lambda_returns_by_hand(terminal, expected):
    reward, next_value = tf.constant([[1.0], [1.5], [3], [np.nan]]), tf.constant([[10.0], [20], [30], [np.nan]])
    last = tf.constant([[False], [False], [True], [True]])
    found = losses.lambda_return(reward, next_value, last & terminal, last, gamma=0.5, lambda_=0.5)
    np.testing.assert_allclose(found[:3, 0], expected)


def test_each_agent_tosses_its_own_coin_among_its_legal_actions():
    agent, rollout = collected(epsilon=0.5, final_epsilon=0.5)
    inputs = {name: tf.repeat(values[0, :1], 4000, 0) for name, values in rollout.inputs.items()}
    chosen = agent.act(TimeStep(inputs, None), tf.zeros([4000, 2, agent.state_size]), SEED)[2]["chosen"].numpy()
    assert np.take_along_axis(inputs[MASK].numpy(), chosen[..., None], -1).all()
    strays = chosen != [np.bincount(column).argmax() for column in chosen.T]
    assert strays.mean(0) == pytest.approx([0.5 / 2, 0.5 * 2 / 3], abs=0.03)
    assert abs(np.corrcoef(strays.T)[0, 1]) < 0.06


def test_rewards_are_centred_only_while_nothing_but_time_limits_ends_episodes():
    endless, ending = (collected(rollout_steps=steps)[0] for steps in (3, 4))
    assert endless.scaled(0.0) < 0 == ending.scaled(0.0)


def test_the_teams_reward_is_the_sum_or_the_mean_over_agents_present():
    (summed, rollout), (averaged, _) = collected(), collected(team_reward="mean")
    total, present = rollout.reward.sum(-1).ravel(), rollout.inputs[ALIVE].sum(-1).ravel()
    np.testing.assert_array_equal(summed.replay.steps.contents()["step"]["reward"], total)
    np.testing.assert_array_equal(averaged.replay.steps.contents()["step"]["reward"], total / present)
    assert total[present == 2].any()


@pytest.mark.parametrize(("algo", "score", "values"), [("qmix", 8, [0, 1, 1, 8]), ("vdn", 7, [-1.5, 2.5, 2.5, 6.5])])
def test_the_two_step_game(algo, score, values, tmp_path):
    run = tfrl.fit(algo, "tfrl/TwoStep-v0", seed=1, out=tmp_path / "run")
    assert run.mean_return == score
    agent, inputs = run.agent, run.env_source.compiled.observe(tf.constant([2]))
    features = agent.encoder(inputs)
    first, second = agent.policy.head(features, None, None).scores[0]
    pairs = tf.stack([tf.repeat(first, 2), tf.tile(second, [2])], -1)  # AA, AB, BA and BB, in the state 2B
    joint = agent.mixer(pairs, tf.repeat(agent.global_state(inputs, features), 4, 0))
    np.testing.assert_allclose(joint, values, atol=0.5)  # one seed; the two mixers differ by 1.5


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    return tfrl.fit("qmix", "tests.python_envs:Relay", out=tmp_path_factory.mktemp("relay"), **QUICK)


@pytest.mark.slow
def test_a_memory_task_is_solved_with_the_gru_and_not_without():
    # The previous action is left out, since it could carry the cue too.
    with_gru, without = (
        tfrl.fit("qmix", Relay, recurrent=recurrent, previous_action=False, **QUICK) for recurrent in (True, False)
    )
    assert with_gru.mean_return == 4 and without.mean_return < 2.2
    assert {"loss", "td_error", "epsilon"} <= set((without.path / "metrics.csv").read_text().split()[0].split(","))


def test_agents_exported_alone_take_the_team_files_actions(relay):
    assert relay.mean_return == 4
    team = relay.export("team", formats=ALL_FORMATS)
    members = {name: relay.export(name, agent=name, formats=ALL_FORMATS) for name in Relay.possible_agents}
    assert list(Manifest.of_version(team).contract.state_layout) == ["previous_action", "hidden"]
    for kind in ALL_FORMATS:
        together, *alone = (
            DeployedPolicy(open_format(version, kind), Manifest.of_version(version))
            for version in (team, *members.values())
        )
        alone, env = dict(zip(members, alone, strict=True)), Relay()
        for episode in range(8):
            seen, infos = env.reset(episode)
            for policy in (together, *alone.values()):
                policy.reset()
            while env.agents:
                masks = {name: infos[name][MASK] for name in env.agents}
                actions = together.act({name: seen[name] for name in env.agents}, masks)
                assert actions == {name: alone[name].act(seen[name], masks[name]) for name in env.agents}
                seen, _, _, _, infos = env.step(actions)  # which refuses an illegal one


@pytest.mark.slow
def test_three_exported_agents_play_mpe2s_spread_as_the_team_file_does():
    from mpe2 import simple_spread_v4

    run, env = tfrl.fit("qmix", steps=20_000, out="run", eval_episodes=1), simple_spread_v4.parallel_env()
    team = tfrl.load_policy(run.export("team", formats=["onnx"]))
    alone = {name: tfrl.load_policy(run.export(name, agent=name, formats=["onnx"])) for name in env.possible_agents}
    taken = set()
    for episode in range(20):
        seen, _ = env.reset(seed=episode)
        for policy in (team, *alone.values()):
            policy.reset()
        while env.agents:
            actions = team.act(seen)
            assert actions == {name: alone[name].act(seen[name]) for name in env.agents}
            seen, taken = env.step(actions)[0], taken | set(actions.values())
    assert len(taken) > 2


@pytest.mark.parametrize(
    ("algo", "env", "settings", "words"),
    [
        ("qmix", "CartPole-v1", {}, "train a team"),
        ("qmix", "tfrl/Power-v0", {}, "Discrete action space"),
        ("vdn", "tfrl/TwoStep-v0", {"freeze_agent": True}, "nothing to train"),
        ("qmix", "tfrl/TwoStep-v0", {"buffer_episodes": 4}, "smaller than batch_size"),
        ("qmix", "tfrl/Spread-v0", {"buffer_episodes": 10**9}, "Lower buffer_episodes"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(algo, env, settings, words):
    with pytest.raises(InputError, match=words):
        tfrl.fit(algo, env, **settings)
