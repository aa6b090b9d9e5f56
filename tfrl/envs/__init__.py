"""Environments: adapters for Python ones, and pure ones that compile. Importing this registers our own."""

from functools import partial
from importlib.util import find_spec
from typing import Any

from tfrl.envs.catalog import OWN, make_pure
from tfrl.errors import import_extra

__all__ = ["parallel_env"]


def parallel_env(env_id: str, *, render_mode: str | None = None, **arguments: Any) -> Any:
    """One of tfrl's team environments as a PettingZoo `ParallelEnv`."""
    wrappers = import_extra("tfrl.envs.parallel", "A PettingZoo environment", "multiagent")
    return wrappers.PureParallelEnv(make_pure(env_id, **arguments), env_id, render_mode)


def _register() -> None:
    import pettingzoo

    if hasattr(pettingzoo, "register"):  # older releases have no registry
        for env_id in OWN:
            pettingzoo.register("parallel", env_id, partial(parallel_env, env_id))


if find_spec("pettingzoo"):
    _register()
