"""PPO's settings and presets."""

import itertools
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from tfrl.config.defaults import ALWAYS, DISCRETE, IMITATING, TEAM, Case, Situation, Task, Unless
from tfrl.config.groups import Controls, Critic, Imitation, Logs, Networks, Rows
from tfrl.config.registry import Algorithm
from tfrl.config.settings import (
    GAMMAS,
    MISMATCH,
    Activation,
    Count,
    Finite,
    Fraction,
    NonNegative,
    Positive,
    Preset,
    Schedule,
    Settings,
)
from tfrl.specs.env import byte_size

_RECURRENT = Case("with recurrent", lambda situation: situation.values["recurrent"])
_MOST_COMPARED = 4096  # bytes of an observation, beyond which distances say little and cost much
_SILENT = Case(
    "where random actions find no reward but their own cost",
    lambda run: (
        run.task is not None
        and byte_size(run.task.spec.policy_inputs) <= _MOST_COMPARED
        and not (run.values["imitate"] or run.values["limits"])
        and run.task.has_silent_reward
    ),
)
_SHORTEST_HORIZON, _LONGEST_HORIZON = 20, 100
_MINIBATCH_SIZE, _FEWEST_SEQUENCES = 128, 4  # advantages are standardised within a minibatch, so it must be varied


def _sequence_length(recurrent: bool, sequence_steps: int, rollout_steps: int) -> int:
    least = min(sequence_steps, rollout_steps) if recurrent else 1
    return next(length for length in itertools.count(least) if rollout_steps % length == 0)


def _enough_minibatches(situation: Situation) -> int:
    """as many as hold 128 steps, and 4 sequences, each"""
    values = situation.values
    length = _sequence_length(values["recurrent"], values["sequence_steps"], values["rollout_steps"])
    return max(1, values["num_envs"] * values["rollout_steps"] // max(_MINIBATCH_SIZE, _FEWEST_SEQUENCES * length))


def _gamma_of_time_limit(situation: Situation) -> float:
    """1 - 1 / the time limit, from 0.95 to 0.99"""
    # Values that look far beyond a short episode's end rest on bootstrapping alone, and are slow to learn.
    limit = situation.task and situation.task.step_limit
    return round(1 - 1 / min(max(limit or _LONGEST_HORIZON, _SHORTEST_HORIZON), _LONGEST_HORIZON), 3)


class PPOSettings(Settings, frozen=True, kw_only=True):
    GROUPS = (Networks, Critic, Controls, Imitation, Logs, Rows)
    ARCHITECTURE = (
        *("hidden", "activation", "normalize_rewards", "center_values", "adaptive_spread"),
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

    hidden: tuple[Count, ...] = (64, 64)
    """The width of each hidden layer, in the actor and in the critic."""
    activation: Annotated[Activation, Unless(TEAM, "relu")] = "tanh"
    """Of the hidden layers."""
    initial_log_std: Annotated[Finite, Unless(IMITATING, -2.0)] = -1.0
    """The log of the Gaussian's starting standard deviation, on the scale where -1 to 1 spans the bounds."""
    adaptive_spread: bool = False
    """A small network sets it for each observation, so that a controller can explore boldly far from its set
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

    epochs: Annotated[Count, Unless(DISCRETE, 4), Unless(_RECURRENT, 4), Unless(TEAM, 4)] = 10
    """Passes over each rollout."""
    minibatches: Annotated[Count, Unless(ALWAYS, _enough_minibatches), Unless(TEAM, 4)] = 16
    """Updates in each pass."""
    batch_size: Count | None = None
    """Steps in a minibatch. Where set, it replaces minibatches."""
    gamma: Annotated[Fraction, Unless(TEAM, _gamma_of_time_limit)] = 0.99
    """The discount: what a reward is worth if it comes one step later."""
    gae: bool = True
    """Use generalised advantage estimation. If false, the advantage is the bootstrapped return less the value."""
    # Teammates' exploration is noise in an agent's return, so its advantages lean more on the critic.
    gae_lambda: Annotated[Fraction, Unless(TEAM, 0.6)] = 0.95
    """How slowly that estimate's trace decays. Higher means less bias and more variance."""
    critic_target: Literal["advantage", "return"] = "advantage"
    """The critic learns the advantage plus its old value, or the bootstrapped return."""
    recompute_advantages: Annotated[bool, Unless(TEAM, False)] = True
    """Estimate the advantages and the critic's targets afresh before each epoch."""

    clip: Positive = 0.2
    """How far an update gains from moving the probability ratio away from 1."""
    clip_schedule: Schedule = "constant"
    """clip stays constant, or falls to zero over the run."""
    value_clip: Positive | None = None
    """How far an update gains from moving a value. null turns value clipping off."""
    entropy_weight: Annotated[NonNegative, Unless(DISCRETE, 0.01)] = 0.0
    """The weight of a bonus for the policy's entropy."""
    novelty_weight: Annotated[NonNegative, Unless(_SILENT, 0.2)] = 0.0
    """The standard deviation of a bonus for reaching unfamiliar observations, beside the scaled reward. It falls to
    zero over the first half of the run."""

    learning_rate: Annotated[NonNegative, Unless(DISCRETE, 1e-3), Unless(_RECURRENT, 1e-3), Unless(TEAM, 3e-3)] = 3e-4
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
    """Divide rewards by the running standard deviation of the discounted return."""
    center_values: bool = True
    """With normalize_rewards, the critic learns only how far a value is from the running mean of that return."""

    def __post_init__(self) -> None:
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
    def sums_rewards(self) -> bool:
        return self.team_reward == "sum"

    @property
    def minibatch_size(self) -> int:
        return self.batch_size or self.iteration_steps // self.minibatches

    @property
    def sequence_length(self) -> int:
        return _sequence_length(self.recurrent, self.sequence_steps, self.rollout_steps)


# The usual settings in the literature, from which every named preset was tuned, whatever the task.
_TEXTBOOK = {
    "activation": "tanh",
    "initial_log_std": 0.0,
    "epochs": 10,
    "minibatches": 8,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "learning_rate": 3e-4,
    "entropy_weight": 0.0,
    "novelty_weight": 0.0,
    "value_clip": 0.2,
    "recompute_advantages": False,
    "center_values": False,
}
PRESETS = {
    "default": Preset(1_000_000, {}),
    "CartPole-v1": Preset(200_000, _TEXTBOOK | {"learning_rate": 1e-3, "epochs": 4, "minibatches": 4}),
    "Pendulum-v1": Preset(400_000, _TEXTBOOK | {"learning_rate": 1e-3, "gamma": 0.95}),
    "Acrobot-v1": Preset(1_000_000, _TEXTBOOK | {"learning_rate": 1e-3, "epochs": 4}),
    "MountainCar-v0": Preset(2_000_000, _TEXTBOOK | {"learning_rate": 1e-3, "gae_lambda": 0.98, "epochs": 4}),
    "MountainCarContinuous-v0": Preset(1_000_000, _TEXTBOOK | {"learning_rate": 1e-3, "gamma": 0.999, "epochs": 4}),
    "BipedalWalker-v3": Preset(
        2_990_000,
        _TEXTBOOK
        | {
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
        _TEXTBOOK
        | {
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
            "vary": MISMATCH,
        },
    ),
    "original": Preset(
        600 * 2048,
        _TEXTBOOK
        | {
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


def defaults_for(task: Task, steps: int | None, given: Mapping[str, Any]) -> Preset:
    """A team gets 3,000,000 steps."""
    return Preset(3_000_000, {}) if task.spec.members else PRESETS["default"]


PPO = Algorithm(
    "tfrl.agents.ppo.agent:PPO",
    PPOSettings,
    PRESETS,
    "CartPole-v1",
    uses_global_state=True,
    replicable=True,
    defaults_for=defaults_for,
)
