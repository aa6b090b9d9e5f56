"""Run with `pytest`, once this package is installed."""

from tfrl.testing import AgentContract

SETTINGS = {"num_envs": 4, "rollout_steps": 8, "hidden": [16], "learning_rate": 0.03, "eval_episodes": 16}


class TestReinforce(AgentContract):
    algo, settings, steps = "reinforce", SETTINGS, 4000

    def value(self, agent, inputs):
        return agent.critic(agent.encoder(inputs))
