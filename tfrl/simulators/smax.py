"""JaxMARL's SMAX battles against its heuristic enemy."""

from functools import cache
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfrl.config.conversion import convert
from tfrl.config.settings import Count
from tfrl.envs.adapters.from_jax import JaxFunctions, import_quietly
from tfrl.envs.compiled import CompiledEnv
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, GLOBAL_STATE, MASK, EnvSpec
from tfrl.support.errors import unknown
from tfrl.tensors.rollout import Tensors


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    map: str = "3m"
    max_episode_steps: Count = 100
    scale_positions: bool = True  # in the global state, to shares of the map, as StarCraft's are


class Smax(CompiledEnv):
    """JaxMARL's battles against its heuristic enemy, with `win_rate` in the metrics. It needs the extra `smax`.

    Each agent gets an equal share of the enemy's lost health, and of 1 for a win. Fallen units stay in the team, with
    one legal action. Compiling it takes most of a minute.

    Args:
        map: Such as `2s3z`. The default is `3m`.
        max_episode_steps: 100 by default.
    """

    def __init__(self, **arguments: Any) -> None:
        given = convert(arguments, Arguments, "tfrl/SMAX-v0 argument")
        self._battle, self.step_limit = _battle(given.map), given.max_episode_steps
        game, first = self._battle.game, self._battle.game.agents[0]
        seen = spaces.box(-np.inf, np.inf, game.observation_space(first).shape)
        member = EnvSpec(seen, spaces.discrete(game.action_space(first).n), masked=True)
        self.spec = teams.team_spec(dict.fromkeys(game.agents, member), game.state_size)
        self._state_scale = np.ones(game.state_size, np.float32)
        if given.scale_positions:  # the state starts with each unit's features, which start with its health, x and y
            units = self._state_scale[: (game.num_allies + game.num_enemies) * len(game.own_features)]
            units.reshape(-1, len(game.own_features))[:, 1:3] = 1 / game.map_width, 1 / game.map_height

    def reset(self, seed: tf.Tensor, batch: int) -> dict[str, Any]:
        return self._battle.reset(seed, batch)

    def observe(self, state: dict[str, Any]) -> Tensors:
        inputs = state["inputs"]
        return inputs | {ALIVE: tf.ones(inputs[MASK].shape[:2]), GLOBAL_STATE: inputs[GLOBAL_STATE] * self._state_scale}

    def step(self, state: dict[str, Any], action: Tensors, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        state, reward, over = self._battle.step(state, action["action"], seed)
        agents = len(self.spec.members)
        return state, tf.tile(reward[:, None] / agents, [1, agents]), tf.tile(over[:, None], [1, agents])

    def metrics(self, state: dict[str, Any]) -> Tensors:
        return {"win_rate": tf.cast(state["standing"][:, 0] & ~state["standing"][:, 1], tf.float32)}


class _Battle(JaxFunctions):
    def __init__(self, name: str) -> None:
        smax = import_quietly("jaxmarl.environments.smax.smax_env", "tfrl/SMAX-v0", "smax")
        import jax
        from jaxmarl.environments.smax import HeuristicEnemySMAX

        if name not in smax.MAP_NAME_TO_SCENARIO:
            raise unknown("SMAX map", name, smax.MAP_NAME_TO_SCENARIO)
        rules = {"see_enemy_actions": True, "walls_cause_death": True, "attack_mode": "closest"}
        self.game = game = HeuristicEnemySMAX(scenario=smax.map_name_to_scenario(name), **rules)

        def shown(observations: Any, state: Any) -> tuple[Any, dict[str, Any]]:
            masks, alive = game.get_avail_actions(state), state.state.unit_alive
            inputs = {
                "observation": jax.numpy.stack([observations[agent] for agent in game.agents]),
                MASK: jax.numpy.stack([masks[agent] for agent in game.agents]).astype(np.float32),
                GLOBAL_STATE: observations["world_state"],
            }
            standing = jax.numpy.stack([alive[: game.num_allies].any(), alive[game.num_allies :].any()])
            return state, {"inputs": inputs, "standing": standing}

        def step(key: Any, state: Any, actions: Any) -> tuple[Any, ...]:
            observations, state, rewards, _, _ = game.step_env(key, state, dict(zip(game.agents, actions, strict=True)))
            state, facts = shown(observations, state)
            return state, facts, rewards[game.agents[0]], ~facts["standing"].all()

        super().__init__(lambda key: shown(*game.reset(key)), step)


_battle = cache(_Battle)
