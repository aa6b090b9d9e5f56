"""PettingZoo environments, in tfrl's terms. Agents are matched by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.envs.gymnasium_adapter import agent_inputs, agent_spec, episode_metrics
from tfrl.envs.host import HostEnv, Outcome
from tfrl.errors import InputError
from tfrl.specs import teams
from tfrl.specs.env import ALIVE, GLOBAL_STATE, MASK
from tfrl.specs.spaces import Arrays


class PettingZooEnv(HostEnv):
    """An agent is `ALIVE` while it is in `env.agents`. One that has just left still shows its last observation."""

    def __init__(self, env: Any) -> None:
        self._env = env = _in_parallel(env) if hasattr(env, "agent_iter") else env
        self._agents = {str(agent): agent for agent in env.possible_agents}
        _, infos = env.reset(seed=0)
        masked = any(MASK in info for info in infos.values())
        members = {
            name: agent_spec(env.observation_space(agent), env.action_space(agent), masked)
            for name, agent in self._agents.items()
        }
        try:
            state_size = np.size(env.state())
        except (NotImplementedError, AttributeError):  # the latter from PettingZoo's default, without `metadata`
            state_size = 0
        self.spec = teams.team_spec(members, state_size)

    def reset(self, seed: int | None) -> Arrays:
        return self._inputs(*self._env.reset(seed=seed))

    def step(self, action: Arrays) -> Outcome:
        actions = {agent: teams.member_action(self.spec, action, str(agent)) for agent in self._env.agents}
        observations, rewards, terminations, truncations, infos = self._env.step(actions)
        agents = self._agents.values()
        last = all(terminations.get(agent) or truncations.get(agent) for agent in self._env.agents)
        metrics = (
            {name: value for info in infos.values() for name, value in episode_metrics(info).items()} if last else {}
        )
        return Outcome(
            self._inputs(observations, infos),
            np.array([rewards.get(agent, 0) for agent in agents], np.float32),
            np.array([terminations.get(agent, True) for agent in agents], bool),
            last,
            metrics,
        )

    def close(self) -> None:
        self._env.close()

    def _inputs(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> Arrays:
        alive = set(self._env.agents)
        own = {
            name: agent_inputs(
                self.spec.members[name], observations[agent], infos.get(agent, {}).get(MASK), agent not in alive
            )
            for name, agent in self._agents.items()
            if agent in observations
        }
        inputs = teams.join_inputs(self.spec, own)
        inputs[ALIVE] = np.array([agent in alive for agent in self._agents.values()], np.float32)
        if self.spec.global_state_size:
            inputs[GLOBAL_STATE] = np.asarray(self._env.state(), np.float32).ravel()
        return inputs


def _in_parallel(env: Any) -> Any:
    from pettingzoo.utils.conversions import aec_to_parallel

    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise InputError(
            "This AEC environment's agents take turns, but a team here acts all at once. Give its parallel_env, or "
            "set metadata['is_parallelizable'] to True if it changes only after the last agent of each cycle."
        )
    return aec_to_parallel(env)
