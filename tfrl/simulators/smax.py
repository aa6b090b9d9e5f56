"""JaxMARL's SMAX battles against its heuristic enemy. Its JAX functions are lowered into our own XLA program."""

import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from tfrl.config.conversion import convert
from tfrl.config.settings import Count
from tfrl.envs.compiled import CompiledEnv
from tfrl.specs import spaces, teams
from tfrl.specs.env import ALIVE, GLOBAL_STATE, MASK, EnvSpec
from tfrl.support.errors import import_extra, unknown
from tfrl.tensors.calls import compiled
from tfrl.tensors.rollout import Tensors


class Arguments(msgspec.Struct, frozen=True, kw_only=True):
    map: str = "3m"
    max_episode_steps: Count = 100
    scale_positions: bool = True  # in the global state, to shares of the map, as StarCraft's are


class Smax(CompiledEnv):
    """Fallen units stay in the team, with one legal action. Each agent gets an equal share of the team's reward."""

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
        return self._battle.reset(_keys(seed, batch))

    def observe(self, state: dict[str, Any]) -> Tensors:
        inputs = state["inputs"]
        return inputs | {ALIVE: tf.ones(inputs[MASK].shape[:2]), GLOBAL_STATE: inputs[GLOBAL_STATE] * self._state_scale}

    def step(self, state: dict[str, Any], action: Tensors, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        chosen, agents = tf.cast(action["action"], tf.int32), len(self.spec.members)
        state, reward = self._battle.step(_keys(seed, chosen.shape[0]), state["game"], chosen)
        over = ~tf.reduce_all(state["standing"], -1)
        return state, tf.tile(reward[:, None] / agents, [1, agents]), tf.tile(over[:, None], [1, agents])

    def metrics(self, state: dict[str, Any]) -> Tensors:
        return {"win_rate": tf.cast(state["standing"][:, 0] & ~state["standing"][:, 1], tf.float32)}


class _Battle:
    """`reset` and `step` take and give batches of TensorFlow tensors, with the game's state as a flat list."""

    def __init__(self, name: str) -> None:
        # Importing it replaces Python's two streams with the process's own, so they are put back.
        with redirect_stdout(sys.stdout), redirect_stderr(sys.stderr):
            smax = import_extra("jaxmarl.environments.smax.smax_env", "tfrl/SMAX-v0", "smax")
        import jax
        from jaxmarl.environments.smax import HeuristicEnemySMAX

        if name not in smax.MAP_NAME_TO_SCENARIO:
            raise unknown("SMAX map", name, smax.MAP_NAME_TO_SCENARIO)
        rules = {"see_enemy_actions": True, "walls_cause_death": True, "attack_mode": "closest"}
        self.game = game = HeuristicEnemySMAX(scenario=smax.map_name_to_scenario(name), **rules)
        structure = jax.tree.structure(jax.eval_shape(game.reset, jax.ShapeDtypeStruct((2,), np.uint32))[1])

        def shown(observations: Any, state: Any) -> dict[str, Any]:
            masks, alive = game.get_avail_actions(state), state.state.unit_alive
            inputs = {
                "observation": jax.numpy.stack([observations[agent] for agent in game.agents]),
                MASK: jax.numpy.stack([masks[agent] for agent in game.agents]).astype(np.float32),
                GLOBAL_STATE: observations["world_state"],
            }
            standing = jax.numpy.stack([alive[: game.num_allies].any(), alive[game.num_allies :].any()])
            return {"game": jax.tree.leaves(state), "inputs": inputs, "standing": standing}

        def step(key: Any, leaves: list[Any], actions: Any) -> tuple[dict[str, Any], Any]:
            by_agent = dict(zip(game.agents, actions, strict=True))
            observations, state, rewards, _, _ = game.step_env(key, jax.tree.unflatten(structure, leaves), by_agent)
            return shown(observations, state), rewards[game.agents[0]]

        self.reset, self.step = _batched(lambda key: shown(*game.reset(key))), _batched(step)


_battle = cache(_Battle)


def _batched(function: Callable[..., Any]) -> Any:
    import jax
    from jax.experimental import jax2tf

    converted = jax2tf.convert(jax.vmap(function), with_gradient=False)
    return compiled(converted)


def _keys(seed: tf.Tensor, batch: int) -> tf.Tensor:
    return tf.random.stateless_uniform([batch, 2], [seed, 0], None, None, tf.uint32, alg="philox")
