"""Environments: adapters for Python ones, and pure ones that compile."""

from typing import Any

from tfrl.envs.catalog import make_pure
from tfrl.errors import import_extra

__all__ = ["parallel_env"]


def parallel_env(env_id: str, *, render_mode: str | None = None, **arguments: Any) -> Any:
    """One of tfrl's team environments as a PettingZoo `ParallelEnv`."""
    wrappers = import_extra("tfrl.envs.parallel", "A PettingZoo environment", "multiagent")
    return wrappers.PureParallelEnv(make_pure(env_id, **arguments), env_id, render_mode)
