"""APG's settings and presets."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from tfrl.config.defaults import IMITATING, Case, Unless
from tfrl.config.groups import Controls, Critic, Imitation, Logs, Networks
from tfrl.config.registry import Algorithm
from tfrl.config.settings import (
    GAMMAS,
    MISMATCH,
    Activation,
    Count,
    Fraction,
    NonNegative,
    Preset,
    Schedule,
    Settings,
)

_SURVIVAL = Case(
    "where the reward is only for staying alive",
    lambda run: run.task is not None and run.task.pays_only_for_survival(run.values["rollout_steps"]),
    outranks_presets=True,
)


class APGSettings(Settings, frozen=True, kw_only=True):
    GROUPS = (Networks, Critic, Controls, Imitation, Logs)
    ARCHITECTURE = ("hidden", "activation", "critic")

    SEARCH: ClassVar[Mapping[str, Any]] = {
        "learning_rate": "1e-3..3e-2",
        "gamma": GAMMAS,
        "rollout_steps": [16, 32, 64],
    }

    num_envs: Count = 32
    """Copies of the environment that step together."""
    rollout_steps: Annotated[Count, Unless(_SURVIVAL, 16)] = 50
    """The window: the steps through which a gradient flows back. Each window gives one update."""
    hidden: tuple[Count, ...] = (48, 48)
    """The width of each hidden layer, in the actor and in the critic."""
    activation: Activation = "tanh"
    """Of the hidden layers."""
    gamma: Fraction = 0.98
    """The discount: what a reward is worth if it comes one step later."""
    check_gradient: bool = True
    """Before training, refuse a plant whose gradient does not say what its actions do."""
    critic: Annotated[bool, Unless(_SURVIVAL, True)] = False
    """A critic estimates what follows the window. It is needed where an action pays off only later than that, or
    where the reward is for staying alive."""
    trace_decay: Fraction = 0.9
    """How far the gradient follows the plant before it takes the critic's word. With 1, to the window's end."""
    critic_updates: Count = 4
    """The critic's gradient steps on each window, each with a share of its steps."""
    noise_scale: Annotated[NonNegative, Unless(_SURVIVAL, 0.1)] = 0.02
    """The standard deviation of the noise on actions in training, where -1 to 1 spans the bounds. It falls to zero
    over the run."""
    learning_rate: Annotated[NonNegative, Unless(_SURVIVAL, 3e-3), Unless(IMITATING, 1e-3)] = 1e-2
    """Adam's rate."""
    learning_rate_schedule: Schedule = "linear"
    """The rate stays constant, or falls to zero over the run."""

    def __post_init__(self) -> None:
        if self.critic and self.critic_updates > self.num_envs:
            raise ValueError(f"critic_updates cannot exceed num_envs = {self.num_envs}; lower it, or raise num_envs")

    @property
    def unused(self) -> Mapping[str, str]:
        of_the_critic = "trace_decay", "critic_updates", "critic_network", "critic_only"
        return {} if self.critic else dict.fromkeys(of_the_critic, "Leave it out, or set critic=true.")


PRESETS = {"default": Preset(1_000_000, {}), "control": Preset(1_000_000, {"vary": MISMATCH})}

APG = Algorithm("tfrl.agents.apg.agent:APG", APGSettings, PRESETS, "Pendulum-v1", differentiates=True)
