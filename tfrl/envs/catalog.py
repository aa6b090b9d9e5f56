"""tfrl's own environments by id. Listing them loads no TensorFlow."""

import pkgutil
from typing import TYPE_CHECKING, Any

from tfrl.errors import unknown

if TYPE_CHECKING:
    from tfrl.envs.pure import PureEnv

OWN = {"tfrl/Power-v0": "tfrl.envs.power.env:Power"}


def make_pure(env_id: str, /, **arguments: Any) -> "PureEnv":
    if env_id not in OWN:
        raise unknown("tfrl environment", env_id, OWN)
    return pkgutil.resolve_name(OWN[env_id])(**arguments)
