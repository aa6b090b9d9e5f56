"""An environment's interface, and the conversion between its values and named arrays."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfrl.specs import spaces
from tfrl.specs.about import About
from tfrl.specs.spaces import Arrays, KeyPath, Leaf, Space
from tfrl.support.errors import InputError

MASK = "action_mask"
ALIVE = "alive"  # teams only, and never exported: 1 for each agent that is still in the episode
GLOBAL_STATE = "global_state"  # teams only, and never exported
WATCHED = "watched"  # with `limits`, and never shown to an agent: the true value of each limited quantity
MOST_DISCRETE_VALUES = 1_000_000


class TensorInfo(NamedTuple):
    shape: tuple[int, ...]  # without the batch axis
    dtype: str


@dataclass(frozen=True)
class EnvSpec:
    """A team's leaves start with an agent axis and are padded to the largest member's; `members` has their own."""

    observation: Space
    action: Space
    masked: bool = False
    members: Mapping[str, "EnvSpec"] = field(default_factory=dict)
    global_state_size: int = 0
    frames: int = 1  # above 1, each observation leaf's own axes start with one of stacked frames
    # In an agent's spec, the entries that the setting `critic_only` took out of `observation`. They are never stacked.
    critic_only: "EnvSpec | None" = None
    watched_size: int = 0
    about: About | None = field(default=None, compare=False)  # None in a run that was stored before tfrl asked for it

    def described(self, about: About | None) -> "EnvSpec":
        members = {name: replace(member, about=about) for name, member in self.members.items()}
        return replace(self, about=about, members=members)

    @cached_property
    def observation_leaves(self) -> dict[str, tuple[KeyPath, Leaf]]:
        return spaces.named_leaves(self.observation, "observation")

    @cached_property
    def action_leaves(self) -> dict[str, Leaf]:
        return {name: leaf for name, (_, leaf) in spaces.named_leaves(self.action, "action").items()}

    @property
    def has_actuators(self) -> bool:
        """Whether one agent acts by floats, each between bounds."""
        leaves = self.action_leaves.values()
        return not self.members and all(one.dtype.kind == "f" and (one.high - one.low <= 1e18).all() for one in leaves)

    @property
    def step_seconds(self) -> float | None:
        return self.about.step_seconds if self.about else None

    @property
    def team_shape(self) -> tuple[int, ...]:
        return (len(self.members),) if self.members else ()

    def per_agent(self, bound: np.ndarray) -> np.ndarray:
        """Flattens all of a leaf's axes but the agents'."""
        return bound.reshape(*self.team_shape, -1)

    def counts(self, leaf: Leaf) -> list[int]:
        """How many values each element of a discrete leaf can take, for the member that has the most."""
        sizes = self.per_agent(leaf.high - leaf.low + 1)
        return list(leaf.padded_counts) or [int(size) for size in (sizes.max(axis=0) if self.members else sizes)]

    @cached_property
    def choices(self) -> list[int]:
        """The size of each discrete decision in an action. Masks and scores join these end to end."""
        return [count for leaf in self.action_leaves.values() if leaf.discrete for count in self.counts(leaf)]

    @cached_property
    def policy_inputs(self) -> dict[str, TensorInfo]:
        """What a policy reads from the environment."""
        inputs = {
            name: TensorInfo(leaf.shape, "int64" if leaf.discrete else "uint8" if leaf.dtype == np.uint8 else "float32")
            for name, (_, leaf) in self.observation_leaves.items()
        }
        if self.masked:
            inputs[MASK] = TensorInfo((*self.team_shape, sum(self.choices)), "float32")
        return inputs

    @cached_property
    def training_inputs(self) -> dict[str, TensorInfo]:
        """What an environment shows a learner."""
        inputs = self.policy_inputs | (self.critic_only.policy_inputs if self.critic_only else {})
        if self.members:
            inputs[ALIVE] = TensorInfo(self.team_shape, "float32")
        if self.global_state_size:
            inputs[GLOBAL_STATE] = TensorInfo((self.global_state_size,), "float32")
        if self.watched_size:
            inputs[WATCHED] = TensorInfo((self.watched_size,), "float32")
        return inputs

    @cached_property
    def action_outputs(self) -> dict[str, TensorInfo]:
        return {
            name: TensorInfo(leaf.shape, "float32" if leaf.dtype.kind == "f" else "int64")
            for name, leaf in self.action_leaves.items()
        }

    def split_mask(self, observation: Any) -> tuple[Any, Any]:
        """`spaces.split_mask`, for a policy. Where `critic_only` has left one entry of a Dict, that may come alone."""
        observation, mask = spaces.split_mask(observation)
        if isinstance(self.observation, dict) and len(self.observation) == 1 and not isinstance(observation, Mapping):
            return dict.fromkeys(self.observation, observation), mask
        return observation, mask

    def to_inputs(self, observation: Any, mask: Any = None) -> Arrays:
        """One agent's observation, or a batch of them, as named arrays of the tensors' types. Shapes are unchecked."""
        values = {name: spaces.pick(observation, path) for name, (path, _) in self.observation_leaves.items()}
        if self.masked:
            # Gymnasium gives a MultiDiscrete mask as a tuple of arrays.
            values[MASK] = np.concatenate(mask, axis=-1) if isinstance(mask, tuple) and np.ndim(mask[0]) else mask
        return {name: _as_array(name, value, self.policy_inputs[name].dtype) for name, value in values.items()}

    def to_action(self, outputs: Mapping[str, np.ndarray]) -> Any:
        """Named arrays as one agent's action, or a batch of them, in the environment's own structure and types."""
        return spaces.rebuild(self.action, "action", lambda name, leaf: _as_action(outputs[name], leaf))

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {
            "observation": spaces.to_json(self.observation),
            "action": spaces.to_json(self.action),
            "masked": self.masked,
        }
        if self.members:
            stored["agents"] = [{"name": name, **member.to_json()} for name, member in self.members.items()]
            stored["global_state_size"] = self.global_state_size
        return stored

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "EnvSpec":
        return EnvSpec(
            spaces.from_json(stored["observation"]),
            spaces.from_json(stored["action"]),
            stored["masked"],
            {member["name"]: EnvSpec.from_json(member) for member in stored.get("agents", [])},
            stored.get("global_state_size", 0),
        )

    def get_config(self) -> dict[str, Any]:
        """For Keras, as text, in which it takes no key of the user's for one of its own."""
        hidden = {"critic_only": self.critic_only.get_config()} if self.critic_only else {}
        return {"spaces": json.dumps(self.to_json()), "frames": self.frames, **hidden}

    @staticmethod
    def from_config(config: Mapping[str, Any]) -> "EnvSpec":
        spec, frames = EnvSpec.from_json(json.loads(config["spaces"])), config["frames"]
        members = {name: replace(member, frames=frames) for name, member in spec.members.items()}
        hidden = EnvSpec.from_config(config["critic_only"]) if "critic_only" in config else None
        return replace(spec, members=members, frames=frames, critic_only=hidden)


def _as_array(name: str, value: Any, dtype: str) -> np.ndarray:
    if type(value) is np.ndarray and value.dtype == dtype:
        return value
    try:
        given = np.asarray(value)
        with np.errstate(all="ignore"):
            array = given.astype(dtype)
    except (TypeError, ValueError) as error:
        has_info = isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], Mapping)
        hint = "Leave out the info that reset() returns beside it." if has_info else error
        raise InputError(f"{name} must be an array of numbers. {hint}") from error
    if given.dtype.kind not in "biuf" or (dtype != "float32" and not np.array_equal(array, given)):
        misfit = given[array != given] if given.dtype.kind in "biuf" else given.ravel()
        hint = "Give whole numbers within that type's range, or declare a float32 Box"
        hint = hint if given.dtype.kind in "biuf" else "Replace None or text by a number"
        raise InputError(f"{name} must hold numbers that fit {dtype}, but got {misfit[:3].tolist()}. {hint}.")
    return array


def with_shape(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """`values` in `shape`, if the two differ only by axes of size one."""
    return values.reshape(shape) if values.squeeze().shape == tuple(size for size in shape if size != 1) else None


def _as_action(array: np.ndarray, leaf: Leaf) -> Any:
    if leaf.discrete and not array.ndim:
        return int(array)
    return leaf.cast(array)  # a copy, since environments may write to their action


def check_sizes(spec: EnvSpec) -> None:
    """Each value of a discrete space costs a network one input or output."""
    for name, leaf in (
        {name: leaf for name, (_, leaf) in spec.observation_leaves.items()} | spec.action_leaves
    ).items():
        if leaf.discrete and (values := (leaf.high - leaf.low + 1).sum()) > MOST_DISCRETE_VALUES:
            raise InputError(
                f"{name} has {values:,.0f} discrete values, and the limit is {MOST_DISCRETE_VALUES:,}. Split it into "
                "several smaller ones, or use a Box if it is a quantity."
            )


def describe(tensors: Mapping[str, TensorInfo]) -> str:
    return ", ".join(f"{name} {info.dtype}{list(info.shape)}" for name, info in tensors.items())


def check_same_interface(expected: EnvSpec, found: EnvSpec, subject: str, hint: str, rescaled: bool = False) -> None:
    """Refuses an environment that `subject` was not made for. With `rescaled`, its actions will take new bounds."""
    for wanted, given in (
        (expected.policy_inputs, found.policy_inputs),
        (expected.action_outputs, found.action_outputs),
    ):
        if wanted != given:
            raise InputError(f"{subject} uses {describe(wanted)}, but the environment has {describe(given)}. {hint}")
    if expected.choices != found.choices:
        raise InputError(f"{subject} has {expected.choices} actions, but the environment has {found.choices}. {hint}")
    for name, ours in ({} if rescaled else expected.action_leaves).items():
        theirs = found.action_leaves[name]
        beyond = (ours.low < theirs.low) | (ours.high > theirs.high)
        if (beyond & np.isfinite(ours.high - ours.low)).any():
            own, taken = spaces.bounds_text(ours), spaces.bounds_text(theirs)
            raise InputError(f"{subject} has {name} from {own}, but the environment takes {taken}. {hint}")
    if list(expected.members) != list(found.members):
        raise InputError(
            f"{subject} has the agents {list(expected.members)}, but the environment has {list(found.members)}. {hint}"
        )


def zeros(tensors: Mapping[str, TensorInfo], leading: tuple[int, ...] = ()) -> Arrays:
    return {name: np.zeros((*leading, *info.shape), info.dtype) for name, info in tensors.items()}


def byte_size(tensors: Mapping[str, TensorInfo]) -> int:
    return sum(math.prod(info.shape) * np.dtype(info.dtype).itemsize for info in tensors.values())


def flat_size(spec: EnvSpec, leaf: Leaf) -> int:
    """The number of elements in one agent's share of a leaf."""
    return math.prod(leaf.shape[len(spec.team_shape) :])


def feature_count(spec: EnvSpec) -> int:
    """The inputs of one agent's network: one for each element of a Box, and for each value of a discrete element."""
    leaves = (leaf for _, leaf in spec.observation_leaves.values())
    return sum(sum(spec.counts(leaf)) if leaf.discrete else flat_size(spec, leaf) for leaf in leaves)
