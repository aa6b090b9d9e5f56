"""PettingZoo environments, in tfrl's terms. Agents are matched by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.envs.adapters import readings
from tfrl.envs.adapters.from_gymnasium import check_takes_seed, frame_rate, picture_of
from tfrl.envs.adapters.wrappers import changing_wrappers
from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.envs.host import HostEnv, Outcome
from tfrl.specs import teams
from tfrl.specs.env import ALIVE, GLOBAL_STATE, MASK
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.user_code import calls_user_code


class PettingZooEnv(HostEnv):
    """An agent is `ALIVE` while it is in `env.agents`, and not done. One that has just left shows what it saw last."""

    @calls_user_code
    def __init__(self, env: Any, with_global_state: bool) -> None:
        self.wrappers, self.frames_per_second = changing_wrappers(env), frame_rate(env)
        self._env = env = _in_parallel(env) if hasattr(env, "agent_iter") else env
        self._agents = {str(agent): agent for agent in env.possible_agents}
        if not self._agents or len(self._agents) < len(env.possible_agents):
            raise InputError(f"possible_agents is {env.possible_agents!r}. List each agent once.")
        check_takes_seed(getattr(env, "unwrapped", env))
        observations, infos = readings.reset_result(env.reset(seed=0))
        masked = any(
            MASK in readings.info_of(one) for one in (*infos.values(), *readings.info_of(observations).values())
        )
        members = {
            name: agent_spec(_space(env, "observation", agent), _space(env, "action", agent), masked)
            for name, agent in self._agents.items()
        }
        try:
            state = env.state() if with_global_state else None
            state_size = 0 if state is None or isinstance(state, Mapping) else np.size(state)
        except (NotImplementedError, AttributeError, TypeError):  # no such method, or an attribute of that name
            state_size = 0
        self.spec = teams.team_spec(members, state_size)

    @calls_user_code
    def reset(self, seed: int | None) -> Arrays:
        observations, infos = readings.reset_result(self._env.reset(seed=seed))
        if not getattr(self._env, "agents", None):
            raise InputError("After reset(), env.agents is empty. Set it there, to a copy of possible_agents.")
        return self._inputs(self._by_agent(observations, "observations"), infos, set(self._env.agents))

    @calls_user_code
    def step(self, action: Arrays) -> Outcome:
        actions = {agent: teams.member_action(self.spec, action, str(agent)) for agent in self._env.agents}
        observations, rewards, terminations, truncations, infos = readings.step_result(self._env.step(dict(actions)))
        rewards, infos = self._numbers(rewards, "rewards"), readings.info_of(infos)
        terminations, truncations = self._flags(terminations, "terminations"), self._flags(truncations, "truncations")
        alive = {agent for agent in self._env.agents if not (terminations.get(agent) or truncations.get(agent))}
        summaries = [] if alive else [readings.episode_metrics(readings.info_of(info)) for info in infos.values()]
        agents = self._agents.values()
        return Outcome(
            self._inputs(self._by_agent(observations, "observations"), infos, alive),
            np.array([rewards.get(agent, 0) for agent in agents], np.float32),
            np.array([terminations.get(agent, agent not in alive and not truncations.get(agent)) for agent in agents]),
            not alive,
            {name: value for summary in summaries for name, value in summary.items()},
        )

    def render(self) -> np.ndarray:
        return picture_of(self._env)

    @calls_user_code
    def close(self) -> None:
        getattr(self._env, "close", super().close)()

    def _by_agent(self, values: Any, role: str) -> Mapping[Any, Any]:
        if not isinstance(values, Mapping):
            raise InputError(f"The environment's {role} are a {type(values).__name__}. Return a dict by agent.")
        for agent in values:
            if str(agent) not in self._agents and role != "observations":  # PettingZoo allows more, such as "common"
                raise InputError(f"The environment's {role} name {agent!r}, who is not in possible_agents. Correct it.")
        return values

    def _numbers(self, values: Any, role: str) -> dict[Any, float]:
        return {
            agent: readings.number(one, f"one of the {role}") for agent, one in self._by_agent(values, role).items()
        }

    def _flags(self, values: Any, role: str) -> dict[Any, bool]:
        """Also reads one flag for the whole team: alone, or under `__all__` as in RLlib."""
        values = dict(values) if isinstance(values, Mapping) else {"__all__": values}
        everyone = dict.fromkeys(self._agents.values(), True) if readings.number(values.pop("__all__", 0), role) else {}
        return {agent: bool(flag) for agent, flag in self._numbers(values, role).items()} | everyone

    def _inputs(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any], alive: set[Any]) -> Arrays:
        for agent in alive - observations.keys():
            raise InputError(f"{agent!r} is in env.agents but has no observation. Give it one, or remove it there.")
        own = {}
        for name, agent in self._agents.items():
            if agent in observations:
                mask = readings.info_of(infos.get(agent)).get(MASK)
                own[name] = readings.agent_inputs(
                    self.spec.members[name], observations[agent], mask, agent not in alive
                )
        inputs = teams.join_inputs(self.spec, own)
        inputs[ALIVE] = np.array([agent in alive for agent in self._agents.values()], np.float32)
        if size := self.spec.global_state_size:
            inputs[GLOBAL_STATE] = np.asarray(self._env.state(), np.float32).ravel()
            if inputs[GLOBAL_STATE].size != size:
                raise InputError(f"state() gave {size} values, and later {inputs[GLOBAL_STATE].size}. Keep its size.")
        return inputs


def _space(env: Any, role: str, agent: Any) -> Any:
    """From the method, from one space that all share, or from the older dict."""
    given = getattr(env, f"{role}_space", None)
    if callable(given) and not given.__module__.startswith("pettingzoo.utils.env"):
        return given(agent)
    return getattr(env, f"{role}_spaces", {}).get(agent) if given is None or callable(given) else given


def _in_parallel(env: Any) -> Any:
    from pettingzoo.utils.conversions import aec_to_parallel

    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        raise InputError(
            "This AEC environment's agents take turns, but a team here acts all at once. If it has a parallel_env, "
            "give that. For a game of turns, write a factory that returns "
            "pettingzoo.utils.conversions.turn_based_aec_to_parallel(env), or a Gymnasium environment that plays one "
            "side against an opponent of your own."
        )
    return aec_to_parallel(env)
