"""Replay, DQN, DDPG and TD3, beyond the contract."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym_spaces

import tfrl
from tests.python_envs import Anything
from tests.support import ready_agent
from tfrl.agents.critics import lowest_value, value_of
from tfrl.agents.dqn.exploration import ez_greedy
from tfrl.config import resolution as config
from tfrl.learning import losses
from tfrl.learning.distributions import ornstein_uhlenbeck
from tfrl.learning.replay import Replay
from tfrl.policy.actions import epsilon_greedy
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Rollout, TimeStep
from tfrl.testing.contract import differing
from tfrl.testing.probes import Match
from tfrl.training import checkpoints

SEED = seeds.root(0, 0)


def build(algo, env, **settings):
    small = {"hidden": [8], "batch_size": 16, "buffer_size": 64, "warmup_steps": 0, "updates_per_step": 1 / 32}
    resolved = config.resolve(config.checked_choices({"algo": algo, "settings": small | settings}))
    return ready_agent(algo, env.spec, resolved.settings)


def random_rollout(agent, seed=0):
    """Of NumPy arrays, for the default 8 steps of 4 environments."""
    spec, rng = agent.policy.contract.spec, np.random.default_rng(seed)
    shape = (8, 4, *spec.team_shape)

    def inputs():
        drawn = {
            "observation_sensor": np.float32(rng.normal(size=(*shape, 2))),
            "observation_stage": rng.integers(2, size=shape),
        }
        drawn |= {"action_mask": np.ones((*shape, 3), np.float32), "alive": np.ones(shape, np.float32)}
        return {name: drawn[name] for name in spec.training_inputs}

    extras = {"chosen": rng.integers(3, size=shape), "unit": np.float32(rng.uniform(-1, 1, (*shape, 2)))}
    never = np.zeros((8, 4), bool)
    return Rollout(inputs(), never, extras, np.float32(rng.normal(size=shape)), np.zeros(shape, bool), never, inputs())


def learn(agent, rollout):
    return agent.learn(tf.nest.map_structure(tf.constant, rollout), tf.constant(0.0), SEED)


def test_n_step_returns_stop_at_endings_cuts_and_the_newest_step_after_the_ring_wraps():
    replay = Replay(EnvSpec(spaces.box(0, 99, (1,)), spaces.discrete(2)), {}, capacity=8, num_envs=1, rollout_steps=2)
    for time in np.arange(10, dtype=np.float32).reshape(5, 2, 1):
        # Step 3 terminates, and a new episode starts at 7 after a truncation or a resume.
        flags = {"first": (time == 4) | (time == 7), "terminated": time == 3, "last": time == 3}
        seen = {"inputs": {"observation": time[..., None]}, "next_inputs": {"observation": time[..., None] + 0.5}}
        replay.add(tf.nest.map_structure(tf.constant, Rollout(extras={}, reward=time, **flags, **seen)))
    batch = replay.sample(200, SEED, gamma=0.5, n_step=3)
    columns = batch.inputs["observation"][:, 0], batch.reward, batch.discount, batch.next_inputs["observation"][:, 0]
    assert set(map(tuple, np.stack(columns, -1).tolist())) == {
        (2, 2 + 1.5, 0, 3.5),
        (3, 3, 0, 3.5),
        (4, 4 + 2.5 + 1.5, 0.125, 6.5),
        (5, 5 + 3, 0.25, 6.5),
        (6, 6, 0.5, 6.5),
        (7, 7 + 4 + 2.25, 0.125, 9.5),
        (8, 8 + 4.5, 0.25, 9.5),
        (9, 9, 0.5, 9.5),
    }


def test_replay_that_cannot_fit_is_refused_before_it_is_allocated():
    with pytest.raises(tfrl.InputError, match=r"GiB.*Lower buffer_size"):
        tfrl.fit("ddpg", "tfrl/Power-v0", buffer_size=10**9)


def test_double_q_and_where_td_gradients_flow():
    value, next_values = tf.Variable([1.0]), tf.Variable([[4.0, 10.0]])
    with tf.GradientTape() as tape:
        error = losses.td_error(value, 2.0, 0.5, losses.double_q_value(tf.constant([[9.0, 0.0]]), next_values))
    assert error.numpy().tolist() == [2 + 0.5 * 4 - 1]
    for_value, for_next = tape.gradient(error, [value, next_values])
    assert (for_value.numpy().tolist(), for_next) == ([-1], None)


def test_dqn_never_bootstraps_from_an_illegal_action():
    agent = build("dqn", Match(), gamma=0.5, n_step=1, normalize_rewards=False)
    for network in (agent.learner.network, agent.learner.target):
        network.dense[-1].kernel.assign(tf.zeros([8, 3]))
        network.dense[-1].bias.assign([0, 100, 2])
    rollout = random_rollout(agent)
    rollout.reward[:], rollout.extras["chosen"][:], rollout.next_inputs["action_mask"][..., 1] = 3, 0, 0
    assert learn(agent, rollout)["q_loss"].numpy() == pytest.approx((3 + 0.5 * 2) ** 2)


def test_exploration_is_legal_and_as_frequent_as_epsilon():
    values, legal = tf.tile([[0.0, 9.0, 1.0]], [20_000, 1]), tf.constant([True, False, True])
    assert np.bincount(epsilon_greedy(values, legal, 0.4, SEED)) / 20_000 == pytest.approx([0.2, 0, 0.8], abs=0.01)


@pytest.mark.parametrize(
    ("algo", "settings", "rates"),
    [
        ("dqn", {"target_period": 2}, [0, 1, 0]),
        ("dqn", {"target_period": 1, "tau": 0.25}, [0.25] * 3),
        ("ddpg", {"tau": 0.25}, [0.25] * 3),
        ("td3", {"tau": 0.25}, [0, 0.25, 0]),
    ],
)
def test_targets_start_as_copies_and_follow_hard_soft_or_delayed(algo, settings, rates):
    agent = build(algo, Match(continuous=algo != "dqn"), learning_rate=0.1, **settings)
    network, target = (
        (agent.learner.network, agent.learner.target)
        if algo == "dqn"
        else (agent.learner.actor, agent.learner.target_actor)
    )
    expected = network.dense[0].kernel.numpy()
    for rate in rates:
        before = network.dense[0].kernel.numpy()
        learn(agent, random_rollout(agent))
        expected = (1 - rate) * expected + rate * network.dense[0].kernel.numpy()
        np.testing.assert_allclose(target.dense[0].kernel.numpy(), expected, atol=1e-7)
        assert np.array_equal(before, network.dense[0].kernel.numpy()) == (algo == "td3" and not rate)


def test_td3_takes_the_lower_critic_at_a_smoothed_action():
    agent, features = build("td3", Match(continuous=True), hidden=[], target_noise=1.0), tf.zeros([2000, 4])
    for critic, offset in zip(agent.learner.critics.targets, (5, -5), strict=True):
        critic.dense[0].kernel.assign(np.eye(6, 1, -4))  # its value is the first action
        critic.dense[0].bias.assign([offset])
    assert value_of(agent.learner.critics.targets[0], features, tf.ones([2000, 2]))[0] == 6
    values = lowest_value(agent.learner.critics.targets, features, agent.learner.target_action(features, SEED)).numpy()
    assert [values.min(), values.max()] == pytest.approx([-5.5, -4.5], abs=0.01)


def test_ornstein_uhlenbeck_noise_has_its_stationary_variance_and_correlation():
    noise = tf.zeros([20_000])
    for step in range(60):
        previous, noise = noise, ornstein_uhlenbeck(noise, 0.2, 0.5, seeds.fold(SEED, step))
    assert np.var(noise) == pytest.approx(0.5 / (1 - 0.9**2), rel=0.05)
    assert np.corrcoef(previous, noise)[0, 1] == pytest.approx(0.9, abs=0.01)


def test_noise_is_uniform_in_warm_up_and_then_follows_its_schedule():
    env = Match(continuous=True)
    agent = build("ddpg", env, warmup_steps=32, noise_scale=0.3, final_noise_scale=0.1, exploration_fraction=0.5)
    timestep = TimeStep(env.observe(env.reset(SEED, 5000)), None)

    def std(progress):
        agent.progress.assign(progress)
        return np.std(agent.act(timestep, None, SEED)[2]["unit"])

    assert std(0) == pytest.approx(3**-0.5, rel=0.03)
    learn(agent, random_rollout(agent))
    assert [std(0), std(0.25), std(0.9)] == pytest.approx([0.3, 0.2, 0.1], rel=0.05)


@pytest.mark.parametrize("algo", ["ddpg", "td3", "dqn"])
def test_changing_one_agents_batch_leaves_the_others_bit_equal(algo):
    settings = {"center_rewards": True, "updates_per_step": 1 / 8} | ({"max_grad_norm": 0.01} if algo == "dqn" else {})
    agent = build(algo, Match(continuous=algo != "dqn", agents=3), **settings)
    state = agent.model_state() | agent.training_state()
    start = checkpoints.snapshot(state)
    compiled = tf.function(agent.learn, jit_compile=True, autograph=False)

    def after(rollout):
        checkpoints.assign(state, start)
        compiled(rollout, tf.constant(0.0), SEED)
        # All but replay and the scalar counters have the agent axis first.
        stacked = {name: one for name, one in checkpoints.snapshot(state | {"replay": None}).items() if one.ndim}
        return [{name: values[member] for name, values in stacked.items()} for member in range(3)]

    def mix(usual, other):
        if usual.ndim > 2:
            usual[:, :, 1] = other[:, :, 1]
        return usual

    plain = after(random_rollout(agent))
    changed = after(tf.nest.map_structure(mix, random_rollout(agent), random_rollout(agent, seed=1)))
    assert differing(plain[0], changed[0]) == differing(plain[2], changed[2]) == []
    moved = {name.partition("/")[0] for name in differing(plain[1], changed[1])}
    assert moved >= ({"network", "optimizer"} if algo == "dqn" else {"actor", "critic", "actor_optimizer", "target"})
    assert moved >= {"normalizer", "reward_scale"}


def test_an_agent_that_has_left_learns_nothing():
    agent = build("ddpg", Match(continuous=True, agents=2))
    variables = [*agent.learner.actor.weights, *agent.learner.critics.networks[0].weights, *agent.encoder.weights[:2]]
    before, rollout = [variable.numpy() for variable in variables], random_rollout(agent)
    rollout.inputs["alive"][..., 1] = 0
    learn(agent, rollout)
    for old, new in zip(before, variables, strict=True):
        assert np.array_equal(old[1], new[1])
        assert not np.array_equal(old[0], new[0])


@pytest.mark.parametrize(
    ("algo", "space", "message"),
    [
        ("ddpg", gym_spaces.Box(0, np.inf, (2,)), "upper bound of action is inf"),
        ("td3", gym_spaces.Discrete(3), "use ppo or dqn"),
        ("dqn", gym_spaces.Box(-1, 1, (2,)), "needs a Discrete"),
        ("dqn", gym_spaces.MultiDiscrete([2, 2]), "needs a Discrete"),
    ],
)
def test_actions_that_an_algorithm_cannot_take_are_refused(algo, space, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.fit(algo, lambda: Anything(gym_spaces.Discrete(2), space))


@pytest.mark.slow
def test_a_real_pettingzoo_team_of_unequal_agents_trains_and_exports():
    env = "mpe2.simple_speaker_listener_v4:parallel_env"
    run = tfrl.fit(
        "ddpg", env, env_args={"continuous_actions": True}, steps=1200, hidden=[16], warmup_steps=500, eval_episodes=4
    )
    team, speaker = (tfrl.load_policy(run.export(formats=["onnx"], agent=name)) for name in (None, "speaker_0"))
    observations = {"listener_0": np.linspace(-1, 1, 11), "speaker_0": np.float32([0.6, 0.1, 0.1])}
    actions = team.act(observations)
    assert {name: action.shape for name, action in actions.items()} == {"listener_0": (5,), "speaker_0": (3,)}
    assert np.array_equal(speaker.act(observations["speaker_0"]), actions["speaker_0"])


def test_a_run_that_ends_in_its_warm_up_says_so(cli):
    given = "--set", "warmup_steps=1000", "--set", "eval_episodes=1"
    assert "made no update" in cli("train", "--algo", "dqn", "--steps", 900, *given).err


@pytest.mark.slow
def test_defaults_solve_cartpole_and_pendulum():
    assert tfrl.fit("dqn", seed=11, eval_episodes=32).mean_return >= 475
    assert tfrl.fit("td3", seed=11).mean_return >= -200


def test_ez_greedy_repeats_random_actions_for_heavy_tailed_times_while_they_are_legal():
    values, start = tf.tile([[0.0, 0, 1]], [2000, 1]), tf.zeros([2000, 2])
    action, state = ez_greedy(values, None, 1.0, start, seeds.root(0, 0))
    durations = 1 + state[:, 1].numpy()
    assert [np.mean(durations == n) for n in (1, 2, 3)] == pytest.approx([0.608, 0.152, 0.068], abs=0.03)
    assert np.bincount(action) == pytest.approx([667] * 3, abs=70)
    again, later = ez_greedy(values, None, 0.0, state, seeds.root(1, 0))
    np.testing.assert_array_equal(again, np.where(durations > 1, action, 2))
    np.testing.assert_array_equal(later[:, 1], np.maximum(durations - 2, 0))
    masked, _ = ez_greedy(values, tf.constant([False, True, True]), 0.0, state, seeds.root(1, 0))
    np.testing.assert_array_equal(masked, np.where(again == 0, 2, again))
