"""The algorithms by name, ours and other packages'. Looking one up loads no TensorFlow; building its agent does."""

import pkgutil
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any, NamedTuple

from tfrl.config.defaults import Task
from tfrl.config.settings import Preset, Settings
from tfrl.support.errors import InputError, unknown

ENTRY_POINT_GROUP = "tfrl.algorithms"


class Algorithm(NamedTuple):
    """What tfrl knows of an algorithm before it builds the agent.

    A package's entry point in the group `tfrl.algorithms` gives it its name, which cannot be one of tfrl's.

    Args:
        agent: The `Agent` class, as `module:Class`.
        settings: Its `Settings` class, in a module that imports no TensorFlow.
        presets: Under an environment's id or another name. `"default"` serves the rest, and must be there.
        default_env: The id that it trains on if none is given.
        report: A `module:function` that adds the algorithm's own files and results to a finished run.
        family: Algorithms of one family can start from each other's runs, whatever the spaces' sizes.
        choose_preset: From an environment and its arguments to a preset's name and the arguments to use.
        uses_global_state: It learns from a team's `state()`, which is otherwise never called.
        replicable: Its agent is a `ReplicableAgent`.
        differentiates: Its agent is a `DifferentiatingAgent`.
        defaults_for: From the task, and the user's steps and settings, to what replaces the `"default"` preset.
        vary_preset: From a preset's name and the user's settings to another form of that preset, if one suits them.

    Example:
        >>> presets = {"default": tfrl.Preset(100_000, {})}
        >>> MINE = tfrl.Algorithm("mine.agent:Mine", tfrl.NetworkSettings, presets, "CartPole-v1")
    """

    agent: str
    settings: type[Settings]
    presets: Mapping[str, Preset]
    default_env: str
    report: str | None = None
    family: str | None = None
    choose_preset: Callable[[str, dict[str, Any]], tuple[str, dict[str, Any]]] | None = None
    uses_global_state: bool = False
    replicable: bool = False
    differentiates: bool = False
    defaults_for: Callable[[Task, int | None, Mapping[str, Any]], Preset] | None = None
    vary_preset: Callable[[str, Mapping[str, Any]], Preset | None] | None = None


ALGORITHMS = {
    "ppo": "tfrl.agents.ppo.settings:PPO",
    "apg": "tfrl.agents.apg.settings:APG",
    "sac": "tfrl.agents.sac.settings:SAC",
    "dqn": "tfrl.agents.dqn.settings:DQN",
    "ddpg": "tfrl.agents.ddpg.settings:DDPG",
    "td3": "tfrl.agents.ddpg.settings:TD3",
    "options": "tfrl.agents.options.presets:OPTIONS",
    "qmix": "tfrl.agents.qmix.settings:QMIX",
    "vdn": "tfrl.agents.qmix.settings:VDN",
    "frap": "tfrl.agents.metalight.settings:FRAP",
    "metalight": "tfrl.agents.metalight.settings:METALIGHT",
}


def names() -> list[str]:
    return list(ALGORITHMS | _installed())


def find(name: str) -> Algorithm:
    """Another package is imported only when its algorithm is asked for, and cannot replace one of tfrl's."""
    if name in ALGORITHMS:
        return pkgutil.resolve_name(ALGORITHMS[name])
    if name not in (installed := _installed()):
        raise InputError(f"{unknown('algorithm', name, names())} If another package provides it, install that.")
    origin = f"The algorithm {name!r} comes from {installed[name].value}"
    try:
        algorithm = installed[name].load()
    except Exception as error:  # whatever that package does as it is imported
        raise InputError(f"{origin}, which cannot be loaded ({error!r}). Repair or reinstall its package.") from error
    if not isinstance(algorithm, Algorithm) or "default" not in algorithm.presets:
        raise InputError(f"{origin}, which is not a tfrl.Algorithm with a 'default' preset. Make it one.")
    return algorithm


def _installed() -> dict[str, metadata.EntryPoint]:
    return {entry.name.lower(): entry for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}
