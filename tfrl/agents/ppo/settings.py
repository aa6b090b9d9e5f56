"""PPO's settings and presets."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from tfrl.config.registry import Algorithm
from tfrl.config.settings import (
    CONVOLUTIONS,
    GAMMAS,
    Activation,
    Convolutions,
    Count,
    Finite,
    Fraction,
    NonNegative,
    Positive,
    Preset,
    Schedule,
    Settings,
)


class PPOSettings(Settings, frozen=True, kw_only=True):
    """`docs/ppo.md` explains each."""

    SEARCH: ClassVar[Mapping[str, Any]] = {
        "learning_rate": "1e-4..1e-2",
        "gamma": GAMMAS,
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "epochs": [4, 10],
        "clip": [0.1, 0.2, 0.3],
        "entropy_weight": [0, 0.001, 0.01],
    }

    hidden: tuple[Count, ...] = (64, 64)
    convolutions: Convolutions = CONVOLUTIONS
    activation: Activation = "tanh"
    initial_log_std: Finite = 0.0

    epochs: Count = 10
    minibatches: Count = 8
    batch_size: Count | None = None  # where set, it decides the number of minibatches
    gamma: Fraction = 0.99
    gae: bool = True
    gae_lambda: Fraction = 0.95
    critic_target: Literal["advantage", "return"] = "advantage"

    clip: Positive = 0.2
    clip_schedule: Schedule = "constant"
    value_clip: Positive | None = 0.2
    entropy_weight: NonNegative = 0.0

    learning_rate: NonNegative = 3e-4
    critic_learning_rate: NonNegative | None = None  # the actor's, unless set
    learning_rate_schedule: Schedule = "linear"
    adam_epsilon: Positive = 1e-5
    adam_epsilon_schedule: Schedule = "constant"
    max_grad_norm: Positive | None = 0.5

    normalize_observations: bool = True
    normalize_rewards: bool = True

    def __post_init__(self) -> None:
        samples = self.iteration_steps
        if not 2 <= self.minibatch_size <= samples:
            raise ValueError(
                f"a minibatch must hold from 2 to num_envs * rollout_steps = {samples} samples, "
                f"not {self.minibatch_size}; change minibatches or batch_size"
            )

    @property
    def minibatch_size(self) -> int:
        return self.batch_size or self.iteration_steps // self.minibatches


PRESETS = {
    "default": Preset(1_000_000, {}),
    "CartPole-v1": Preset(200_000, {"learning_rate": 1e-3, "epochs": 4, "minibatches": 4}),
    "Pendulum-v1": Preset(400_000, {"learning_rate": 1e-3, "gamma": 0.95}),
    "Acrobot-v1": Preset(1_000_000, {"learning_rate": 1e-3, "epochs": 4}),
    "MountainCar-v0": Preset(2_000_000, {"learning_rate": 1e-3, "gae_lambda": 0.98, "epochs": 4}),
    "MountainCarContinuous-v0": Preset(1_000_000, {"learning_rate": 1e-3, "gamma": 0.999, "epochs": 4}),
    "BipedalWalker-v3": Preset(
        2_990_000,
        {
            "num_envs": 32,
            "rollout_steps": 512,  # falls are rare, so a short rollout holds too few to learn from
            "minibatches": 32,
            "hidden": [128, 128],
            "initial_log_std": -0.5,
            "gamma": 0.995,  # at 0.99, a faster gait pays for frequent falls
            "value_clip": None,
            "learning_rate": 5e-4,
        },
    ),
    "original": Preset(
        600 * 2048,
        {
            "num_envs": 1,
            "rollout_steps": 2048,
            "minibatches": 64,
            "gae_lambda": 0.8,
            "critic_target": "return",
            "critic_learning_rate": 4e-4,
            "adam_epsilon_schedule": "linear",
            "log_every": 2048,
            "eval_every": 50 * 2048,
            "eval_sampled": True,
            "target_return": 300,
        },
    ),
}

PPO = Algorithm("tfrl.agents.ppo.agent:PPO", PPOSettings, PRESETS, "CartPole-v1", replicable=True)
