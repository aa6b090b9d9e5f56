"""An environment's spaces with only some entries of its Dict observation."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError, unknown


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


def with_critic_only(spec: EnvSpec, critic_only: Sequence[str]) -> EnvSpec:
    """Moves these entries out of the observation."""
    if not critic_only:
        return spec
    entries = entry_names(spec)
    if not entries:
        raise InputError(
            "critic_only names entries of a Dict observation, but this observation is not a Dict. Make it one, with "
            "what only the critic may see as an entry of its own."
        )
    for name in (name for name in critic_only if name not in entries):
        raise unknown("critic_only entry", name, entries)
    if set(entries) <= set(critic_only):
        raise InputError("critic_only names every entry, which leaves the policy nothing to see. Take one out.")
    return replace(without_entries(spec, critic_only), critic_only=with_entries(spec, critic_only))
