"""The settings of DQN, DDPG and SAC that `OffPolicyAgent` reads."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from tfrl.config.defaults import Case, Situation, Unless
from tfrl.config.settings import (
    GAMMAS,
    Activation,
    Count,
    CountOrZero,
    Fraction,
    NonNegative,
    Schedule,
    Settings,
    StepCount,
    UpdateRatio,
)


def _quarter_of_the_run(situation: Situation) -> int:
    """a quarter of the run"""
    return situation.steps // 4


def _is_short(situation: Situation) -> bool:
    return 0 < situation.steps < 2 * situation.values["warmup_steps"]


SHORT_WARMUP = Unless(Case("where that is over half of the run", _is_short, outranks_presets=True), _quarter_of_the_run)


class OffPolicySettings(Settings, frozen=True, kw_only=True):
    ARCHITECTURE: ClassVar[tuple[str, ...]] = ("hidden", "activation", "normalize_rewards", "share_weights")
    SEARCH: ClassVar[Mapping[str, Any]] = {
        "learning_rate": "1e-4..1e-2",
        "gamma": GAMMAS,
        "n_step": [1, 3, 5],
        "batch_size": [64, 128, 256],
    }

    num_envs: Count = 4
    rollout_steps: Count = 8
    hidden: tuple[Count, ...] = (64, 64)
    """The width of each hidden layer."""
    activation: Activation = "relu"
    """Of the hidden layers."""
    share_weights: bool = False
    """A team's members all train and use the same networks, which are not told whom they act for."""

    buffer_size: Count = 100_000
    """Steps that replay holds."""
    warmup_steps: Annotated[CountOrZero, SHORT_WARMUP] = 1000
    """Steps of uniformly random actions before the first update. The logged losses are 0 until then."""
    batch_size: Count = 128
    """Transitions in each update."""
    updates_per_step: UpdateRatio = 0.5
    """Gradient steps for each environment step."""
    gamma: Fraction = 0.99
    """The discount: what a reward is worth if it comes one step later."""
    n_step: StepCount = 1
    """Rewards that are summed before bootstrapping. They are not corrected for exploration, so keep this small."""
    learning_rate: NonNegative = 1e-3
    """Adam's rate."""
    learning_rate_schedule: Schedule = "linear"
    """The rate stays constant, or falls to zero over the run."""

    normalize_rewards: bool = True
    """Divide rewards by their running root mean square. Q-values are then in those units."""
    center_rewards: bool = False
    """Subtract the running mean reward first. Only for episodes of fixed length: otherwise it changes the best
    policy."""

    @property
    def has_one_policy_for_all(self) -> bool:
        return self.share_weights

    @property
    def updates_per_iteration(self) -> int:
        return round(self.updates_per_step * self.iteration_steps)

    def __post_init__(self) -> None:
        if not self.updates_per_iteration:
            raise ValueError("updates_per_step * num_envs * rollout_steps rounds to no update at all; raise one")
        if self.buffer_size < self.batch_size:
            raise ValueError("buffer_size is smaller than batch_size; raise it")
