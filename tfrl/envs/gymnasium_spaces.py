"""Gymnasium's spaces as tfrl's, and back."""

from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec, check_sizes
from tfrl.specs.spaces import Leaf, Space
from tfrl.support.errors import InputError

_DEEPEST = 32


def from_gymnasium(space: gym.Space[Any], role: str, depth: int = 0) -> Space:
    if depth > _DEEPEST:
        raise InputError(f"The {role} space is nested more than {_DEEPEST} deep. Flatten it.")
    if type(space).__module__.startswith("gym."):
        raise InputError(f"The {role} space comes from the old gym package. Use `import gymnasium as gym`.")
    if not isinstance(space, gym.Space):
        raise InputError(f"The environment's {role}_space is {space!r}. Set it to a space from gymnasium.spaces.")
    match space:
        case gym.spaces.Box() if space.low.size:
            return spaces.box(space.low, space.high, space.shape, np.dtype(space.dtype))
        case gym.spaces.Discrete():
            return spaces.discrete(space.n, space.start, np.dtype(space.dtype))
        case gym.spaces.MultiDiscrete() if space.nvec.size:
            return spaces.discrete(space.nvec, space.start, np.dtype(space.dtype))
        case gym.spaces.MultiBinary():
            return spaces.discrete(np.full(space.shape, 2), dtype=np.dtype(space.dtype))
        case gym.spaces.Dict() if space.spaces and all(isinstance(key, str) for key in space.spaces):
            return {key: from_gymnasium(child, role, depth + 1) for key, child in space.spaces.items()}
        case gym.spaces.Tuple() if space.spaces:
            return tuple(from_gymnasium(child, role, depth + 1) for child in space.spaces)
    raise InputError(
        f"The {role} space {space} cannot be a tensor of fixed size. Wrap the environment so that it uses non-empty "
        "Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict spaces, with strings for keys."
    )


def to_gymnasium(space: Space) -> gym.Space[Any]:
    """For the spaces that tfrl's own environments use."""
    if isinstance(space, dict):
        return gym.spaces.Dict({key: to_gymnasium(child) for key, child in space.items()})
    assert isinstance(space, Leaf)
    if space.discrete:
        return gym.spaces.Discrete(int(space.high) + 1)
    return gym.spaces.Box(space.low.astype(space.dtype), space.high.astype(space.dtype), dtype=space.dtype.type)


def agent_spec(observation_space: Any, action_space: Any, mask_elsewhere: bool) -> EnvSpec:
    observation, mask = spaces.split_mask(from_gymnasium(observation_space, "observation"))
    action = from_gymnasium(action_space, "action")
    if observation == {}:
        raise InputError("The observation holds only an action_mask. Add what the agent should act on.")
    check_sizes(EnvSpec(observation, action))
    masked = (mask is not None or mask_elsewhere) and bool(EnvSpec(observation, action).choices)
    return EnvSpec(observation, action, masked)
