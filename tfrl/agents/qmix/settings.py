"""The settings and presets of QMIX and VDN."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from tfrl.config.registry import Algorithm
from tfrl.config.settings import (
    CONVOLUTIONS,
    GAMMAS,
    Convolutions,
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    Preset,
    Schedule,
    Settings,
)


class QMIXSettings(Settings, frozen=True, kw_only=True):
    """`docs/qmix.md` explains each."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *("width", "recurrent", "previous_action", "mixer", "mixer_width", "generator_hidden"),
        *("normalize_observations", "normalize_rewards", "center_rewards", "team_reward"),
        *("convolutions", "frame_stack"),
    )

    SEARCH: ClassVar[Mapping[str, Any]] = {
        "learning_rate": "2e-4..5e-3",
        "gamma": GAMMAS,
        "td_lambda": [0, 0.3, 0.6, 0.8],
        "target_period": [25, 50, 200],
        "epsilon_steps": "10000..200000",
    }

    num_envs: Count = 8
    rollout_steps: Count = 16
    width: Count = 64
    convolutions: Convolutions = CONVOLUTIONS
    recurrent: bool = True
    previous_action: bool = True
    mixer: Literal["monotonic", "sum"] = "monotonic"
    mixer_width: Count = 32
    generator_hidden: tuple[Count, ...] = (64,)

    buffer_episodes: Count = 2000
    episode_steps: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50
    batch_size: Count = 32
    updates_per_episode: Annotated[float, msgspec.Meta(gt=0, le=1000)] = 0.25
    gamma: Fraction = 0.99
    td_lambda: Fraction = 0.6
    double_q: bool = True
    target_period: Count = 50

    optimizer: Literal["adam", "rmsprop"] = "adam"
    learning_rate: NonNegative = 1e-3
    learning_rate_schedule: Schedule = "linear"
    max_grad_norm: Positive | None = 10.0
    freeze_agent: bool = False
    epsilon: Fraction = 1.0
    final_epsilon: Fraction = 0.05
    epsilon_steps: CountOrZero = 50_000

    team_reward: Literal["sum", "mean"] = "sum"
    normalize_observations: bool = True
    normalize_rewards: bool = True
    center_rewards: bool = True

    def __post_init__(self) -> None:
        if self.buffer_episodes < self.batch_size:
            raise ValueError("buffer_episodes is smaller than batch_size; raise it")


class VDNSettings(QMIXSettings, frozen=True, kw_only=True):
    mixer: Literal["monotonic", "sum"] = "sum"


_RAW_RMSPROP = {
    **{"optimizer": "rmsprop", "learning_rate": 5e-4, "learning_rate_schedule": "constant", "td_lambda": 0},
    **dict.fromkeys(("normalize_observations", "normalize_rewards", "center_rewards"), False),
}

PRESETS = {
    "default": Preset(500_000, {}),
    "tfrl/TwoStep-v0": Preset(
        10_112,  # 5,000 updates, once replay holds a batch
        _RAW_RMSPROP
        | {
            "rollout_steps": 2,
            "episode_steps": 2,
            "recurrent": False,
            "previous_action": False,
            "mixer_width": 8,
            "generator_hidden": [],
            "updates_per_episode": 1,
            "target_period": 100,
            "final_epsilon": 1,
            "eval_episodes": 1,  # neither the game nor the final policy is random
        },
    ),
    "tfrl/Spread-v0": Preset(600_000, {"episode_steps": 25, "gamma": 0.9, "learning_rate": 3e-3}),
    "tfrl/SMAX-v0": Preset(200_000, {"episode_steps": 32, "eval_episodes": 200}),
    "original": Preset(
        1_000_000,
        _RAW_RMSPROP
        | {
            "num_envs": 1,
            "buffer_episodes": 5000,
            "episode_steps": 120,
            "batch_size": 16,
            "updates_per_episode": 2,
            "target_period": 50,
            "final_epsilon": 0.1,
            "epsilon_steps": 450_000,
        },
    ),
}

QMIX = Algorithm("tfrl.agents.qmix.agent:QMIX", QMIXSettings, PRESETS, "tfrl/Spread-v0")
VDN = QMIX._replace(settings=VDNSettings)
