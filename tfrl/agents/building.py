"""Builds the agent that a config names."""

import pkgutil

from tfrl.agents.base import Agent
from tfrl.config import registry
from tfrl.config.settings import ControlSettings, Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.controls import Controls
from tfrl.specs.entries import with_critic_only
from tfrl.specs.env import EnvSpec
from tfrl.specs.frames import stacked_spec
from tfrl.specs.safeguards import for_each_element
from tfrl.specs.tracked import tracked_elements
from tfrl.support.errors import InputError


def build_agent(algo: str, spec: EnvSpec, settings: Settings, builder: NetworkBuilder) -> Agent:
    """Enough to load weights into and to act. Training needs `start_training` too."""
    make = pkgutil.resolve_name(registry.find(algo).agent)
    spec = with_critic_only(spec, getattr(settings, "critic_only", ()))
    if not (isinstance(settings, ControlSettings) and settings.has_controls):
        return make(stacked_spec(spec, settings.frame_stack), settings, builder)
    controls = _controls(spec, settings, builder)
    agent = make(stacked_spec(controls.seen_spec(spec), settings.frame_stack), settings, builder)
    agent.policy = agent.policy.with_arguments(controls=controls)
    return agent


def _controls(spec: EnvSpec, settings: ControlSettings, builder: NetworkBuilder) -> Controls:
    if spec.members:
        raise InputError("track, preprocess and max_action_change are for a single agent. Leave them out for a team.")
    limits = []
    if settings.max_action_change:
        for name in (name for name, leaf in spec.action_leaves.items() if leaf.dtype.kind != "f"):
            raise InputError(f"max_action_change limits a Box of floats, and {name} is not one. Leave the setting out.")
        limits = for_each_element(spec, settings.max_action_change, "max_action_change")
    preprocess = builder.preprocess(spec)
    return Controls(spec, tracked_elements(spec, settings.track), preprocess, limits)
