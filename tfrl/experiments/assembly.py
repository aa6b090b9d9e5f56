"""Builds the agent and the driver that a config asks for."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tfrl.config import registry
from tfrl.config.conversion import convert
from tfrl.config.resolution import Config
from tfrl.config.settings import Settings
from tfrl.config.values import plain
from tfrl.envs.conditions.source import Conditioned
from tfrl.envs.stepping.choosing import make_batch
from tfrl.specs.env import EnvSpec, byte_size
from tfrl.support.errors import InputError
from tfrl.support.limits import check_memory, check_room_to_compile
from tfrl.training.cluster import Cluster

if TYPE_CHECKING:
    from tfrl.agents.building import StagedAgent
    from tfrl.networks.definitions import Definition
    from tfrl.training.driver import Driver


def choose_backend(asked: str, source: Conditioned) -> str:
    if asked == "host":
        return asked
    if asked == "compiled" and source.compiled is None:
        changed = " with changed arguments" if source.args or source.plain.compiled else ""
        raise InputError(f"{source.name}{changed} has no compiled form. Use --backend auto or host.")
    return "compiled" if source.compiled else "host"


def assemble(
    config: Config,
    source: Conditioned,
    cluster: Cluster,
    spec: EnvSpec | None = None,
    networks: Mapping[str, "Definition"] | None = None,
) -> tuple["StagedAgent", "Driver"]:
    """`spec` is a stored run's, whose bounds its weights presume. The driver is not yet open."""
    settings, spec = config.settings, spec or source.plain.spec
    check_room_to_compile()
    step_size = settings.frame_stack * byte_size(source.spec.training_inputs) + 64
    step_size += 4 * source.spec.global_state_size * len(source.spec.members)  # a critic may copy it for each agent
    check_memory(  # both ends of each step, as they came and as float32
        8 * step_size * settings.iteration_steps, "A rollout", "Lower num_envs or rollout_steps."
    )
    if settings.suits_one_thread(spec):
        cluster.use_one_thread()
    if not cluster.is_replicated:
        return _assemble_one(config, source, spec, networks, config.seed)
    import tensorflow as tf

    from tfrl.training.replicated import Replica, ReplicatedDriver

    share, replicas = config._replace(settings=_share_of(settings, cluster.strategy.num_replicas_in_sync)), []
    for index, device in enumerate(cluster.devices):
        own_seed = int(np.random.default_rng([config.seed, cluster.index, index]).integers(2**63))
        with tf.device(device):
            replicas.append(Replica(*_assemble_one(share, source, spec, networks, own_seed), own_seed))
    return replicas[0].staged, ReplicatedDriver(replicas, settings, cluster)


def _share_of(settings: Settings, replicas: int) -> Settings:
    """One replica's settings."""
    values = plain(settings)
    for name in ("num_envs", "batch_size"):
        if total := values.get(name):
            if total % replicas:
                raise InputError(f"{name} is {total}, which {replicas} replicas cannot share equally. Change it.")
            values[name] = total // replicas
    return convert(values, type(settings), "replica's setting")


def _assemble_one(
    config: Config, source: Conditioned, spec: EnvSpec, networks: Mapping[str, "Definition"] | None, driver_seed: int
) -> tuple["StagedAgent", "Driver"]:
    from tfrl.agents.building import build_agent
    from tfrl.networks.builder import NetworkBuilder
    from tfrl.training.compiled import CompiledDriver
    from tfrl.training.differentiating import DifferentiatingDriver
    from tfrl.training.host import HostDriver

    settings = config.settings
    staged = build_agent(config.algo, spec, settings, NetworkBuilder(config.seed, networks))
    staged.agent.start_training()
    if choose_backend(config.backend, source) == "compiled":
        assert source.compiled
        kind = DifferentiatingDriver if registry.find(config.algo).differentiates else CompiledDriver
        return staged, kind(staged, settings, driver_seed, source.compiled, source.limits)
    make_envs = partial(make_batch, source, settings.num_envs, config.steps, settings.workers)
    return staged, HostDriver(staged, settings, driver_seed, make_envs, source.limits)
