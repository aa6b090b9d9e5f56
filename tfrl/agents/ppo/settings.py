"""PPO's settings and presets."""

import itertools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from tfrl.config.registry import Algorithm, Task
from tfrl.config.settings import (
    GAMMAS,
    Activation,
    Count,
    Finite,
    Fraction,
    NonNegative,
    PerRowSettings,
    Positive,
    Preset,
    Schedule,
)


class PPOSettings(PerRowSettings, frozen=True, kw_only=True):
    ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *PerRowSettings.ARCHITECTURE,
        *("critic_network", "hidden", "activation", "normalize_rewards", "center_values", "adaptive_spread"),
        *("recurrent", "memory_size", "central_critic", "team_reward", "agent_identity"),
    )
    SEARCH: ClassVar[Mapping[str, Any]] = {
        "learning_rate": "1e-4..1e-2",
        "gamma": GAMMAS,
        "gae_lambda": [0.8, 0.9, 0.95, 0.98],
        "epochs": [4, 10],
        "clip": [0.1, 0.2, 0.3],
        "entropy_weight": [0, 0.001, 0.01],
    }
    WHEN_IMITATING: ClassVar[Mapping[str, Any]] = {**PerRowSettings.WHEN_IMITATING, "initial_log_std": -2.0}

    critic_network: str | None = None
    """The critic's own layers, given as network is. Unless set, the critic has a separate copy of network."""
    hidden: tuple[Count, ...] = (64, 64)
    """The width of each hidden layer, in the actor and in the critic."""
    activation: Activation = "tanh"
    """Of the hidden layers."""
    initial_log_std: Finite = 0.0
    """The log of the Gaussian's starting spread, on the scale where -1 to 1 spans the bounds."""
    adaptive_spread: bool = False
    """A small network sets that spread for each observation, so that a controller can explore boldly far from its set
    point and gently near it. Use it with an entropy_weight."""
    recurrent: bool = False
    """Give the actor and the critic a GRU each, for tasks in which one observation does not tell enough."""
    memory_size: Count = 64
    """The width of those GRUs."""
    sequence_steps: Count = 32
    """Gradients flow back through this many steps of memory, or as many more as it takes to divide rollout_steps."""
    central_critic: bool = True
    """In a team, the critic reads the environment's state(), if it has one."""
    team_reward: Literal["sum", "own"] = "sum"
    """In a team, each agent learns from the sum of all agents' rewards, or from its own."""
    agent_identity: bool = True
    """In a team, the networks are told which agent they act for, so that agents can take different roles."""

    epochs: Count = 10
    """Passes over each rollout."""
    minibatches: Count = 8
    """Updates in each pass."""
    batch_size: Count | None = None
    """Steps in a minibatch. Where set, it replaces minibatches."""
    gamma: Fraction = 0.99
    """The discount: what a reward is worth if it comes one step later."""
    gae: bool = True
    """Use generalised advantage estimation. If false, the advantage is the bootstrapped return less the value."""
    gae_lambda: Fraction = 0.95
    """How slowly that estimate's trace decays. Higher means less bias and more variance."""
    critic_target: Literal["advantage", "return"] = "advantage"
    """The critic learns the advantage plus its old value, or the bootstrapped return."""
    recompute_advantages: bool = False
    """Estimate the advantages and the critic's targets afresh before each epoch."""

    clip: Positive = 0.2
    """How far an update gains from moving the probability ratio away from 1."""
    clip_schedule: Schedule = "constant"
    """clip stays constant, or falls to zero over the run."""
    value_clip: Positive | None = 0.2
    """How far an update gains from moving a value. null turns value clipping off."""
    entropy_weight: NonNegative = 0.0
    """The weight of a bonus for the policy's entropy."""

    learning_rate: NonNegative = 3e-4
    """Adam's rate."""
    critic_learning_rate: NonNegative | None = None
    """The critic's rate, if it differs."""
    learning_rate_schedule: Schedule = "linear"
    """The rate stays constant, or falls to zero over the run."""
    adam_epsilon: Positive = 1e-5
    """Added to the denominator of Adam's step, as in its paper."""
    adam_epsilon_schedule: Schedule = "constant"
    """adam_epsilon stays constant, or falls to zero over the run."""
    max_grad_norm: Positive | None = 0.5
    """The gradient's norm is clipped to this, for each network on its own."""

    normalize_rewards: bool = True
    """Divide rewards by the running spread of the discounted return."""
    center_values: bool = False
    """With normalize_rewards, the critic learns only how far a value is from the running mean of that return."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.per_row and self.recurrent:
            raise ValueError("per_row networks have no memory; set either per_row or recurrent")
        samples = self.iteration_steps
        if not 2 <= self.minibatch_size <= samples:
            raise ValueError(
                f"a minibatch must hold from 2 to num_envs * rollout_steps = {samples} samples, "
                f"not {self.minibatch_size}; change {'batch_size' if self.batch_size else 'minibatches'}, or raise "
                "rollout_steps"
            )

    @property
    def has_one_policy_for_all(self) -> bool:
        return not self.agent_identity

    @property
    def minibatch_size(self) -> int:
        return self.batch_size or self.iteration_steps // self.minibatches

    @property
    def sequence_length(self) -> int:
        least = min(self.sequence_steps, self.rollout_steps) if self.recurrent else 1
        return next(length for length in itertools.count(least) if self.rollout_steps % length == 0)


PRESETS = {
    "default": Preset(1_000_000, {"value_clip": None, "recompute_advantages": True, "center_values": True}),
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
    "control": Preset(
        2_000_000,
        {
            "num_envs": 32,
            "rollout_steps": 64,
            "value_clip": None,
            "center_values": True,
            "gamma": 0.96,
            "gae_lambda": 0.75,
            "recompute_advantages": True,
            "learning_rate": 1e-3,
            "epochs": 6,
            "initial_log_std": -1.5,
            "adaptive_spread": True,
            "entropy_weight": 0.015,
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

_CONTINUOUS = {"initial_log_std": -1.0}
_DISCRETE = {"learning_rate": 1e-3, "epochs": 4, "entropy_weight": 0.01}
_MEMORY = {"learning_rate": 1e-3, "epochs": 4}
# Teammates' exploration is noise in an agent's return, so its advantages lean more on the critic.
_TEAM = {"activation": "relu", "learning_rate": 3e-3, "epochs": 4, "minibatches": 4, "gae_lambda": 0.6}
_TEAM |= {"recompute_advantages": False}
_TEAM_STEPS = 3_000_000
_SHORTEST_HORIZON, _LONGEST_HORIZON = 20, 100
_MINIBATCH_SIZE, _FEWEST_SEQUENCES = 128, 4  # advantages are standardised within a minibatch, so it must be varied


def defaults_for(task: Task, steps: int | None, given: Mapping[str, Any]) -> Preset:
    """Further defaults follow the actions, recurrent, a team, and its time limit. docs/ppo.md lists them."""
    default, asked = PRESETS["default"], PPOSettings(**given)
    size = max(_MINIBATCH_SIZE, _FEWEST_SEQUENCES * asked.sequence_length)
    chosen = {**default.settings, "minibatches": max(1, asked.iteration_steps // size)}
    chosen |= _DISCRETE if all(leaf.discrete for leaf in task.spec.action_leaves.values()) else _CONTINUOUS
    chosen |= _MEMORY if asked.recurrent else {}
    if not task.spec.members:
        return Preset(default.steps, chosen)
    # Values that look far beyond a short episode's end rest on bootstrapping alone, and are slow to learn.
    horizon = min(max(task.step_limit or _LONGEST_HORIZON, _SHORTEST_HORIZON), _LONGEST_HORIZON)
    return Preset(_TEAM_STEPS, chosen | _TEAM | {"gamma": round(1 - 1 / horizon, 3)})


PPO = Algorithm(
    "tfrl.agents.ppo.agent:PPO",
    PPOSettings,
    PRESETS,
    "CartPole-v1",
    uses_global_state=True,
    replicable=True,
    defaults_for=defaults_for,
)
