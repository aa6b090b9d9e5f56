"""tfrl's own environments by id. Listing them loads no TensorFlow."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.support.errors import unknown


class Entry(NamedTuple):
    maker: str  # module:Class
    is_team: bool = False
    files: tuple[str, ...] = ()  # the arguments that name files


_SUMO_FILES = ("sumocfg", "net", "routes", "flow")
OWN = {
    "tfrl/FourRooms-v0": Entry("tfrl.simulators.four_rooms:FourRooms"),
    "tfrl/Pinball-v0": Entry("tfrl.simulators.pinball.env:Pinball", files=("map",)),
    "tfrl/Power-v0": Entry("tfrl.simulators.power.env:Power", is_team=True),
    "tfrl/SMAX-v0": Entry("tfrl.simulators.smax:Smax", is_team=True),
    "tfrl/Spread-v0": Entry("tfrl.simulators.spread:Spread", is_team=True),
    "tfrl/Sumo-v0": Entry("tfrl.simulators.traffic.sumo.junction:Sumo", files=_SUMO_FILES),
    "tfrl/SumoNetwork-v0": Entry("tfrl.simulators.traffic.sumo.network:SumoNetwork", is_team=True, files=_SUMO_FILES),
    "tfrl/Traffic-v0": Entry("tfrl.simulators.traffic.env:Traffic", files=("roadnet", "flow", "tasks")),
    "tfrl/TwoStep-v0": Entry("tfrl.simulators.two_step:TwoStep", is_team=True),
}
# Gymnasium's tasks that tfrl has a compiled copy of.
TWINS = {
    "CartPole-v1": "tfrl.simulators.classic:CartPole",
    "Pendulum-v1": "tfrl.simulators.classic:Pendulum",
    "Acrobot-v1": "tfrl.simulators.classic:Acrobot",
    "MountainCar-v0": "tfrl.simulators.classic:MountainCar",
    "MountainCarContinuous-v0": "tfrl.simulators.classic:MountainCarContinuous",
}
# Libraries whose environments are named LIBRARY:NAME, and run compiled.
JAX_LIBRARIES = {"gymnax": "tfrl.envs.adapters.from_jax:gymnax_env", "brax": "tfrl.envs.adapters.from_jax:brax_env"}


def is_of_jax_library(name: str) -> bool:
    return name.rpartition(":")[0] in JAX_LIBRARIES


def is_plant_file(name: str) -> bool:
    """An FMU counts, so that it is refused with the plant file that it needs."""
    return name.lower().endswith((".yaml", ".yml", ".fmu"))


def with_absolute_paths(env_id: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """So that a run finds its files from any working directory."""
    files = OWN[env_id].files if env_id in OWN else ()
    return {name: _absolute(value, name == "routes") if name in files else value for name, value in arguments.items()}


def _absolute(given: Any, may_list: bool) -> Any:
    """SUMO lists its route files with commas."""
    if may_list and isinstance(given, str) and "," in given and not Path(given).expanduser().exists():
        given = [name.strip() for name in given.split(",")]
    if may_list and isinstance(given, list | tuple):
        return [_absolute(one, False) for one in given]
    return str(Path(given).expanduser().absolute()) if isinstance(given, str | Path) else given


def make_simulator(env_id: str, /, **arguments: Any) -> Any:
    """A `CompiledEnv`, or a `HostEnv` where the simulator is another program."""
    if env_id not in OWN:
        raise unknown("tfrl environment", env_id, OWN)
    return pkgutil.resolve_name(OWN[env_id].maker)(**with_absolute_paths(env_id, arguments))
