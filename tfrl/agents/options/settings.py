"""The options agent's settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from tfrl.agents.options import storage
from tfrl.config.defaults import Case, Unless
from tfrl.config.settings import (
    CONVOLUTIONS,
    GAMMAS,
    Activation,
    Convolutions,
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Schedule,
    Settings,
    StepCount,
)

_Order = Annotated[int, msgspec.Meta(ge=1, le=4095)]
_Rate = Annotated[float, msgspec.Meta(gt=0, le=1000)]
_Byte = Annotated[int, msgspec.Meta(ge=0, le=255)]
_Index = Annotated[int, msgspec.Meta(ge=0)]
_HIERARCHY = Case("with mode=hierarchy", lambda situation: situation.values["mode"] == "hierarchy")
_OF_THE_HIERARCHY = (
    *("high_method", "high_updates_per_step", "discovery", "f_transitions"),
    *("initiation", "term_dist", "init_dist", "bidirectional"),
)
_OF_THE_FLAT_MODE = ("option_chance", "mean_duration", "exploration_fraction")


class OptionsSettings(Settings, frozen=True, kw_only=True):
    ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *storage.ARCHITECTURE,
        *("mode", "num_options", "high_method", "normalize_rewards"),
    )

    OF_ONE_RUN = (*Settings.OF_ONE_RUN, "load_options", "freeze_options")
    SEARCH: ClassVar[Mapping[str, Any]] = {
        "term_dist": "0.02..0.3",
        "max_duration": [20, 50, 100],
        "option_gamma": [0.9, 0.99],
        "gamma": GAMMAS,
        "epsilon": "0.02..0.2",
    }

    mode: Literal["hierarchy", "flat"] = "flat"
    """With flat, options only explore, and the policy is the primitive slot alone. In the hierarchy, a high level
    learns when to use each option."""
    num_envs: Annotated[Count, Unless(_HIERARCHY, 1)] = 4
    rollout_steps: Annotated[Count, Unless(_HIERARCHY, 16)] = 8
    buffer_size: Annotated[Count, Unless(_HIERARCHY, 100_000)] = 300_000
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
    f_steps: Annotated[int, msgspec.Meta(ge=0, le=10**7), Unless(_HIERARCHY, 10_000)] = 2000
    """Gradient steps in fitting f."""
    f_batch_size: Annotated[Count, Unless(_HIERARCHY, 1024)] = 256
    """Transitions in each of them."""
    f_learning_rate: NonNegative = 1e-3
    """Adam's rate for them."""
    f_eta: NonNegative = 0.05
    """The weight of the constraint that keeps f from being constant."""

    num_options: Annotated[int, msgspec.Meta(ge=1, le=64), Unless(_HIERARCHY, 3)] = 5
    """Slots, counting the primitive one."""
    discovery: Literal["online", "offline"] = "online"
    """With offline, choices are uniform, and the task is not learned until every slot is full."""
    option_min_steps: Count = 2000
    """Environment steps before the first discovery."""
    option_freq: Annotated[Count, Unless(_HIERARCHY, 2000)] = 20_000
    """Environment steps between two discoveries. With mode=flat, each replaces every option that is not frozen."""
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

    option_chance: Fraction = 0.9
    """With mode=flat, the share of random choices that start an option."""
    mean_duration: Annotated[float, msgspec.Meta(ge=1, le=10**6)] = 10.0
    """With mode=flat, an option stops after each step with a chance of one in this many."""
    exploration_fraction: Fraction = 0.3
    """With mode=flat, the share of the run over which the chance of a random choice falls from 1 to epsilon."""
    exploration: Literal["epsilon", "ez"] = "epsilon"
    """ez repeats random actions, as in DQN. It is a rival to options, for mode=flat with num_options=1."""

    high_method: Literal["auto", "linear", "sarsa", "dqn", "rand"] = "auto"
    """How the high level learns to choose a slot. auto is linear up to 1,024 terms, and otherwise dqn."""
    low_method: Literal["auto", "linear", "tabular", "dqn", "ddpg", "rand"] = "auto"
    """How the slots learn to act. auto is ddpg for Box actions, tabular up to 10,000 states, and otherwise dqn with
    mode=flat, or else as for high_method."""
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
    n_step: Annotated[StepCount, Unless(_HIERARCHY, 1)] = 3
    """Rewards that the primitive slot sums before bootstrapping."""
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
    """The high level's rate; the flat learner's is the next one. Unless set, it is 0.001 for networks, 0.5 for tables,
    and scaled to the basis for linear controllers."""
    primitive_learning_rate: NonNegative | None = None
    """Likewise for the primitive slot."""
    option_learning_rate: NonNegative | None = None
    """Likewise for the options."""
    learning_rate_schedule: Schedule = "linear"
    """The three rates stay constant, or fall to zero over the run."""
    batch_size: Annotated[Count, Unless(_HIERARCHY, 32)] = 128
    """Transitions in each update."""
    recent_steps: Count | None = None
    """Learn the task from only this many of the newest steps."""
    updates_per_step: Annotated[_Rate, Unless(_HIERARCHY, 1.0)] = 0.25
    """Updates of the primitive slot and of the options for each environment step."""
    option_updates_per_step: Annotated[_Rate | None, Unless(_HIERARCHY, None)] = 1 / 32
    """Those of the options. null makes them the same."""
    high_updates_per_step: _Rate = 0.5
    """Likewise for the high level."""
    pretrain_updates: Annotated[int, msgspec.Meta(ge=0, le=10**7), Unless(_HIERARCHY, 10_000)] = 1000
    """Updates of a new option on past steps. A table is solved by value iteration instead."""

    @property
    def is_flat(self) -> bool:
        return self.mode == "flat"

    @property
    def unused(self) -> Mapping[str, str]:
        if not self.is_flat:
            return dict.fromkeys(_OF_THE_FLAT_MODE, "It is for mode=flat: set that too, or leave it out.")
        return dict.fromkeys(_OF_THE_HIERARCHY, "It is for the hierarchy: set mode=hierarchy too, or leave it out.") | {
            "learning_rate": "It is the high level's rate: set primitive_learning_rate, or mode=hierarchy too."
        }

    @property
    def functions_per_discovery(self) -> int:
        """The flat mode fills all its slots at once, with two options for each function."""
        return max(self.num_options // 2, 1) if self.is_flat else 1

    @property
    def random_level(self) -> str | None:
        """The setting that leaves a part of the final policy to chance."""
        levels = ("low_method",) if self.is_flat else ("low_method", "high_method")
        return next((level for level in levels if getattr(self, level) == "rand"), None)

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(name := asked.get("load_options"), str):
            return dict(asked)
        saved = storage.read(Path(name))
        return saved.settings | {"num_options": 1 + saved.count, **asked, "load_options": str(Path(name).resolve())}

    def warning_for(self, steps: int) -> str | None:
        if self.random_level:
            return "a rand controller only explores. Evaluation gives it its first choice, and it cannot be exported."
        if self.num_options > 1 and not self.load_options and steps < self.option_min_steps:
            return f"the run ends before its option_min_steps of {self.option_min_steps:,}, so it discovers nothing."
        return None

    def __post_init__(self) -> None:
        problems = {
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
            "exploration=ez takes the place of options; set mode=flat and num_options=1": (
                self.exploration == "ez" and not (self.is_flat and self.num_options == 1)
            ),
            "discovery=offline is the hierarchy's; leave it out, or set mode=hierarchy": (
                self.is_flat and self.discovery == "offline"
            ),
            "f_indices is empty; name at least one element": not self.f_indices,
        }
        for problem, is_found in problems.items():
            if is_found:
                raise ValueError(problem)
