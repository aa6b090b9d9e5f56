"""DQN's settings and presets."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from tfrl.agents.off_policy_settings import OffPolicySettings
from tfrl.config.defaults import IMITATING, Unless
from tfrl.config.groups import Controls, Imitation, Logs, Networks, Rows
from tfrl.config.registry import Algorithm
from tfrl.config.settings import Count, Fraction, Positive, Preset, StepCount


class DQNSettings(OffPolicySettings, frozen=True, kw_only=True):
    GROUPS = (Networks, Controls, Imitation, Logs, Rows)

    SEARCH: ClassVar[Mapping[str, Any]] = {
        **OffPolicySettings.SEARCH,
        "exploration_fraction": "0.1..0.8",
        "target_period": [25, 100, 400],
        "final_epsilon": "0.01..0.1",
    }

    n_step: StepCount = 3
    double_q: bool = True
    """The online network chooses the next action, and the target network values it."""
    target_period: Count = 100
    """Updates between moves of the target network. For soft targets, use 1 with a small tau."""
    tau: Fraction = 1.0
    """How far the target moves towards its network. 1 is a hard copy."""
    max_grad_norm: Positive | None = 10.0
    """The gradient's norm is clipped to this, for each agent on its own."""

    exploration: Literal["epsilon", "ez"] = "epsilon"
    """A random action lasts one step. With ez it is repeated for n steps, with a chance that falls as 1 / n², which
    carries the agent farther where rewards are sparse."""
    epsilon: Annotated[Fraction, Unless(IMITATING, 0.2)] = 1.0
    """The starting chance of a random legal action."""
    final_epsilon: Fraction = 0.05
    """That chance after exploration_fraction of the run."""
    exploration_fraction: Fraction = 0.3
    """The share of the run over which epsilon falls."""


PRESETS = {
    "default": Preset(500_000, {}),
    # Replay keeps the early falls. Without them, the values forget where the edges are.
    "CartPole-v1": Preset(300_000, {"buffer_size": 300_000}),
    "Acrobot-v1": Preset(300_000, {}),
    # Random actions never reach the flag. Values that start too high explore for as long as they are slow to fall.
    "MountainCar-v0": Preset(300_000, {"gamma": 0.995, "target_period": 400, "exploration_fraction": 0.05}),
    "tfrl/Power-v0": Preset(
        60_000,
        {
            "updates_per_step": 0.25,
            "hidden": [32],
            "gamma": 0.1,
            "n_step": 1,
            "batch_size": 64,
            "buffer_size": 5000,
            "center_rewards": True,
            "exploration_fraction": 0.8,
        },
    ),
}

DQN = Algorithm("tfrl.agents.dqn.agent:DQN", DQNSettings, PRESETS, "CartPole-v1")
