"""Small Gymnasium and PettingZoo environments, written as users write theirs."""

import os
import signal
import time
from copy import deepcopy

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Masked(gym.Env):
    """A higher action pays more, and the mask is drawn afresh each step."""

    action_space = spaces.Discrete(4)

    def __init__(self, source="info"):
        self.source = source
        self.observation_space = spaces.Box(-1, 1, (3,))
        if source == "observation":
            self.observation_space = spaces.Dict(observation=self.observation_space, action_mask=spaces.MultiBinary(4))
        if source == "method":
            self.action_masks = lambda: self.mask.astype(bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.mask[action], "illegal action"
        self.time += 1
        observation, info = self.show()
        return observation, float(action), self.time == 5, False, info

    def show(self):
        self.mask = self.np_random.permutation(np.int8([0, 0, 1, 1]))
        observation = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        if self.source == "observation":
            return {"observation": observation, "action_mask": self.mask}, {}
        return observation, {"action_mask": self.mask} if self.source == "info" else {}


class Counter(gym.Env):
    """Shows the step number, in one array that it reuses. Chatty, and can emit inf at a chosen step."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, terminates=True, broken_at=None, broken="observation"):
        self.length, self.terminates, self.broken_at, self.broken = length, terminates, broken_at, broken
        self.count, self.total = np.zeros(1, np.float32), 0
        print("counter ready")

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        self.total += 1
        over = self.count[0] == self.length
        shown = {"observation": self.count, "reward": 1.0}
        if self.total == self.broken_at:
            shown[self.broken] = shown[self.broken] * np.inf
        info = {"metrics": {"length": self.length}} if over else {}
        return shown["observation"], shown["reward"], over and self.terminates, over and not self.terminates, info


class Moody(Counter):
    """Slow, and in any process but the trainer's it may fail."""

    def __init__(self, pause=0, in_worker=None, trainer=None):
        super().__init__()
        self.pause, self.fault = pause, None if os.getpid() == trainer else in_worker

    def step(self, action):
        if self.fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.pause or self.fault:
            time.sleep({"hangs": 60, None: self.pause}.get(self.fault) or 1 / 0)
        return super().step(action)


class Anything(gym.Env):
    """Shows samples of any space, and insists on actions within another."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = deepcopy(observation_space), action_space  # it has a generator

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        return self.observation_space.sample(), self.np_random.normal(), False, self.time == 4, {}


class AnyTeam(ParallelEnv):
    """`Anything` for each of two agents."""

    possible_agents = ("agent_2", "agent_10")

    def __init__(self, observation_space, action_space):
        self.members = {agent: Anything(observation_space, action_space) for agent in self.possible_agents}
        self.observation_spaces = dict.fromkeys(self.members, observation_space)
        self.action_spaces = dict.fromkeys(self.members, action_space)

    def reset(self, seed=None, options=None):
        self.agents = list(self.members)
        return {agent: member.reset(seed=seed)[0] for agent, member in self.members.items()}, {}

    def step(self, actions):
        results = [self.members[agent].step(actions[agent]) for agent in self.agents]
        return tuple(dict(zip(self.agents, column, strict=True)) for column in zip(*results, strict=True))


class Catch(gym.Env):
    """A paddle must be under a ball when it lands: 1 for a catch, and -1 for a miss. Chance scores about -0.75."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, size=8):
        self.size = size
        self.observation_space = spaces.Box(0, 255, (size, size, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(self.size, size=2)
        return self.render(), {}

    def step(self, action):
        self.paddle = np.clip(self.paddle + action, 0, self.size - 1)
        self.row += 1
        landed = self.row == self.size - 1
        return self.render(), landed * (1.0 if self.paddle == self.ball else -1.0), landed, False, {}

    def render(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[self.row, self.ball, 0] = 255
        picture[-1, self.paddle, 1] = 255
        return picture


class Recall(gym.Env):
    """Shows a cue, then nothing, and pays 1 on the second step for repeating it."""

    observation_space, action_space = spaces.Discrete(3, start=-1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.asked = self.np_random.integers(2), False
        return self.cue, {}

    def step(self, action):
        asked, self.asked = self.asked, True
        return -1, float(asked and action == self.cue), asked, False, {}


class Relay(ParallelEnv):
    """Each agent is shown a cue once, and earns 1 for repeating it on every later step. The best return is 4.

    agent_10 has a wider sensor and one more action. agent_2 leaves after two steps. Dicts come in reverse order.
    """

    possible_agents = ("agent_2", "agent_10")

    def observation_space(self, agent):
        return spaces.Dict(z=spaces.Box(-1, 1, (self.size(agent),)), a=spaces.Discrete(4, start=-1))

    def action_space(self, agent):
        return spaces.Discrete(self.size(agent) + 1, start=5)

    def size(self, agent):
        return 2 if agent == "agent_2" else 3

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.cues = {agent: self.rng.integers(self.size(agent)) for agent in self.agents}
        return self.show(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(5 <= action < 5 + self.size(agent) for agent, action in actions.items()), "illegal action"
        acted = self.agents
        rewards = {agent: float(self.time > 0 and actions[agent] - 5 == self.cues[agent]) for agent in acted}
        self.time += 1
        ended = {agent: self.time == (2 if agent == "agent_2" else 4) for agent in acted}
        self.agents = [agent for agent in acted if not ended[agent]]
        observations, infos = self.show(acted)
        return observations, rewards, ended, dict.fromkeys(acted, False), infos

    def show(self, agents):
        observations, infos = {}, {}
        for agent in reversed(agents):
            cue = np.eye(self.size(agent), dtype=np.float32)[self.cues[agent]] * (self.time == 0)
            observations[agent] = {"z": cue, "a": min(self.time, 3) - 1}
            infos[agent] = {"action_mask": np.int8([1] * self.size(agent) + [0])}
        return observations, infos
