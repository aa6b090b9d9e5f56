"""One of tfrl's team environments behind PettingZoo's parallel interface, for other libraries."""

from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import ParallelEnv

from tfrl.envs.compiled import CompiledEnv
from tfrl.envs.compiled_host import CompiledHostEnv
from tfrl.envs.gymnasium_spaces import to_gymnasium
from tfrl.envs.host import HostEnv
from tfrl.specs import spaces
from tfrl.specs.env import GLOBAL_STATE, MASK, zeros
from tfrl.support.errors import InputError, unknown


class AsParallelEnv(ParallelEnv):
    """For teams of like agents that all stay to the end."""

    def __init__(self, env: CompiledEnv | HostEnv, name: str, render_mode: str | None) -> None:
        self.metadata = {"name": name, "render_modes": ["rgb_array"]}
        if render_mode not in (None, "rgb_array"):
            raise unknown("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode = render_mode
        self._host, members = env if isinstance(env, HostEnv) else CompiledHostEnv(env), env.spec.members
        self.possible_agents = list(members)
        self.agents: list[str] = []
        if env.spec.global_state_size:
            self.state_space = gym.spaces.Box(-np.inf, np.inf, (env.spec.global_state_size,))
        self._spaces = {name: [*map(to_gymnasium, (one.observation, one.action))] for name, one in members.items()}

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self._spaces[agent][0]

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self._spaces[agent][1]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self.agents = list(self.possible_agents)
        self._inputs = self._host.reset(seed)
        return self._observations(), self._infos({})

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise InputError("No episode is in progress. Call reset() first.")
        joint = zeros(self._host.spec.action_outputs)
        for index, agent in enumerate(self.agents):
            space, action = self.action_space(agent), actions.get(agent, np.nan)
            is_box = isinstance(space, gym.spaces.Box)
            if not (
                np.shape(action) == space.shape and np.isfinite(action).all() if is_box else space.contains(action)
            ):
                raise InputError(f"{agent} needs an action from {space}, not {action!r}.")
            joint["action"][index] = action
        outcome = self._host.step(joint)
        self._inputs = outcome.inputs
        told = self._host.env.info(self._host.state) if isinstance(self._host, CompiledHostEnv) else {}
        info = {name: float(value[0]) for name, value in told.items()}
        info_at_end = {"metrics": outcome.metrics} if outcome.last else {}
        terminated = self._by_agent(np.asarray(outcome.terminated).tolist())
        self.agents = [] if outcome.last else self.agents
        return (
            self._observations(),
            self._by_agent(np.asarray(outcome.reward).tolist()),
            terminated,
            {agent: outcome.last and not ended for agent, ended in terminated.items()},
            self._infos(info | info_at_end),
        )

    def render(self) -> np.ndarray:
        return self._host.render()

    def state(self) -> np.ndarray:
        return self._inputs[GLOBAL_STATE] if self._host.spec.global_state_size else super().state()

    def close(self) -> None:
        self._host.close()

    def _observations(self) -> dict[str, Any]:
        def own(index: int) -> Any:
            return spaces.rebuild(self._host.spec.observation, "observation", lambda name, _: self._inputs[name][index])

        return {agent: own(index) for index, agent in enumerate(self.possible_agents)}

    def _infos(self, shared: dict[str, Any]) -> dict[str, Any]:
        if MASK not in self._inputs:
            return {agent: dict(shared) for agent in self.possible_agents}
        return self._by_agent([shared | {MASK: mask.astype(np.int8)} for mask in self._inputs[MASK]])

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))
