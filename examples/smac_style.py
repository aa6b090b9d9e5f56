"""Turns a game with SMAC's interface into a PettingZoo environment.

tfrl train --algo vdn --env examples/smac_style.py:make --steps 1000 --set episode_steps=1
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Wrapped(ParallelEnv):
    def __init__(self, game: Any) -> None:
        self.game, self.sizes = game, game.get_env_info()
        self.possible_agents = [f"unit_{number}" for number in range(self.sizes["n_agents"])]

    def observation_space(self, agent: str) -> Box:
        return Box(-np.inf, np.inf, (self.sizes["obs_shape"],))

    def action_space(self, agent: str) -> Discrete:
        return Discrete(self.sizes["n_actions"])

    def state(self) -> Any:
        return self.game.get_state()

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.game.reset()
        self.agents = list(self.possible_agents)
        return self.shown({})

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        names = self.possible_agents
        reward, over, info = self.game.step([actions[name] for name in names])
        timed_out = bool(info.get("episode_limit"))
        self.agents = [] if over else self.agents
        observations, infos = self.shown({"win_rate": info.get("battle_won", False)})
        outcome = (reward / len(names), over and not timed_out, over and timed_out)
        return observations, *(dict.fromkeys(names, part) for part in outcome), infos

    def shown(self, metrics: dict[str, float]) -> tuple[dict, dict]:
        names = self.possible_agents
        infos = [{"action_mask": mask, "metrics": metrics} for mask in self.game.get_avail_actions()]
        return dict(zip(names, self.game.get_obs(), strict=True)), dict(zip(names, infos, strict=True))


class Toy:
    """Stands in for your game."""

    def get_env_info(self) -> dict[str, int]:
        return {"n_agents": 2, "obs_shape": 1, "n_actions": 3}

    def get_obs(self) -> list[list[float]]:
        return [[0.0], [1.0]]

    def get_state(self) -> list[float]:
        return [0.0, 1.0]

    def get_avail_actions(self) -> list[list[int]]:
        return [[1, 1, 0], [0, 1, 1]]

    def reset(self) -> None:
        pass

    def step(self, actions: list[int]) -> tuple[float, bool, dict[str, bool]]:
        return float(actions == [1, 1]), True, {"battle_won": actions == [1, 1]}


def make() -> Wrapped:
    return Wrapped(Toy())
