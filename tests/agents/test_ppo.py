"""PPO's losses, memory, teams and privileged critic."""

from contextlib import closing

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tests.agents.test_sac import Unequal
from tests.python_envs import AnyTeam, Relay
from tests.support import ALL_FORMATS, SMALL, ready_agent, run_python
from tfrl.agents.ppo.learner import policy_loss, value_loss
from tfrl.agents.ppo.streams import shuffled_minibatches, streams_of, successors
from tfrl.config.resolution import Choices, resolve
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments.assembly import assemble
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Rollout, TimeStep
from tfrl.testing.probes import Match
from tfrl.training.cluster import Cluster

QUICK = SMALL | {"learning_rate": 0.01, "gamma": 0.99}
MEMORY = {"recurrent": True, "memory_size": 16, "sequence_steps": 16}


class Lottery(gym.Env):
    """Pays 1 for following the sign, plus a prize of 0 or 5 that only the `ticket` foretells."""

    observation_space = spaces.Dict(sign=spaces.Box(-1, 1), ticket=spaces.Box(1000, 1001))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right, self.wins = self.np_random.integers(2, size=2)
        return self.show(), {}

    def step(self, action):
        return self.show(), float(action == self.right) + 5.0 * self.wins, True, False, {}

    def show(self):
        return {"sign": np.float32([2 * self.right - 1]), "ticket": np.float32([1000 + self.wins])}


class Weather(AnyTeam):
    """Only `state()` tells whether this one step will pay."""

    def __init__(self, action_space=None):
        super().__init__(spaces.Dict(a=spaces.Box(0, 1), b=spaces.Box(0, 1)), action_space or spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        result = super().reset(seed)
        self.sunny = self.members["agent_2"].np_random.integers(2)
        return result

    def state(self):
        return np.float32([300 + self.sunny])

    def step(self, actions):
        observations, rewards, *_, infos = super().step(actions)
        return observations, *(dict.fromkeys(rewards, one) for one in (self.sunny, True, False)), infos


def values(agent, inputs):
    inputs = {name: tf.constant(given, tf.float32) for name, given in inputs.items()}
    output = agent.critic(agent.critic_features(agent.encoder(inputs), inputs))
    return agent.learner.value(output).numpy() / agent.reward_scaler.moments.inverse_std.numpy()


def test_the_policy_loss_has_a_gradient_only_where_it_is_not_clipped():
    log_ratio = tf.Variable(np.log(np.float32([1.5, 1.5, 0.5, 0.5])))
    advantage = tf.constant([1.0, -1.0, 1.0, -1.0])
    with tf.GradientTape() as tape:
        loss = policy_loss(log_ratio, advantage, 0.2)
    assert loss.numpy() == pytest.approx(-(1.2 - 1.5 + 0.5 - 0.8) / 4)
    np.testing.assert_allclose(tape.gradient(loss, log_ratio), [0, 1.5 / 4, -0.5 / 4, 0], atol=1e-7)
    present = tf.constant([1.0, 0.0, 1.0, 0.0])
    assert policy_loss(log_ratio, advantage, 0.2, present).numpy() == pytest.approx(-(1.2 + 0.5) / 2)


def test_the_value_loss_takes_the_worse_of_clipped_and_unclipped():
    value, old, target = tf.constant([1.0, -1.0]), tf.zeros(2), tf.ones(2)
    assert value_loss(value, old, target, 0.2).numpy() == pytest.approx((0.64 + 4) / 4)
    assert value_loss(value, old, target, None).numpy() == pytest.approx(1)
    assert value_loss(value, old, target, 0.2, tf.constant([1.0, 0.0])).numpy() == pytest.approx(0.64 / 2)


def test_the_padding_of_a_smaller_members_action_counts_in_neither_ratio_nor_entropy():
    env, asked = Unequal(), SMALL | {"initial_log_std": 0.0, "rollout_steps": 1}  # one dial, and three
    agent = ready_agent("ppo", env.spec, resolve(Choices(settings=asked)).settings)
    seed, ended = seeds.root(0, 0), tf.ones(4, tf.bool)
    inputs = env.observe(env.reset(seed, 4))
    extras = agent.act(TimeStep(inputs, ended), None, seed)[2]
    step = Rollout(inputs, ended, extras, tf.ones([4, 2]), tf.ones([4, 2], tf.bool), ended, inputs)
    rollout = tf.nest.map_structure(lambda part: part[None], step)
    batch = agent.make_batch(rollout, agent.measure(rollout), 0.0)
    smaller, larger = batch.take([0, 2, 4, 6]), batch.take([1, 3, 5, 7])

    def metric(name, minibatch):
        return agent.learner.actor_loss(minibatch, tf.constant(0.0))[1][name].numpy()

    unit_entropy = 0.5 * np.log(2 * np.pi * np.e)
    assert [metric("entropy", smaller), metric("entropy", larger)] == pytest.approx([unit_entropy, 3 * unit_entropy])
    assert metric("approx_kl", batch) < 1e-10
    agent.actor.dense[-1].bias.assign([0, 1, 1])
    assert metric("approx_kl", smaller) < 1e-10 and metric("approx_kl", larger) > 0.01


@pytest.mark.parametrize("env", ["CartPole-v1", "tests.python_envs:Relay"])
def test_shuffled_sequences_repeat_what_the_actor_did_and_what_the_critic_saw(env):
    """Episodes cross the ends of sequences and rollouts, and in the team one agent leaves early."""
    asked = SMALL | MEMORY | {"rollout_steps": 15, "sequence_steps": 4, "minibatches": 1, "learning_rate": 0.05}
    staged, driver = assemble(
        resolve(Choices(env=env, settings=asked)), under_conditions(EnvSource(env, {}), {}), Cluster()
    )
    agent = staged.agent
    with closing(driver):
        driver.advance(0, 3, 10)
        rollout = tf.nest.map_structure(tf.constant, driver.collect(3)[0])
    rows = agent.draw_rounds(seeds.root(0, 0))[0][0]
    batch = agent.make_batch(rollout, agent.measure(rollout), 0.0).take(rows)
    assert np.abs(batch.actor_state).max() > 0.1 and np.ptp(batch.log_prob) > 0.01
    assert agent.learner.actor_loss(batch, tf.constant(0.0))[1]["approx_kl"] < 1e-10
    old = batch.estimates
    again = agent.learner._forward(agent.critic, batch.critic_inputs, old.critic_state, batch.streams.first)
    np.testing.assert_allclose(agent.learner.value(again), old.value, atol=1e-5)


@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_is_valued_with_the_episodes_own_memory_and_an_ending_is_not(terminates):
    asked = SMALL | MEMORY | {"num_envs": 1, "rollout_steps": 8, "minibatches": 1, "normalize_rewards": False}
    source = EnvSource("tests.python_envs:Counter", {"length": 3, "terminates": terminates})
    staged, driver = assemble(
        resolve(Choices(env=source.name, settings=asked)), under_conditions(source, {}), Cluster()
    )
    agent = staged.agent
    with closing(driver):
        rollout = tf.nest.map_structure(tf.constant, driver.collect(0)[0])
    state = tf.zeros([1, 16])
    for count in range(4):
        last_value, state = agent.critic(agent.encoder({"observation": tf.constant([[float(count)]])}), state)
    target = agent.make_batch(rollout, agent.measure(rollout), 0.0).estimates.target.numpy()
    assert abs(last_value) > 0.05
    np.testing.assert_allclose(target[[2, 5]], 1 if terminates else 1 + 0.99 * last_value[0, 0], atol=1e-5)


def test_an_epoch_takes_every_step_once_in_whole_sequences():
    asked = {"num_envs": 2, "rollout_steps": 12, "minibatches": 2, "epochs": 3, "recurrent": True, "sequence_steps": 5}
    epochs = shuffled_minibatches(resolve(Choices(settings=asked)).settings, 6, seeds.root(0, 0)).numpy()
    assert epochs.shape == (3, 2, 36) and not np.array_equal(epochs[0], epochs[1])
    np.testing.assert_equal(np.sort(epochs.reshape(3, -1)), np.tile(np.arange(72), (3, 1)))
    assert (np.diff(epochs.reshape(6, 6, 6), axis=1) == 6).all()  # six steps, each a row of six streams later


@pytest.mark.parametrize(("recurrent", "least", "most"), [(True, 0.95, 1), (False, 0.3, 0.7)])
def test_only_memory_recalls_a_cue(recurrent, least, most):
    asked = QUICK | MEMORY | {"recurrent": recurrent, "num_envs": 16, "eval_episodes": 100}
    assert (
        least
        <= tfrl.fit("ppo", "tests.agents.hidden:Cue", env_args={"delay": 7}, steps=30_000, **asked).mean_return
        <= most
    )


def test_a_recurrent_team_with_masks_and_a_leaver_learns_and_each_agent_plays_from_its_own_file():
    run = tfrl.fit("ppo", "tests.python_envs:Relay", steps=6000, **QUICK, **MEMORY)
    assert run.mean_return == 4
    team = tfrl.load_policy(run.export("team", formats=ALL_FORMATS, episodes=4))
    alone = {
        agent: tfrl.load_policy(run.export(agent, agent=agent, formats=["onnx"], episodes=4))
        for agent in Relay.possible_agents
    }
    (seen, infos), total = (env := Relay()).reset(seed=5), 0
    while env.agents:
        masks = {agent: infos[agent]["action_mask"] for agent in env.agents}
        actions = {agent: alone[agent].act(seen[agent], masks[agent]) for agent in env.agents}
        assert actions == team.act({agent: seen[agent] for agent in env.agents}, masks)
        seen, rewards, _, _, infos = env.step(actions)
        total += sum(rewards.values())
    assert total == 4


def test_an_agent_that_leaves_answers_for_the_team_or_only_for_itself():
    """Agent 0 is out after the first step, and a time limit ends the third."""
    alive = np.float32([[1, 1], [0, 1], [0, 1], [0, 0]])[:, None]
    reward, terminated = np.float32([[1, 2], [0, 4], [0, 8]])[:, None], np.array([[True, False]] * 3)[:, None]
    first, last = np.arange(3)[:, None] == 0, np.arange(3)[:, None] == 2
    rollout = Rollout({"alive": alive[:-1]}, first, {}, reward, terminated, last, {"alive": alive[1:]})
    rollout = tf.nest.map_structure(tf.constant, rollout)
    shared, own = streams_of(rollout, "sum"), streams_of(rollout, "own")
    assert shared.reward.numpy().T.tolist() == [[3, 4, 8]] * 2 and not np.any(shared.terminated)
    assert shared.last.numpy().T.tolist() == [[False, False, True]] * 2
    assert own.reward.numpy().T.tolist() == [[1, 0, 0], [2, 4, 8]]
    assert own.last.numpy().T.tolist() == [[True] * 3, [False, False, True]]
    assert successors(rollout)["alive"].numpy()[:, 0].tolist() == [[0, 1]] * 3


def test_a_teams_critic_reads_the_state():
    action = spaces.Dict(dial=spaces.Box(0, 1), switches=spaces.MultiDiscrete([2, 3]))
    run = tfrl.fit("ppo", lambda: Weather(action), steps=3000, **QUICK)
    seen = dict.fromkeys(("observation_a", "observation_b"), np.full((2, 2, 1), 0.5))
    inputs = seen | {"alive": np.ones((2, 2)), "global_state": [[300], [301]]}
    np.testing.assert_allclose(values(run.agent, inputs), [0, 0, 2, 2], atol=0.15)
    assert list(run.policy.contract.inputs) == list(seen)


def reads_the_sign(inputs):
    return keras.layers.Dense(16, "tanh")(inputs["sign"])


@pytest.mark.parametrize("network", [None, reads_the_sign])
def test_a_critic_only_entry_reaches_the_critic_and_never_the_policy(network, cli):
    run = tfrl.fit("ppo", Lottery, steps=4000, critic_only="ticket", network=network, **QUICK)
    inputs = {"observation_sign": [[1], [1]], "observation_ticket": [[1000], [1001]]}
    np.testing.assert_allclose(values(run.agent, inputs), [1, 6], atol=0.2)
    version = run.export("model", formats=["onnx"])
    policy = tfrl.load_policy(version)
    assert list(policy.contract.inputs) == list(run.policy.contract.inputs) == ["observation_sign"]
    assert b"observation_ticket" not in (version / "model.onnx").read_bytes()
    assert [policy.act(seen) for seen in ({"sign": [-1], "ticket": [np.nan]}, {"sign": [1]}, [1])] == [0, 1, 1]
    played = cli("evaluate", version, "--env", "tests.agents.test_ppo:Lottery", "--episodes", 16, "--json").json
    assert played["mean_return"] == run.mean_return
    assert run.evaluate(4, sampled=True)["episodes"] == 4
    if not network:
        seeing = tfrl.fit("ppo", Lottery, steps=128, **SMALL).export("seeing", formats=["onnx"], episodes=2)
        assert "against" in tfrl.load_policy(run.export("model", formats=["onnx"], against=seeing)).manifest


@pytest.mark.parametrize(
    ("env", "names", "message"),
    [
        ("CartPole-v1", ["x"], "not a Dict"),
        (Lottery, ["tiket"], "Did you mean 'ticket'"),
        (Lottery, ["sign", "ticket"], "every entry"),
    ],
)
def test_what_cannot_be_critic_only_is_refused(env, names, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.fit("ppo", env, critic_only=names)


def test_every_mode_at_once_trains_on_two_replicas_and_exports_one_agent():
    asked = SMALL | MEMORY | {"critic_only": "b", "frame_stack": 2, "recompute_advantages": True}
    flags = [f"--set={name}={value}" for name, value in asked.items()]
    _, err = run_python(
        "-m",
        "tfrl.train",
        "--env=tests.agents.test_ppo:Weather",
        "--device=cpu:0,cpu:1",
        "--steps=512",
        "--out=run",
        *flags,
    )
    assert "same weights" in err
    run = tfrl.load_run("run")
    assert run.agent.reward_scaler.moments.get_weights()[0] == 2 * 512  # both replicas' steps, of both agents
    policy = tfrl.load_policy(run.export("model", agent="agent_10", formats=["onnx"], episodes=2))
    assert list(policy.contract.inputs) == ["observation_a", "state"]


def test_a_recurrent_team_takes_images_on_both_sides_and_mixed_actions_to_every_format():
    image = spaces.Box(0, 255, (6, 6, 2), np.uint8)
    seen = spaces.Dict(camera=image, code=spaces.Discrete(3), map=image, truth=spaces.Box(0, 1))
    action = spaces.Tuple([spaces.MultiDiscrete([2, 7, 3]), spaces.Box(0, 5, (2,))])
    asked = SMALL | MEMORY | {"critic_only": ["map", "truth"], "convolutions": [4], "team_reward": "own"}
    run = tfrl.fit("ppo", lambda: AnyTeam(seen, action), steps=256, **asked)
    policy = tfrl.load_policy(run.export("model", formats=ALL_FORMATS, episodes=2), format="litert")
    assert list(policy.contract.inputs) == ["observation_camera", "observation_code", "state"]
    assert action.contains(policy.act(AnyTeam(seen, action).reset(seed=0)[0])["agent_2"])


class Contrary(Match):
    """The first agent is paid for following the cue, and the second for opposing it."""

    def step(self, state, action, seed):
        state, reward, terminated = super().step(state, action, seed)
        return state, reward * [1, -1], terminated


def test_agents_that_see_the_same_learn_different_roles_with_a_users_network():
    def network(inputs):
        return keras.layers.Dense(16, "tanh")(inputs["sensor"])

    assert tfrl.fit("ppo", Contrary, env_args={"agents": 2}, steps=6000, network=network, **QUICK).mean_return == 2
