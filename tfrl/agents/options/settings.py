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
    """Steps that replay holds, and as many runs of options."""
    warmup_steps: CountOrZero = 256
    """Random steps before the first update. The range of unbounded observations is measured in them, and then fixed."""
    observation_low: tuple[float, ...] | None = None
    """The lowest value of each element of the observation, in place of the space's bound."""
    observation_high: tuple[float, ...] | None = None
    """Likewise the highest."""
    frame_stride: Count = 4
    """Controllers read every nth pixel of a frame."""
    pictures: bool = True
    """Draw options.png and coverage.png at the end of the run."""

    f_func: Literal["auto", "fourier", "nn", "nns", "nnf", "nnc", "agent", "rand"] = "auto"
    """The form of the spectral function f. fourier is linear in a Fourier basis. nn is a ReLU network, and nns one that
    reads only f_indices. nnf is that network on the player's place in Montezuma's Revenge, and needs --env-arg
    obs_type=ram. nnc is two convolutions on an Atari frame. agent is linear in the place of the first sprite of
    f_color. rand has no f: options learn the task's reward and run to max_duration. auto is fourier up to 1,024 terms,
    and otherwise nn."""
    f_key: str | None = None
    """f reads only this entry of a Dict observation."""
    f_order: _Order = 4
    """Of f's Fourier basis."""
    f_hidden: tuple[Count, ...] = (16, 16, 16)
    """The hidden layers of f's network."""
    f_indices: tuple[_Index, ...] = (0, 1)
    """The elements of the observation that nns reads."""
    f_color: tuple[_Byte, _Byte, _Byte] = (252, 252, 84)
    """The colour of the sprite that f_func=agent follows. The default is Freeway's chicken."""
    f_solver: Literal["direct", "gradient"] = "direct"
    """A linear f is solved as an eigenproblem, or fitted by gradient steps as a network is."""
    f_transitions: Literal["primitive", "option"] = "primitive"
    """f is fitted to single steps, or to the jumps from where each option began to where it ended."""
    f_steps: Annotated[int, msgspec.Meta(ge=0, le=10**7)] = 10_000
    """Gradient steps in fitting f."""
    f_batch_size: Count = 1024
    """Transitions in each of them."""
    f_learning_rate: NonNegative = 1e-3
    """Adam's rate for them."""
    f_eta: NonNegative = 0.05
    """The weight of the constraint that keeps f from being constant."""

    num_options: Annotated[int, msgspec.Meta(ge=1, le=64)] = 3
    """Slots, counting the primitive one."""
    discovery: Literal["online", "offline"] = "online"
    """With offline, choices are uniform, and the task is not learned until every slot is full."""
    option_min_steps: Count = 2000
    """Environment steps before the first discovery."""
    option_freq: Count = 2000
    """Environment steps between two discoveries."""
    initiation: Literal["all", "around_goal", "far"] = "all"
    """An option may start wherever it does not end; or around_goal, between the two quantiles; or far, above the high
    one."""
    term_dist: Fraction = 0.1
    """The low quantile of f, below which an option ends."""
    init_dist: Fraction = 0.9
    """The high quantile of f. If the two tie, a discovery is skipped with a warning."""
    max_duration: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 50
    """Steps after which an option ends in any case."""
    bidirectional: bool = False
    """Each discovery also adds the option that climbs the same f."""
    load_options: str | None = None
    """Start with the options of this run or options.npz. Raise num_options to discover more beside them."""
    freeze_options: bool = False
    """The loaded options get no further training."""

    high_method: Literal["auto", "linear", "sarsa", "dqn", "rand"] = "auto"
    """How the high level learns to choose a slot. auto is linear up to 1,024 terms, and otherwise dqn."""
    low_method: Literal["auto", "linear", "tabular", "dqn", "ddpg", "rand"] = "auto"
    """How the slots learn to act. auto is ddpg for Box actions, tabular up to 10,000 states, and otherwise as for
    high_method."""
    order: _Order = 3
    """Of the linear controllers' Fourier basis."""
    hidden: tuple[Count, ...] = (64, 64)
    """The hidden layers of the dqn and ddpg controllers."""
    convolutions: Convolutions = CONVOLUTIONS
    """The channels of each convolution with which they read an image. [] flattens images."""
    activation: Activation = "relu"
    """Of their hidden layers."""
    tau: Fraction = 0.01
    """How far their targets move at each update."""
    gamma: Fraction = 0.99
    """The discount for the task."""
    option_gamma: Fraction = 0.9
    """The discount within an option."""
    env_reward_weight: NonNegative = 0.0
    """The share of the task's reward that options get too."""
    normalize_rewards: bool = True
    """Divide the task's rewards by their running root mean square, for the dqn and ddpg controllers."""
    epsilon: Fraction = 0.05
    """The chance of a random choice, at both levels. Ties also fall at random."""
    noise_scale: NonNegative = 0.3
    """The size of the Ornstein-Uhlenbeck noise on Box actions, where -1 to 1 spans the bounds."""
    ou_theta: Fraction = 0.15
    """How fast that noise returns to zero."""
    ou_dt: Fraction = 1.0
    """That noise's time step."""

    learning_rate: NonNegative | None = None
    """The high level's rate. Unless set, it is 0.001 for networks, 0.5 for tables, and scaled to the basis for linear
    controllers."""
    primitive_learning_rate: NonNegative | None = None
    """Likewise for the primitive slot."""
    option_learning_rate: NonNegative | None = None
    """Likewise for the options."""
    learning_rate_schedule: Schedule = "linear"
    """The three rates stay constant, or fall to zero over the run."""
    batch_size: Count = 32
    """Transitions in each update."""
    recent_steps: Count | None = None
    """Learn the task from only this many of the newest steps."""
    updates_per_step: _Rate = 1.0
    """Updates of the primitive slot and of the options for each environment step."""
    high_updates_per_step: _Rate = 0.5
    """Likewise for the high level."""
    pretrain_updates: Annotated[int, msgspec.Meta(ge=0, le=10**7)] = 10_000
    """Updates of a new option on past steps. A table is solved by value iteration instead."""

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
