"""The settings that every algorithm has, and the types that their own are written in."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import msgspec

Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
CountOrZero = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Finite = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
Activation = Literal["tanh", "relu", "elu", "silu"]
Schedule = Literal["constant", "linear", "cosine"]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What the drivers and the run loop read. `docs/training.md` explains each."""

    # Settings that give stored weights their meaning. A run started with `--init` inherits them.
    ARCHITECTURE: ClassVar[tuple[str, ...]] = ("hidden", "activation", "normalize_observations", "normalize_rewards")

    num_envs: Count = 16
    rollout_steps: Count = 128  # steps of each environment between two calls of `learn`
    log_every: CountOrZero = 0  # environment steps between log rows; 0 gives about 100 rows
    checkpoint_seconds: NonNegative = 60.0
    eval_every: CountOrZero = 0  # environment steps between evaluations; 0 evaluates only at the end
    eval_episodes: Count = 100
    eval_sampled: bool = False  # periodic evaluations explore; the final one never does
    target_return: Finite | None = None  # stop once an evaluation reaches this


class Preset(NamedTuple):
    steps: int
    settings: Mapping[str, Any]
