"""`critic_only` with SAC, TD3 and DDPG. PPO's tests of it are in `test_ppo.py`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym_spaces

import tfrl
from tests.agents.test_ppo import Lottery
from tests.support import interrupted
from tfrl.agents.building import build_agent
from tfrl.agents.critics import lowest_value, value_of
from tfrl.config.resolution import Choices, resolve
from tfrl.networks.builder import NetworkBuilder
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, EnvSpec
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Rollout
from tfrl.training import checkpoints

SMALL = {"hidden": [16], "num_envs": 4, "rollout_steps": 8, "batch_size": 32, "learning_rate": 0.01}
SMALL |= {"critic_only": ["ticket"]}


class DialLottery(Lottery):
    """As `Lottery`, but a dial must be turned to the sign's side."""

    action_space = gym_spaces.Box(-1, 1)

    def step(self, action):
        return super().step(int(action[0] > 0))


def test_the_entry_reaches_sacs_critics_and_neither_the_policy_nor_its_export():
    asked = SMALL | {"frame_stack": 2, "warmup_steps": 100, "updates_per_step": 0.5, "eval_episodes": 8, "workers": 0}
    # Stopping halfway shows that a checkpoint holds the entry's replay and statistics.
    interrupted(lambda: tfrl.fit("sac", DialLottery, steps=1600, out="run", **asked), at_step=800)
    run = tfrl.load_run("run", env=DialLottery).resume()

    agent = tfrl.load_run("run", env=DialLottery).agent
    inputs = {"observation_sign": tf.ones([2, 2, 1]), "observation_ticket": tf.constant([[1000.0], [1001.0]])}
    values = lowest_value(agent.critics.networks, agent.encoder(inputs), tf.fill([2, 1], 0.7), agent.privileged(inputs))
    np.testing.assert_allclose(values / agent.scaled(1.0), [1, 6], atol=0.4)

    version = run.export("model", formats=["onnx"], episodes=2)
    policy = tfrl.load_policy(version)
    assert list(policy.contract.inputs) == ["observation_sign", "state"]
    assert b"observation_ticket" not in (version / "model.onnx").read_bytes()
    for sign in (-1, 1):
        policy.reset()
        assert sign * policy.act({"sign": [sign], "ticket": [np.nan]})[0] > 0


def reading(*names):
    def layers(inputs):
        parts = [keras.layers.Flatten()(inputs[name]) for name in names]
        return keras.layers.Dense(8, "tanh")(keras.layers.Concatenate()(parts))

    return layers


def agent_for(algo, agents=0, networks=None, **settings):
    spec = EnvSpec({"table": spaces.box(-9, 9, (3, 2)), "ticket": spaces.box(-9, 9, (2,))}, spaces.box(-1, 1, (3,)))
    if agents:
        spec = teams.team_spec(dict.fromkeys("abc"[:agents], spec))
    asked = SMALL | {"warmup_steps": 0, "buffer_size": 32, "updates_per_step": 1 / 32} | settings
    resolved = resolve(Choices(algo=algo, settings=asked)).settings
    agent = build_agent(algo, spec, resolved, NetworkBuilder(0, networks)).agent
    agent.start_training()
    return agent


@pytest.mark.parametrize(
    ("algo", "agents", "settings"),
    [
        ("ddpg", 0, {"per_row": True}),
        ("td3", 2, {"policy_delay": 1}),
        ("sac", 2, {"policy_delay": 1, "share_weights": True, "per_row": True}),
    ],
)
def test_an_update_reads_the_entry_at_both_ends_of_a_step(algo, agents, settings):
    agent, rng = agent_for(algo, agents, normalize_observations=False, **settings), np.random.default_rng(0)
    state = agent.model_state() | agent.training_state()
    start, shape = checkpoints.snapshot(state), (8, 4, *agent.spec.team_shape)

    def drawn(*own_shape):
        return tf.constant(rng.uniform(-1, 1, (*shape, *own_shape)), tf.float32)

    inputs = {"observation_table": drawn(3, 2), "observation_ticket": drawn(2)}
    if agents:
        inputs[ALIVE] = tf.ones(shape)
    never = tf.zeros([8, 4], tf.bool)
    rollout = Rollout(inputs, never, {"unit": drawn(3)}, drawn(), tf.zeros(shape, tf.bool), never, inputs)

    learn = tf.function(agent.learn, jit_compile=True)  # as in training: only XLA repeats a result to the last bit

    def loss_on(rollout):
        checkpoints.assign(state, start)
        return learn(rollout, tf.constant(0.0), seeds.root(0, 0))["q_loss"].numpy()

    other = inputs | {"observation_ticket": 9 * drawn(2)}
    usual = loss_on(rollout)
    assert loss_on(rollout) == usual
    assert loss_on(rollout._replace(inputs=other)) != usual
    assert loss_on(rollout._replace(next_inputs=other)) != usual
    assert list(agent.policy.contract.inputs) == ["observation_table"]


@pytest.mark.parametrize(
    "networks",
    [
        {"network": reading("table")},
        {"critic_network": reading("table", "action")},
        {"critic_network": reading("table", "ticket")},
        {"critic_network": reading("table", "action", "ticket")},
    ],
)
def test_a_users_critic_gets_the_action_and_the_entry_whichever_its_own_layers_read(networks):
    critic = agent_for("td3", networks=networks).learner.critics.networks[0]
    features, action, privileged = tf.ones([1, 6]), tf.zeros([1, 3]), tf.zeros([1, 2])
    with tf.GradientTape() as tape:
        tape.watch([action, privileged])
        value = value_of(critic, features, action, privileged)
    for gradient in tape.gradient(value, [action, privileged]):
        assert np.all(gradient.numpy() != 0)


def test_a_users_actor_cannot_read_the_entry():
    with pytest.raises(tfrl.InputError, match="ticket"):
        agent_for("sac", networks={"network": reading("table", "ticket")})
