"""Builds the agent that a config names."""

import pkgutil

from tfrl.agents.base import Agent
from tfrl.config import registry
from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.specs.env import EnvSpec
from tfrl.specs.frames import stacked_spec


def build_agent(algo: str, spec: EnvSpec, settings: Settings, builder: NetworkBuilder) -> Agent:
    """Enough to load weights into and to act. Training needs `start_training` too."""
    make = pkgutil.resolve_name(registry.find(algo).agent)
    return make(stacked_spec(spec, settings.frame_stack), settings, builder)
