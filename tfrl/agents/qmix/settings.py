"""The settings and presets of QMIX and VDN."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec

from tfrl.config.groups import Controls, Networks
from tfrl.config.registry import Algorithm
from tfrl.config.settings import (
    GAMMAS,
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
    GROUPS = (Networks, Controls)
    ARCHITECTURE = (
        *("width", "recurrent", "previous_action", "mixer", "mixer_width", "generator_hidden"),
        *("normalize_rewards", "center_rewards", "team_reward"),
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
    """Of the agents' dense layer and GRU."""
    recurrent: bool = True
    """Give the agents a GRU. Without it, a second dense layer takes its place."""
    previous_action: bool = True
    """Each agent also sees its own previous action."""
    mixer: Literal["monotonic", "sum"] = "monotonic"
    """How the agents' values become the team's: QMIX's monotonic network, or VDN's sum."""
    mixer_width: Count = 32
    """Of the monotonic mixer's hidden layer."""
    generator_hidden: tuple[Count, ...] = (64,)
    """The hidden layers of the networks that make the mixer's weights from the global state."""

    buffer_episodes: Count = 2000
    """Episodes that replay holds."""
    episode_steps: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50
    """Episodes are padded to this many steps, and an update's cost grows with it. Longer ones are kept in pieces, each
    starting from the state that the agents then had, so memory is learned only within a piece."""
    batch_size: Count = 32
    """Episodes in each update. Updates begin once replay holds this many."""
    updates_per_episode: Annotated[float, msgspec.Meta(gt=0, le=1000)] = 0.25
    """Gradient steps for each episode, or piece of one."""
    gamma: Fraction = 0.99
    """The discount: what a reward is worth if it comes one step later."""
    td_lambda: Fraction = 0.6
    """The lambda of the TD(lambda) target. 0 bootstraps after one step."""
    double_q: bool = True
    """The online network chooses the next actions, and the target network values them."""
    target_period: Count = 50
    """Updates between hard copies to the target networks."""

    optimizer: Literal["adam", "rmsprop"] = "adam"
    """rmsprop has a decay of 0.99."""
    rmsprop_epsilon: Positive = 1e-10
    """Added under the square root in RMSprop's step. This is the square of the 1e-5 that PyMARL adds outside it."""
    learning_rate: NonNegative = 1e-3
    """The optimiser's rate."""
    learning_rate_schedule: Schedule = "linear"
    """The rate stays constant, or falls to zero over the run."""
    max_grad_norm: Positive | None = 10.0
    """The gradient's norm is clipped to this."""
    freeze_agent: bool = False
    """Train only the mixer. This is an ablation."""
    epsilon: Fraction = 1.0
    """The starting chance of a random legal action. Each agent tosses its own coin."""
    final_epsilon: Fraction = 0.05
    """That chance after epsilon_steps."""
    epsilon_steps: CountOrZero = 50_000
    """Environment steps over which epsilon falls."""

    team_reward: Literal["sum", "mean"] = "sum"
    """The team's reward is the sum of the agents', or their mean over the agents present."""
    normalize_rewards: bool = True
    """Divide rewards by their running scale. Logged values are then in those units."""
    center_rewards: bool = True
    """Subtract the running mean reward. This stops for good once an episode terminates, since it could then change the
    best policy."""

    @property
    def sums_rewards(self) -> bool:
        return True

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
    "tfrl/SMAX-v0": Preset(
        2_000_000,
        {
            "num_envs": 32,
            "episode_steps": 20,
            "buffer_episodes": 4000,
            "updates_per_episode": 0.1,  # battles cost less than updates, so each is replayed only three times
            "epsilon_steps": 100_000,
            "final_epsilon": 0.02,
            "eval_episodes": 200,
        },
    ),
    "original": Preset(
        1_000_000,
        _RAW_RMSPROP
        | {
            "num_envs": 1,
            "rmsprop_epsilon": 1e-5,  # Paddle adds it under the root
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

QMIX = Algorithm("tfrl.agents.qmix.agent:QMIX", QMIXSettings, PRESETS, "tfrl/Spread-v0", uses_global_state=True)
VDN = QMIX._replace(settings=VDNSettings)
