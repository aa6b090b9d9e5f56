"""The options agent's settings and presets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from tfrl.agents.options import storage
from tfrl.config.registry import Algorithm
from tfrl.config.settings import (
    CONVOLUTIONS,
    GAMMAS,
    Activation,
    Convolutions,
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Preset,
    Schedule,
    Settings,
)

_Order = Annotated[int, msgspec.Meta(ge=1, le=4095)]
_Rate = Annotated[float, msgspec.Meta(gt=0, le=1000)]
_Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]
_Index = Annotated[int, msgspec.Meta(ge=0)]


class OptionsSettings(Settings, frozen=True, kw_only=True):
    """`docs/options.md` explains each."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = (*storage.ARCHITECTURE, "num_options", "high_method", "normalize_rewards")

    SEARCH: ClassVar[Mapping[str, Any]] = {
        "term_dist": "0.02..0.3",
        "max_duration": [20, 50, 100],
        "option_gamma": [0.9, 0.99],
        "gamma": GAMMAS,
        "epsilon": "0.02..0.2",
    }

    num_envs: Count = 1
    rollout_steps: Count = 16
    buffer_size: Count = 100_000
    warmup_steps: CountOrZero = 256
    observation_low: tuple[float, ...] | None = None
    observation_high: tuple[float, ...] | None = None
    frame_stride: Count = 4
    pictures: bool = True

    f_func: Literal["auto", "fourier", "nn", "nns", "nnf", "nnc", "agent", "rand"] = "auto"
    f_key: str | None = None
    f_order: _Order = 4
    f_hidden: tuple[Count, ...] = (16, 16, 16)
    f_indices: tuple[_Index, ...] = (0, 1)
    f_color: tuple[_Byte, _Byte, _Byte] = (252, 252, 84)
    f_solver: Literal["direct", "gradient"] = "direct"
    f_transitions: Literal["primitive", "option"] = "primitive"
    f_steps: Annotated[int, msgspec.Meta(ge=0, le=10**7)] = 10_000
    f_batch_size: Count = 1024
    f_learning_rate: NonNegative = 1e-3
    f_eta: NonNegative = 0.05

    num_options: Annotated[int, msgspec.Meta(ge=1, le=64)] = 3
    discovery: Literal["online", "offline"] = "online"
    option_min_steps: Count = 2000
    option_freq: Count = 2000
    initiation: Literal["all", "around_goal", "far"] = "all"
    term_dist: Fraction = 0.1
    init_dist: Fraction = 0.9
    max_duration: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 50
    bidirectional: bool = False
    load_options: str | None = None
    freeze_options: bool = False

    high_method: Literal["auto", "linear", "sarsa", "dqn", "rand"] = "auto"
    low_method: Literal["auto", "linear", "tabular", "dqn", "ddpg", "rand"] = "auto"
    order: _Order = 3
    hidden: tuple[Count, ...] = (64, 64)
    convolutions: Convolutions = CONVOLUTIONS
    activation: Activation = "relu"
    tau: Fraction = 0.01
    gamma: Fraction = 0.99
    option_gamma: Fraction = 0.9
    env_reward_weight: NonNegative = 0.0
    normalize_rewards: bool = True
    epsilon: Fraction = 0.05
    noise_scale: NonNegative = 0.3
    ou_theta: Fraction = 0.15
    ou_dt: Fraction = 1.0

    learning_rate: NonNegative | None = None  # each controller's own default, unless set
    primitive_learning_rate: NonNegative | None = None
    option_learning_rate: NonNegative | None = None
    learning_rate_schedule: Schedule = "linear"
    batch_size: Count = 32
    recent_steps: Count | None = None
    updates_per_step: _Rate = 1.0
    high_updates_per_step: _Rate = 0.5
    pretrain_updates: Annotated[int, msgspec.Meta(ge=0, le=10**7)] = 10_000

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(name := asked.get("load_options"), str):
            return dict(asked)
        saved = storage.read(Path(name))
        return saved.settings | {"num_options": 1 + saved.count, **asked, "load_options": str(Path(name).resolve())}

    def warning_for(self, steps: int) -> str | None:
        if "rand" in (self.high_method, self.low_method):
            return "a rand controller only explores. Evaluation gives it its first choice, and it cannot be exported."
        if self.num_options > 1 and not self.load_options and steps < self.option_min_steps:
            return f"the run ends before its option_min_steps of {self.option_min_steps:,}, so it discovers nothing."
        return None

    def __post_init__(self) -> None:
        rates = self.updates_per_step, self.high_updates_per_step
        problems = {
            "an option starts and ends by single observations, so frame_stack must be 1": self.frame_stack > 1,
            "updates_per_step or high_updates_per_step rounds to no update in an iteration; raise rollout_steps": not (
                round(min(rates) * self.iteration_steps)
            ),
            "buffer_size must hold batch_size, and num_envs * rollout_steps; raise it": (
                self.buffer_size < max(self.batch_size, self.iteration_steps)
            ),
            "term_dist must be below init_dist, and init_dist below 1": not self.term_dist < self.init_dist < 1,
            "option_min_steps is within warmup_steps, while the inputs' scale is still moving; raise it": (
                self.option_min_steps < self.warmup_steps
            ),
            "bidirectional options need a spectral function, and f_func=rand has none": (
                self.bidirectional and self.f_func == "rand"
            ),
            "bidirectional options come in pairs beside the primitive slot, so num_options must be odd": (
                self.bidirectional and self.num_options % 2 == 0 and not self.load_options
            ),
            "freeze_options applies to loaded options; set load_options too": (
                self.freeze_options and not self.load_options
            ),
            "f_indices is empty; name at least one element": not self.f_indices,
        }
        for problem in (text for text, found in problems.items() if found):
            raise ValueError(problem)


_ATARI = {
    "buffer_size": 4000,
    "term_dist": 0.04,
    "low_method": "dqn",
    "high_method": "dqn",
    "hidden": [32],
    "convolutions": [],
    "updates_per_step": 0.125,
    "high_updates_per_step": 0.0625,
    "pretrain_updates": 500,
    "f_steps": 500,
    "f_batch_size": 32,
    "eval_episodes": 1,
}
_MAZE = {
    "f_key": "achieved_goal",
    "f_func": "nn",
    "num_envs": 4,
    "option_min_steps": 10_000,
    "option_freq": 10_000,
    "updates_per_step": 0.25,
    "high_updates_per_step": 0.125,
    "batch_size": 64,
    "pretrain_updates": 5000,
    "eval_episodes": 20,
}

PRESETS = {
    "default": Preset(100_000, {}),
    "tfrl/FourRooms-v0": Preset(
        60_000,
        {
            "num_options": 5,
            "option_min_steps": 5000,
            "option_freq": 5000,
            "f_order": 7,
            "term_dist": 0.02,
            "option_gamma": 0.99,
            "order": 7,
            "eval_episodes": 1,  # neither the task nor the final policy is random
        },
    ),
    "tfrl/Pinball-v0": Preset(
        200_000,
        {
            "num_envs": 8,
            "rollout_steps": 4,
            "high_method": "dqn",
            "low_method": "dqn",
            "batch_size": 64,
            "updates_per_step": 0.125,
            "high_updates_per_step": 0.125,
            "term_dist": 0.3,
            "option_min_steps": 20_000,
            "option_freq": 20_000,
            "eval_episodes": 1,
        },
    ),
    "MountainCar-v0": Preset(
        80_000,
        {
            "batch_size": 1,
            "recent_steps": 16,
            "high_updates_per_step": 0.25,
            "option_learning_rate": 0.01,
            "pretrain_updates": 50_000,
        },
    ),
    "PointMaze_UMaze-v3": Preset(100_000, _MAZE),
    "ALE/MontezumaRevenge-v5": Preset(10_000, _ATARI | {"f_func": "nnc"}),
    "ALE/Freeway-v5": Preset(10_000, _ATARI | {"f_func": "agent"}),
    "ALE/MsPacman-v5": Preset(10_000, _ATARI | {"f_func": "agent", "f_color": [210, 164, 74]}),
    "original": Preset(
        100_000,
        {
            "rollout_steps": 10,
            "num_options": 5,
            "option_min_steps": 512,
            "option_freq": 256,
            "f_transitions": "option",
            "f_steps": 100,
            "f_batch_size": 32,
            "hidden": [400],
            "tau": 0.001,
            "option_gamma": 0.99,
            "ou_dt": 0.01,
            "learning_rate": 1e-3,
            "primitive_learning_rate": 1e-3,
            "option_learning_rate": 1e-3,
            "learning_rate_schedule": "constant",
            "normalize_rewards": False,
            "high_updates_per_step": 0.1,
        },
    ),
}

OPTIONS = Algorithm(
    "tfrl.agents.options.agent:Options",
    OptionsSettings,
    PRESETS,
    "tfrl/FourRooms-v0",
    report="tfrl.experiments.options_report:report",
)
