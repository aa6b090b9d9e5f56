"""DDPG's and TD3's settings and presets."""

import math
from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Annotated, Any, ClassVar, Literal

from tfrl.agents.off_policy_settings import SHORT_WARMUP, OffPolicySettings
from tfrl.config.groups import Controls, Critic, Imitation, Logs, Networks, Rows, network_names
from tfrl.config.registry import Algorithm
from tfrl.config.settings import Count, CountOrZero, Fraction, NonNegative, Positive, Preset
from tfrl.specs.env import EnvSpec, feature_count

_ONE_THREAD_MULTIPLICATIONS = 3e6  # in a pass through actor and critic; two threads draw level at about five million


class DDPGSettings(OffPolicySettings, frozen=True, kw_only=True):
    GROUPS = (Networks, Critic, Controls, Imitation, Logs, Rows)
    ARCHITECTURE = ("critic_hidden", "squash", "twin_critics")

    SEARCH: ClassVar[Mapping[str, Any]] = {
        **OffPolicySettings.SEARCH,
        "exploration_fraction": "0.1..0.8",
        "tau": "0.002..0.05",
        "noise_scale": "0.1..0.8",
    }

    hidden: tuple[Count, ...] = (256, 256)
    buffer_size: Count = 500_000
    warmup_steps: Annotated[CountOrZero, SHORT_WARMUP] = 10_000
    batch_size: Count = 256
    critic_hidden: tuple[Count, ...] | None = None
    """The critic's hidden layers, if they differ from hidden. They also follow a user's layers that do not read the
    action."""
    squash: Literal["tanh", "sigmoid"] = "tanh"
    """The actor's last function."""
    critic_learning_rate: NonNegative | None = None
    """The critic's rate, if it differs."""
    saturation_penalty: NonNegative = 1e-3
    """The weight of a penalty on the squared input of squash, which keeps its gradient alive."""
    tau: Fraction = 0.01
    """How far each target moves towards its network at each update of the actor."""

    noise: Literal["gaussian", "ou", "uniform"] = "gaussian"
    """The kind of exploration noise. ou is Ornstein-Uhlenbeck's, restarted with each episode."""
    noise_scale: NonNegative = 0.3
    """Its starting size, on the scale where -1 to 1 spans the bounds."""
    final_noise_scale: NonNegative = 0.1
    """Its size after exploration_fraction of the run."""
    exploration_fraction: Fraction = 0.3
    """The share of the run over which the noise falls."""
    ou_theta: Fraction = 0.15
    """How fast ou noise returns to zero: x becomes (1 - theta dt) x + sqrt(dt) N(0, 1)."""
    ou_dt: Fraction = 1.0
    """The dt in that formula."""

    twin_critics: bool = False
    """Train two critics, and bootstrap from the lower."""
    target_noise: NonNegative = 0.0
    """The spread of the noise that smooths the target's action."""
    target_noise_clip: Positive = 0.5
    """The limit on that noise."""
    policy_delay: Count = 1
    """Critic updates for each update of the actor and the targets."""

    def suits_one_thread(self, spec: EnvSpec) -> bool:
        if network_names(self).keys() & {"network", "critic_network"}:  # whose size the settings do not tell
            return False
        inputs, members = self.frame_stack * feature_count(spec), math.prod(spec.team_shape)
        layers = (pairwise((inputs, *hidden)) for hidden in (self.hidden, self.critic_hidden or self.hidden))
        weights = sum(fan_in * fan_out for fan_in, fan_out in chain(*layers))
        return members * self.batch_size * weights <= _ONE_THREAD_MULTIPLICATIONS


class TD3Settings(DDPGSettings, frozen=True, kw_only=True):
    twin_critics: bool = True
    target_noise: NonNegative = 0.2
    policy_delay: Count = 2


_SMALL = {"hidden": [64, 64], "batch_size": 128, "buffer_size": 100_000, "warmup_steps": 1000}
PRESETS = {
    "default": Preset(500_000, {}),
    "Pendulum-v1": Preset(80_000, _SMALL | {"gamma": 0.98}),
    "MountainCarContinuous-v0": Preset(200_000, _SMALL | {"noise": "ou", "n_step": 5, "final_noise_scale": 0.3}),
    "tfrl/Power-v0": Preset(
        240_000,
        {
            "num_envs": 8,  # a slot costs far less than an update, and fresh data keeps the critics from overfitting
            "rollout_steps": 10,
            "updates_per_step": 0.125,
            "hidden": [32, 32],
            "critic_hidden": [64],
            "gamma": 0.1,
            "batch_size": 32,
            "buffer_size": 5000,
            "warmup_steps": 1000,
            "learning_rate": 3e-5,
            "critic_learning_rate": 1e-3,
            "center_rewards": True,
            "noise_scale": 1.0,
            "final_noise_scale": 0.3,
            "exploration_fraction": 1.0,
        },
    ),
    "original": Preset(
        1000 * 50,
        {
            "num_envs": 1,
            "rollout_steps": 1,
            "updates_per_step": 1,
            "hidden": [128, 64],
            "critic_hidden": [64],
            "squash": "sigmoid",
            "gamma": 0.1,
            "batch_size": 32,
            "buffer_size": 50_000,
            "warmup_steps": 64,
            "learning_rate": 1e-4,
            "critic_learning_rate": 1e-3,
            "learning_rate_schedule": "constant",
            "saturation_penalty": 0,
            "normalize_observations": False,
            "normalize_rewards": False,
            "noise": "uniform",
            "noise_scale": 2.0,
            "final_noise_scale": 0,
            "exploration_fraction": 0.4,
        },
    ),
}

DDPG = Algorithm("tfrl.agents.ddpg.agent:DDPG", DDPGSettings, PRESETS, "Pendulum-v1")
TD3 = DDPG._replace(settings=TD3Settings)
