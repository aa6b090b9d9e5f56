"""Interfaces to environments, and finding and checking one. Importing this registers tfrl's own with Gymnasium."""

from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium

from tfrl.envs.catalog import OWN, make_simulator
from tfrl.support.errors import InputError, import_extra

__all__ = ["parallel_env"]


def parallel_env(env_id: str, *, render_mode: str | None = None, **arguments: Any) -> Any:
    """Makes one of tfrl's team environments for other libraries. Importing `tfrl.envs` gives Gymnasium the others.

    Args:
        env_id: Such as `"tfrl/Spread-v0"`.
        render_mode: `"rgb_array"`, to draw it.
        **arguments: The environment's own.

    Returns:
        A PettingZoo `ParallelEnv`.

    Raises:
        InputError: The id names no team, or the extra `multiagent` is not installed.

    Example:
        >>> tfrl.envs.parallel_env("tfrl/Spread-v0", N=2).possible_agents
        ['agent_0', 'agent_1']
    """
    wrappers = import_extra("tfrl.envs.adapters.to_pettingzoo", "A PettingZoo environment", "multiagent")
    if env_id in OWN and not OWN[env_id].is_team:
        raise InputError(f"{env_id} has a single agent. Make it with gymnasium.make.")
    return wrappers.AsParallelEnv(make_simulator(env_id, **arguments), env_id, render_mode)


def _register() -> None:
    teams = [env_id for env_id, entry in OWN.items() if entry.is_team]
    for env_id in OWN.keys() - teams:
        gymnasium.register(env_id, "tfrl.envs.adapters.to_gymnasium:AsGymnasiumEnv", kwargs={"env_id": env_id})
    if find_spec("pettingzoo"):
        import pettingzoo

        if hasattr(pettingzoo, "register"):  # older releases have no registry
            for env_id in teams:
                pettingzoo.register("parallel", env_id, partial(parallel_env, env_id))


_register()
