"""Teams of plants, for the tests of controls, controllers and logs."""

from gymnasium import spaces
from pettingzoo import ParallelEnv

from examples.heater import MOST_WATTS, Heater
from tests.plants import Lag


class Plants(ParallelEnv):
    """Each agent runs a plant of its own. One that is in `leaves_after` goes after so many steps."""

    def __init__(self, plants, leaves_after=()):
        self.plants, self.possible_agents, self.leaves_after = plants, list(plants), dict(leaves_after)

    def observation_space(self, agent):
        return self.plants[agent].observation_space

    def action_space(self, agent):
        return self.plants[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents, self.time, observations = list(self.possible_agents), 0, {}
        for index, (agent, plant) in enumerate(self.plants.items()):
            observations[agent] = plant.reset(seed=None if seed is None else seed + index)[0]
        return observations, {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        steps = {agent: self.plants[agent].step(actions[agent]) for agent in self.agents}
        observations, rewards, _, cut, infos = ({agent: step[at] for agent, step in steps.items()} for at in range(5))
        left = {agent: self.leaves_after.get(agent) == self.time for agent in self.agents}
        self.agents = [agent for agent in self.agents if not (cut[agent] or left[agent])]
        return observations, rewards, left, cut, infos


def heaters():
    """The kitchen's has a smaller element."""
    plants = {"bath": Heater(), "kitchen": Heater()}
    plants["kitchen"].action_space = spaces.Box(0, 0.75 * MOST_WATTS, (1,))
    return Plants(plants)


def lags():
    return Plants({"early": Lag(), "late": Lag()}, leaves_after={"early": 12})
