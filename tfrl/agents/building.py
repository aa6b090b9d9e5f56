"""Builds the agent that a config names."""

import pkgutil

import numpy as np

from tfrl.agents.base import Agent
from tfrl.agents.stacked import StackingAgent
from tfrl.config import registry
from tfrl.config.settings import Settings
from tfrl.policy.stacking import FrameStack, stacked_spec
from tfrl.specs.env import EnvSpec


def build_agent(algo: str, spec: EnvSpec, settings: Settings, seed: int) -> Agent:
    make, rng, frames = (
        pkgutil.resolve_name(registry.find(algo).agent),
        np.random.default_rng(seed),
        settings.frame_stack,
    )
    if frames == 1:
        return make(spec, settings, rng)
    return StackingAgent(make(stacked_spec(spec, frames), settings, rng), FrameStack(spec, frames))
