"""Builds the stages and the agent that a config names, and lets them act as one."""

import pkgutil

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.config import registry
from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.memory import join_state, split_state
from tfrl.policy.pipeline import Pipeline
from tfrl.specs.contract import STATE
from tfrl.specs.env import ALIVE, EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors.rollout import Tensors, TimeStep
from tfrl.tensors.variables import State


class StagedAgent:
    """An agent behind the run's stages, of which it knows nothing. `policy` is what is evaluated and exported."""

    def __init__(self, pipeline: Pipeline, agent: Agent) -> None:
        self.pipeline, self.agent, self.policy = pipeline, agent, agent.policy.behind(pipeline)
        self._layout = {STATE: agent.state_size, **pipeline.state_layout}
        self.state_size = sum(self._layout.values())

    def act(self, timestep: TimeStep, state: tf.Tensor, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, Tensors]:
        """`Agent.act`, from the environment's own inputs to the action that it gets."""
        before = split_state(state, self._layout)
        seen, memory = self.pipeline.observe(timestep.inputs, before)
        action, agent_state, extras = self.agent.act(timestep._replace(inputs=seen), before[STATE], seed)
        action = self.pipeline.apply(action, memory)
        memory = self.pipeline.remember(action, memory, before, timestep.inputs.get(ALIVE))
        extras = extras | self.pipeline.extras(timestep.inputs, seen, memory)
        return action, join_state(memory | {STATE: agent_state}, self._layout), extras

    def seen(self, inputs: Tensors, state: tf.Tensor) -> Tensors:
        """What `act` would show the agent."""
        return self.pipeline.observe(inputs, split_state(state, self._layout))[0]

    def policy_state(self) -> State:
        """The agent's `model_state`, and the stages' weights, which training never changes."""
        return self.agent.model_state() | {"controls": self.pipeline}


def build_agent(algo: str, spec: EnvSpec, settings: Settings, builder: NetworkBuilder) -> StagedAgent:
    """Enough to load weights into and to act. Training needs the agent's `start_training` too."""
    pipeline = Pipeline.of(spec, settings, builder)
    make = pkgutil.resolve_name(registry.find(algo).agent)
    offered, agent = builder.raw_inputs, make(pipeline.output_spec, settings, builder)
    if builder.raw_inputs != offered:  # only now is it known what the encoder must pass on raw
        agent = make(pipeline.output_spec, settings, builder)
    if not set(builder.raw_inputs) <= set(agent.policy.encoder.raw):
        raise InputError(
            f"{algo} gives its network no raw values. It must call Encoder.of with raw=builder.raw_inputs."
        )
    return StagedAgent(pipeline, agent)
