"""tfrl's own agents under the contract. A new agent joins by adding a class."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import SMALL
from tfrl.agents.critics import lowest_value, value_of
from tfrl.agents.options.settings import OptionsSettings
from tfrl.config import registry
from tfrl.tensors import seeds
from tfrl.testing import AgentContract

# The buffer is shorter than a run, so that it wraps around before and after a resume.
REPLAY = {"hidden": [16], "learning_rate": 0.01, "batch_size": 32, "buffer_size": 500, "warmup_steps": 100}
REPLAY |= {"eval_episodes": 16, "tau": 0.1}
HOLDING = {"hold_steps": 2}  # for some, so that both answers to a failed sensor are tried
PPO = SMALL | {"learning_rate": 0.01}
# One option is discovered before the contract's interruption, and one after it.
OPTIONS = REPLAY | {"high_method": "dqn", "low_method": "dqn", "num_envs": 4, "rollout_steps": 8, "pictures": False}
OPTIONS |= {"primitive_learning_rate": 0.01, "option_min_steps": 600, "option_freq": 800, "pretrain_updates": 20}
OPTIONS |= {"f_key": "sensor", "f_order": 1, "updates_per_step": 0.5, "epsilon": 0.2}
_OF_THE_HIERARCHY = OptionsSettings(mode="flat").unused
FLAT_OPTIONS = {name: value for name, value in OPTIONS.items() if name not in _OF_THE_HIERARCHY} | {"num_options": 3}
TEAM = {"width": 16, "learning_rate": 0.01, "buffer_episodes": 200, "episode_steps": 2, "epsilon_steps": 500}
TEAM |= {"target_period": 5, "center_rewards": False, "final_epsilon": 0.2, "eval_episodes": 16}
FRAP = {"buffer_size": 300, "warmup_steps": 10, "batch_size": 16, "final_epsilon": 0.5, "gamma": 0.99}
META = FRAP | {"num_envs": 8, "envs_per_task": 2, "round_steps": 24, "global_period": 2, "second_order": True}
META |= {"global_learning_rate": 0.007, "warmup_steps": 2}
FRAP |= {"optimizer": "adam", "learning_rate": 0.01, "learning_rate_schedule": "linear"}


class TestPPO(AgentContract):
    algo, settings, steps = "ppo", PPO, 6000

    def value(self, agent, inputs):
        value = agent.learner.value(agent.critic(agent.critic_features(agent.encoder(inputs), inputs)))
        return value / agent.reward_scaler.moments.inverse_std / max(self.agents, 1)


class TestPPOWithBoxActions(TestPPO):
    continuous, backends = True, ("compiled",)


class TestRecurrentPPO(TestPPO):
    settings = PPO | {"recurrent": True, "memory_size": 8, "sequence_steps": 8}
    # The probe's episodes last one step, so the memory that its time limit is valued with is never trained on.
    test_a_time_limit_bootstraps_and_an_ending_does_not = None  # test_ppo.py has the recurrent form


class TestTeamPPOWithACriticOnlyEntry(TestPPO):
    settings, agents, continuous, backends = PPO | {"critic_only": ["stage"]}, 2, True, ("compiled",)


class TestAPG(AgentContract):
    algo, steps, continuous, backends = "apg", 6000, True, ("compiled",)
    settings = {"num_envs": 8, "rollout_steps": 8, "hidden": [16], "eval_episodes": 16, "learning_rate": 0.03} | HOLDING
    value_settings = AgentContract.value_settings | {"critic": True, "check_gradient": False}  # no action matters

    def value(self, agent, inputs):
        return agent.value(inputs)


class TestSAC(AgentContract):
    algo, settings, steps, continuous = "sac", REPLAY | {"num_envs": 4, "updates_per_step": 0.5} | HOLDING, 2000, True

    def value(self, agent, inputs):
        features = agent.encoder(inputs)
        action, _ = agent.draw(agent.actor(features), seeds.root(0, 0))
        return value_of(agent.critics.networks[0], features, action, agent.privileged(inputs)) / agent.scaled(1.0)


class TestDQN(AgentContract):
    algo, settings, steps = "dqn", REPLAY | {"target_period": 10, "tau": 1}, 2000

    def value(self, agent, inputs):
        return np.max(agent.learner.network(agent.encoder(inputs)), -1) / agent.scaled(1.0)


class TestDDPG(AgentContract):
    algo, settings, steps = "ddpg", REPLAY | {"noise": "ou"}, 2000
    continuous, backends = True, ("compiled",)

    def value(self, agent, inputs):
        features = agent.encoder(inputs)
        action = agent.learner.target_action(features, seeds.root(0, 0))
        return lowest_value(agent.learner.critics.targets, features, action, agent.privileged(inputs)) / agent.scaled(
            1.0
        )


class TestTD3Team(TestDDPG):
    algo, settings, agents, backends = "td3", REPLAY, 2, AgentContract.backends


class TestOptions(AgentContract):
    algo, settings, steps = "options", OPTIONS | HOLDING | {"mode": "hierarchy"}, 2000

    def value(self, agent, inputs):
        high = agent.hierarchy.high
        return np.max(high(high.read(agent.encoder(inputs)))[:, 0, 0], -1) / agent.reward_moments.inverse_magnitude()


class TestFlatOptions(AgentContract):
    algo, steps, backends = "options", 2000, ("compiled",)
    settings = FLAT_OPTIONS

    def value(self, agent, inputs):
        primitive = agent.hierarchy.primitive
        values = primitive(primitive.read(agent.encoder(inputs)))[:, 0]
        return np.max(values, -1) / agent.reward_moments.inverse_magnitude()


class TestQMIX(AgentContract):
    algo, settings, steps, agents = "qmix", TEAM | HOLDING, 2048, 2
    value_settings = AgentContract.value_settings | {"recurrent": False, "previous_action": False}

    def value(self, agent, inputs):
        features = agent.encoder(inputs)
        best = tf.reduce_max(agent.policy.head(features, None, None).scores, -1)
        return agent.mixer(best, agent.global_state(inputs, features)) / agent.scaled(1.0) / 2


class TestVDN(TestQMIX):
    algo, settings, backends = "vdn", TEAM | {"optimizer": "rmsprop"}, ("compiled",)


class TestFrap(AgentContract):
    algo, settings, steps = "frap", FRAP | HOLDING, 3000
    probes, sensor = "tests.agents.junction_probes", "observation_count"

    def value(self, agent, inputs):
        return np.max(agent.network(agent.encoder(inputs)), -1)


@pytest.mark.optimized
class TestMetaLight(TestFrap):
    algo, settings, steps = "metalight", META, 24_000


class TestLatch(AgentContract):
    algo, steps, agents = "latch", 3000, 2
    test_waits_for_a_later_reward_unless_ablated = None  # it regresses only the immediate reward


def test_every_algorithm_is_under_the_contract():
    covered = {kind.algo for name, kind in globals().items() if name.startswith("Test")}
    assert covered == set(registry.ALGORITHMS)
