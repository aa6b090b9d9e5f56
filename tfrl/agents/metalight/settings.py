"""The settings and presets of FRAP++ and MetaLight."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from tfrl.agents.metalight.observations import is_by_movement
from tfrl.config.defaults import Task
from tfrl.config.registry import Algorithm
from tfrl.config.settings import (
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Positive,
    Preset,
    Schedule,
    Settings,
    StepCount,
)

_HOUR = 360  # decisions


class FrapSettings(Settings, frozen=True, kw_only=True):
    ARCHITECTURE = ("value_term",)
    SEARCH: ClassVar[Mapping[str, Any]] = {
        "learning_rate": "2e-4..5e-3",
        "gamma": [0.7, 0.8, 0.9],
        "batch_size": [30, 60],
        "target_period": [5, 20],
        "final_epsilon": "0.02..0.3",
    }

    num_envs: Count = 1
    rollout_steps: Count = 1
    """Must stay 1, since this agent learns after every decision."""
    eval_episodes: Count = 10
    value_term: bool = False
    """For junctions that are observed by lane: a phase's Q-value is its own value and the mean of its contests, in
    place of the paper's sum of those, and errors are scaled by the traffic. By movement, that always holds."""
    buffer_size: Count = 2000
    """Decisions of each environment that replay holds."""
    warmup_steps: CountOrZero = 100
    """Decisions of each environment before the first update."""
    batch_size: Count = 30
    """Decisions in each update."""
    gamma: Fraction = 0.8
    """The discount: what a reward is worth if it comes one step later."""
    target_period: Count = 5
    """Updates between hard copies to the target network."""
    n_step: StepCount = 1
    """Rewards that are summed before the target network's value takes over."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """For the step after each decision."""
    learning_rate: NonNegative = 1e-3
    """That step's rate."""
    learning_rate_schedule: Schedule = "constant"
    """The rate stays constant, or falls to zero over the run."""
    gradient_clip: Positive = 1.0
    """Each element of the gradient is clipped to this."""
    epsilon: Fraction = 0.8
    """The starting chance of a random legal phase."""
    final_epsilon: Fraction = 0.2
    """The least that this chance falls to."""
    epsilon_decay: Fraction = 0.8
    """The factor by which it falls with each episode."""

    @property
    def learners(self) -> int:
        return 1

    @property
    def has_one_policy_for_all(self) -> bool:
        return True

    def __post_init__(self) -> None:
        if self.rollout_steps != 1:
            raise ValueError("this agent learns after every decision, so rollout_steps must be 1")


class MetaLightSettings(FrapSettings, frozen=True, kw_only=True):
    SEARCH: ClassVar[Mapping[str, Any]] = {
        **FrapSettings.SEARCH,
        "global_learning_rate": "5e-4..1e-2",
        "global_period": [5, 10, 20],
    }

    num_envs: Count = 2
    value_term: bool = True
    envs_per_task: Count = 1
    """Environments that share a task and its weights."""
    round_steps: Count = _HOUR
    """Decisions in a round, after which new tasks are drawn. An episode that is still going is cut off."""
    adaptation: Literal["decision", "episode"] = "decision"
    """decision takes a step after each decision. episode is MAML: an episode, one step, and another episode of the same
    task."""
    global_period: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 10
    """Steps of each task's weights between two updates of the shared start."""
    second_order: bool = False
    """Differentiate through all of those steps."""
    global_optimizer: Literal["adam", "sgd"] = "adam"
    """For the shared start."""
    global_learning_rate: NonNegative = 3e-3
    """Its rate."""
    global_schedule: Schedule = "linear"
    """That rate stays constant, or falls to zero over the run."""

    @property
    def learners(self) -> int:
        return self.num_envs // self.envs_per_task

    @property
    def task_sharing(self) -> tuple[int, int]:
        return self.envs_per_task, self.round_steps * (2 if self.adaptation == "episode" else 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.second_order and self.optimizer != "sgd":
            raise ValueError("second_order differentiates plain gradient steps, so optimizer must be sgd")
        if self.num_envs % self.envs_per_task:
            raise ValueError("num_envs must be a multiple of envs_per_task")
        if self.adaptation == "decision" and self.warmup_steps >= self.round_steps:
            raise ValueError("every round begins with warmup_steps, so round_steps must be larger")


def choose_frap_preset(env: str, env_args: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """A Q-value sums over the rival phases, so FRAP++ learns poorly if their number changes between episodes."""
    if env != "tfrl/Traffic-v0" or env_args.keys() & {"flow", "tasks"}:
        return env, env_args
    return "varied", {"vary_phases": False, **env_args}


_WITH_ADAM = {"batch_size": 60, "optimizer": "adam", "learning_rate": 3e-3, "learning_rate_schedule": "linear"}
FRAP_PRESETS = {
    "varied": Preset(120 * _HOUR, {**_WITH_ADAM, "num_envs": 4}),
    "default": Preset(25 * _HOUR, {}),
    # The meta-trained model was not trained on shared lanes or on turns that give way, and plain gradient steps
    # often leave them jammed.
    "tfrl/Sumo-v0": Preset(30 * _HOUR, {**_WITH_ADAM, "buffer_size": 30 * _HOUR}),
    "original": Preset(25 * _HOUR, {"epsilon_decay": 0.95}),
}
PRESETS = {
    "default": Preset(300 * 2 * _HOUR, {}),
    "maml": Preset(300 * 2 * _HOUR, {"adaptation": "episode", "second_order": True}),
    "original": Preset(
        100 * 2 * _HOUR,
        {
            "value_term": False,
            "second_order": True,
            "global_optimizer": "sgd",
            "global_learning_rate": 1e-3,
            "global_schedule": "constant",
            "epsilon_decay": 0.95,
        },
    ),
}

_BY_MOVEMENT = {
    "num_envs": 4,
    "gamma": 0.88,
    "n_step": 3,
    "batch_size": 256,
    "target_period": 50,
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "learning_rate_schedule": "linear",
    "epsilon": 0.5,
    "final_epsilon": 0.05,
}
_STEPS_BY_MOVEMENT = 48_000
_HELD_DECISIONS = 60_000  # of all lights together


def frap_defaults(task: Task, steps: int | None, given: Mapping[str, Any]) -> Preset:
    """Lights that are observed by movement decide twice as often, and so look more decisions ahead."""
    if not is_by_movement(task.spec):
        return FRAP_PRESETS["default"]
    streams = given.get("num_envs", _BY_MOVEMENT["num_envs"]) * math.prod(task.spec.team_shape)
    return Preset(_STEPS_BY_MOVEMENT, {**_BY_MOVEMENT, "buffer_size": math.ceil(_HELD_DECISIONS / streams)})


def metalight_defaults(task: Task, steps: int | None, given: Mapping[str, Any]) -> Preset:
    if not is_by_movement(task.spec):
        return PRESETS["default"]
    episode = task.step_limit or _HOUR
    rounds = {"round_steps": episode, "buffer_size": episode, "warmup_steps": min(10, episode - 1), "global_period": 2}
    steps_of_tasks = {"optimizer": "sgd", "learning_rate": 1e-3, "learning_rate_schedule": "constant", "batch_size": 48}
    return Preset(_STEPS_BY_MOVEMENT, {**_BY_MOVEMENT, **rounds, **steps_of_tasks, "global_learning_rate": 2e-3})


FRAP = Algorithm(
    "tfrl.agents.metalight.agent:Frap",
    FrapSettings,
    FRAP_PRESETS,
    "tfrl/Traffic-v0",
    family="junction",
    choose_preset=choose_frap_preset,
    defaults_for=frap_defaults,
)
METALIGHT = Algorithm(
    "tfrl.agents.metalight.agent:MetaLight",
    MetaLightSettings,
    PRESETS,
    "tfrl/Traffic-v0",
    family="junction",
    defaults_for=metalight_defaults,
)
