"""An environment's spaces with only some entries of its Dict observation."""

from collections.abc import Collection
from dataclasses import replace

from tfrl.specs.env import EnvSpec


def entry_names(spec: EnvSpec) -> list[str]:
    return list(spec.observation) if isinstance(spec.observation, dict) else []


def with_entries(spec: EnvSpec, names: Collection[str]) -> EnvSpec:
    assert isinstance(spec.observation, dict)
    kept = {name: space for name, space in spec.observation.items() if name in names}
    return replace(
        spec, observation=kept, members={agent: with_entries(own, names) for agent, own in spec.members.items()}
    )


def without_entries(spec: EnvSpec, names: Collection[str]) -> EnvSpec:
    kept = [name for name in entry_names(spec) if name not in names]
    return spec if kept == entry_names(spec) else with_entries(spec, kept)
