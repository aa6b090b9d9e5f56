"""SAC's settings and defaults."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from tfrl.agents.off_policy_settings import SHORT_WARMUP, OffPolicySettings
from tfrl.config.defaults import ALWAYS, Situation, Unless
from tfrl.config.groups import Controls, Critic, Imitation, Logs, Networks, Rows
from tfrl.config.registry import Algorithm
from tfrl.config.settings import (
    MISMATCH,
    Count,
    CountOrZero,
    Finite,
    Fraction,
    NonNegative,
    Positive,
    Preset,
    UpdateRatio,
)

_STEPS = 300_000


def _room_for_the_run(situation: Situation) -> int:
    """the run's steps, from 100,000 to 1,000,000"""
    return min(max(situation.steps or _STEPS, 100_000), 1_000_000)


def _share_of_the_run(situation: Situation) -> int:
    """a twentieth of the run, up to 5,000"""
    return min((situation.steps or _STEPS) // 20, 5000)


class SACSettings(OffPolicySettings, frozen=True, kw_only=True):
    GROUPS = (Networks, Critic, Controls, Imitation, Logs, Rows)
    ARCHITECTURE = ("critic_hidden", "layer_norm")

    SEARCH: ClassVar[Mapping[str, Any]] = {
        **OffPolicySettings.SEARCH,
        "tau": "0.002..0.05",
        "target_entropy": [-1.0, -0.5, 0.0],
    }

    num_envs: Count = 1
    hidden: tuple[Count, ...] = (128, 128)
    batch_size: Count = 256
    updates_per_step: UpdateRatio = 1.0
    buffer_size: Annotated[Count, Unless(ALWAYS, _room_for_the_run)] = _STEPS
    warmup_steps: Annotated[CountOrZero, SHORT_WARMUP, Unless(ALWAYS, _share_of_the_run)] = 5000
    critic_hidden: tuple[Count, ...] | None = None
    """The critics' hidden layers, if they differ from hidden. They also follow a user's layers that do not read the
    action."""
    layer_norm: bool = True
    """Standardise each hidden layer of the critics, which keeps their values modest for actions never tried."""
    critic_learning_rate: NonNegative | None = None
    """The critics' rate, if it differs."""
    tau: Fraction = 0.01
    """How far each target critic moves towards its critic at each update."""
    policy_delay: Count = 2
    """Updates of the critics for each update of the actor and the temperature."""
    initial_temperature: Positive = 0.1
    """What a unit of entropy is worth at the start, in scaled rewards."""
    target_entropy: Finite = -0.5
    """The temperature is tuned to hold the entropy here, for each element of the action. Uniform actions have 0.69."""


_CONTROL = {
    "num_envs": 32,
    "hidden": [64, 64],
    "activation": "tanh",
    "layer_norm": False,
    "buffer_size": 500_000,
    "warmup_steps": 5000,
    "updates_per_step": 0.08,
    "gamma": 0.96,
    "n_step": 3,
    "learning_rate": 5e-4,
    "critic_learning_rate": 2e-3,
    "tau": 0.02,
    "target_entropy": -2.5,
    "center_rewards": True,
    "vary": MISMATCH,
}
PRESETS = {"default": Preset(_STEPS, {}), "control": Preset(1_000_000, _CONTROL)}

SAC = Algorithm("tfrl.agents.sac.agent:SAC", SACSettings, PRESETS, "Pendulum-v1")
