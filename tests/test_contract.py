"""What every agent must do. A new agent joins by adding a `Case`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support import ALL_FORMATS, SMALL, differing, final_arrays, interrupted
from tfrl.agents.building import build_agent
from tfrl.config import registry
from tfrl.experiments import training
from tfrl.export.formats.table import open_format
from tfrl.networks.builder import NetworkBuilder
from tfrl.tensors import seeds
from tfrl.training.checkpoints import snapshot


@dataclass
class Case:
    algo: str
    settings: dict
    steps: int
    continuous: bool = False
    agents: int = 0
    junction: bool = False
    value: Callable | None = None  # the agent's estimate for a batch of inputs, in the reward's own units
    backends: tuple = ("compiled", "host")
    memoryless: tuple = ()  # settings under which one observation has one value, whatever came before it
    slow: tuple = ()  # of "compiled", "host", "resume" and "values": what only `make test-all` has time to compile

    def fit(self, probe, out, given=(), **overrides):
        env_args = {"continuous": self.continuous, "agents": self.agents, "junction": self.junction}
        env_args |= dict(given)
        options = {"steps": self.steps, "seed": 3, **self.settings, **overrides}
        return tfrl.fit(self.algo, f"tests.probe_envs:{probe}", env_args=env_args, out=out, **options)

    def per_agent(self, run):
        return run.mean_return / max(self.agents, 1)


def ppo_value(agent, inputs):
    return agent.critic(agent.encoder(inputs)) / agent.reward_scaler.moments.inverse_spread


def dqn_value(agent, inputs):
    return np.max(agent.learner.network(agent.encoder(inputs)), -1) / agent.scaled(1.0)


def ddpg_value(agent, inputs):
    features = agent.encoder(inputs)
    action = agent.learner.target_action(features, seeds.root(0, 0))
    return agent.learner.target_value(features, action) / agent.scaled(1.0)


def options_value(agent, inputs):
    high = agent.hierarchy.high
    return np.max(high(high.read(agent.encoder(inputs)))[:, 0, 0], -1) / agent.reward_moments.inverse_magnitude()


def team_value(agent, inputs):
    features = agent.encoder(inputs)
    scores = agent.policy.head(features, None, None).scores
    return agent.mixer(tf.reduce_max(scores, -1), agent.global_state(inputs, features)) / agent.scaled(1.0) / 2


def frap_value(agent, inputs):
    return np.max(agent.network(agent.encoder(inputs)), -1)


# The buffer is shorter than a run, so that it wraps around before and after a resume.
REPLAY = {"hidden": [16], "learning_rate": 0.01, "batch_size": 32, "buffer_size": 500, "warmup_steps": 100}
REPLAY |= {"eval_episodes": 16, "tau": 0.1}
PPO = SMALL | {"learning_rate": 0.01}
# One option is discovered before the contract's interruption, and one after it.
OPTIONS = REPLAY | {"high_method": "dqn", "low_method": "dqn", "num_envs": 4, "rollout_steps": 8, "pictures": False}
OPTIONS |= {"primitive_learning_rate": 0.01, "option_min_steps": 600, "option_freq": 800, "pretrain_updates": 20}
OPTIONS |= {"f_key": "sensor", "f_order": 1, "updates_per_step": 0.5, "epsilon": 0.2}
TEAM = {"width": 16, "learning_rate": 0.01, "buffer_episodes": 200, "episode_steps": 2, "epsilon_steps": 500}
TEAM |= {"target_period": 5, "center_rewards": False, "final_epsilon": 0.2, "eval_episodes": 16}
TEAM_CASE = {"agents": 2, "value": team_value, "memoryless": (("recurrent", False), ("previous_action", False))}
FRAP = {"buffer_size": 300, "warmup_steps": 10, "batch_size": 16, "final_epsilon": 0.5, "gamma": 0.99}
META = FRAP | {"num_envs": 8, "envs_per_task": 2, "round_steps": 24, "global_period": 2, "second_order": True}
META |= {"global_learning_rate": 0.007, "warmup_steps": 2}
FRAP |= {"optimizer": "adam", "learning_rate": 0.01, "learning_rate_schedule": "linear"}
JUNCTION_CASE = {"junction": True, "value": frap_value}
CASES = {
    "ppo": Case("ppo", PPO, 6000, value=ppo_value),
    "ppo-box": Case(
        "ppo", PPO, 6000, continuous=True, value=ppo_value, backends=("compiled",), slow=("values", "resume")
    ),
    "dqn": Case("dqn", REPLAY | {"target_period": 10, "tau": 1}, 2000, value=dqn_value, slow=("values", "host")),
    "ddpg": Case(
        "ddpg",
        REPLAY | {"noise": "ou"},
        2000,
        continuous=True,
        value=ddpg_value,
        backends=("compiled",),
        slow=("values", "resume"),
    ),
    "td3-team": Case(
        "td3", REPLAY, 2000, continuous=True, agents=2, value=ddpg_value, slow=("values", "host", "resume")
    ),
    "options": Case("options", OPTIONS, 2000, value=options_value, slow=("values", "host", "resume")),
    "qmix": Case("qmix", TEAM, 2048, **TEAM_CASE, slow=("values", "host", "resume")),
    "vdn": Case("vdn", TEAM | {"optimizer": "rmsprop"}, 2048, **TEAM_CASE, backends=("compiled",), slow=("compiled",)),
    "frap": Case("frap", FRAP, 3000, **JUNCTION_CASE, slow=("values", "host", "resume")),
    "metalight": Case("metalight", META, 24_000, **JUNCTION_CASE, slow=("compiled", "host")),
    "latch": Case("latch", {}, 3000, agents=2),
}


def each(names, with_backends=False, topic=None):
    def marks(name, backend):
        is_slow = bool({backend, topic} & set(CASES[name].slow))
        return [pytest.mark.xdist_group(f"contract-{name}"), *[pytest.mark.slow] * is_slow]

    return [
        pytest.param((CASES[name], backend), id=f"{name}-{backend}", marks=marks(name, backend))
        for name in names
        for backend in (CASES[name].backends if with_backends else ["compiled"])
    ]


BOOTSTRAPPING = [name for name, case in CASES.items() if case.value]


@pytest.fixture(scope="module")
def matched(tmp_path_factory):
    """Trains on `Match` once for each case and driver, and keeps the driver."""
    trained = {}

    def train(case, backend):
        if (id(case), backend) not in trained:
            built, assemble = [], training.assemble
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(training, "assemble", lambda *given: built.append(assemble(*given)) or built[0])
                run = case.fit("Match", tmp_path_factory.mktemp("run"), backend=backend)
            trained[id(case), backend] = run, built[0][1]
        return trained[id(case), backend]

    return train


def test_every_algorithm_has_a_case():
    assert {case.algo for case in CASES.values()} == set(registry.ALGORITHMS)


@pytest.mark.parametrize("setup", each(CASES, with_backends=True))
def test_learns_from_badly_scaled_sensors_with_only_legal_actions(setup, matched):
    assert setup[0].per_agent(matched(*setup)[0]) > 0.9


@pytest.mark.parametrize("setup", each(CASES, with_backends=True))
def test_each_function_is_traced_once(setup, matched):
    functions = matched(*setup)[1].compiled_functions
    assert {function.experimental_get_tracing_count() for function in functions} == {1}


@pytest.mark.parametrize("setup", [one for one in each(CASES, with_backends=True) if one.id.endswith("host")])
def test_equal_seeds_give_equal_weights(setup, matched):
    """On the compiled driver, the test of resuming shows this too."""
    case, backend = setup
    again = case.fit("Match", "again", backend=backend)
    assert differing(final_arrays(again.path), final_arrays(matched(*setup)[0].path)) == []


@pytest.mark.parametrize("setup", each(CASES))
def test_another_seed_gives_other_weights(setup, matched):
    run, _ = matched(*setup)
    agents = (build_agent(run.config.algo, run.spec, run.config.settings, NetworkBuilder(seed)) for seed in (1, 2))
    assert differing(*(snapshot(agent.model_state()) for agent in agents))


@pytest.mark.parametrize("setup", each(CASES, topic="resume"))
def test_an_interrupted_run_resumes_to_the_unbroken_one(setup, matched):
    case, _ = setup
    interrupted(lambda: case.fit("Match", "broken"), at_step=case.steps // 2)
    halfway, whole = final_arrays("broken"), final_arrays(matched(*setup)[0].path)
    assert differing(halfway, whole)
    assert differing(final_arrays(tfrl.load_run("broken").resume().path), whole) == []


@pytest.mark.parametrize("setup", each(CASES))
def test_evaluation_changes_nothing(setup, matched):
    run, _ = matched(*setup)
    before = snapshot(run.agent.model_state())
    assert run.evaluate(episodes=16)["mean_return"] == run.mean_return
    assert differing(before, snapshot(run.agent.model_state())) == []


@pytest.mark.parametrize("setup", each(CASES))
def test_every_format_is_the_policy(setup, matched):
    run, _ = matched(*setup)
    version = run.export("model", formats=ALL_FORMATS)
    with np.load(version / "test_vectors.npz") as vectors:
        inputs = {name: vectors[name] for name in run.policy.contract.inputs}
    sensor = inputs["observation_count" if setup[0].junction else "observation_sensor"]
    sensor[..., 1] += np.random.default_rng(0).normal(0, 1e-4, sensor.shape[:-1])
    sensor[0], sensor[1], sensor[2] = 1e6, -1e6, 0
    expected = run.policy(inputs)
    for name in ALL_FORMATS:
        outputs = open_format(version, name)(inputs)
        for tensor, values in expected.items():
            np.testing.assert_allclose(outputs[tensor], values, rtol=1e-5, atol=2e-5, err_msg=f"{name} {tensor}")


@pytest.mark.parametrize("setup", each(BOOTSTRAPPING, topic="values"))
@pytest.mark.parametrize(("terminates", "worth"), [(False, 10), (True, 1)])
def test_a_time_limit_bootstraps_and_an_ending_does_not(setup, terminates, worth):
    case, _ = setup
    run = case.fit(
        "Constant", "run", {"terminates": terminates}, gamma=0.9, steps=4 * case.steps, **dict(case.memoryless)
    )
    env = run.env_source.compiled
    value = case.value(run.agent, env.observe(env.reset(seeds.root(0, 0), 1)))
    np.testing.assert_allclose(value, worth, rtol=0.05)


@pytest.mark.parametrize("setup", each(BOOTSTRAPPING, topic="values"))
def test_waits_for_a_later_reward_unless_gamma_is_ablated(setup):
    case, _ = setup
    assert case.per_agent(case.fit("Patience", "patient")) > 0.9
    assert case.per_agent(case.fit("Patience", "ablated", gamma=0.0)) < 0
