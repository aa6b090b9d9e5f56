"""The algorithms by name. Looking one up loads no TensorFlow; building its agent does."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfrl.config.settings import Preset, Settings
from tfrl.support.errors import unknown


class Algorithm(NamedTuple):
    """What tfrl knows of an algorithm before it builds the agent."""

    agent: str  # module:Class
    settings: type[Settings]
    presets: Mapping[str, Preset]  # under an environment's id or another name; "default" serves the rest
    default_env: str
    report: str | None = None  # module:function, which adds the algorithm's own files and results to a finished run
    family: str | None = None  # algorithms of one family can start from each other's runs, whatever the spaces' sizes
    # From an environment and its arguments to a preset's name and the arguments to use, where the id is not enough.
    choose_preset: Callable[[str, dict[str, Any]], tuple[str, dict[str, Any]]] | None = None
    replicable: bool = False  # its agent is a `ReplicableAgent`


ALGORITHMS = {
    "ppo": "tfrl.agents.ppo.settings:PPO",
    "dqn": "tfrl.agents.dqn.settings:DQN",
    "ddpg": "tfrl.agents.ddpg.settings:DDPG",
    "td3": "tfrl.agents.ddpg.settings:TD3",
    "options": "tfrl.agents.options.settings:OPTIONS",
    "qmix": "tfrl.agents.qmix.settings:QMIX",
    "vdn": "tfrl.agents.qmix.settings:VDN",
    "frap": "tfrl.agents.metalight.settings:FRAP",
    "metalight": "tfrl.agents.metalight.settings:METALIGHT",
}


def names() -> list[str]:
    return list(ALGORITHMS)


def find(name: str) -> Algorithm:
    if name not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    return pkgutil.resolve_name(ALGORITHMS[name])
