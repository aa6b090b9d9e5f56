"""REINFORCE with a learned baseline, for tfrl. This module loads no TensorFlow, so that `--help` stays quick."""

import tfrl


class ReinforceSettings(tfrl.NetworkSettings, frozen=True, kw_only=True):
    ARCHITECTURE = (*tfrl.NetworkSettings.ARCHITECTURE, "hidden")

    rollout_steps: int = 32
    hidden: tuple[int, ...] = (64, 64)
    """The width of each hidden layer, in the actor and in the critic."""
    gamma: float = 0.99
    """The discount."""
    learning_rate: float = 3e-3
    """Adam's starting rate, which falls to zero over the run."""


ALGORITHM = tfrl.Algorithm(
    agent="tfrl_reinforce.agent:Reinforce",
    settings=ReinforceSettings,
    presets={"default": tfrl.Preset(steps=300_000, settings={})},
    default_env="CartPole-v1",
)
