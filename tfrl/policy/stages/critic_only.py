"""`critic_only`: entries of the observation that training has and the deployed policy has not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from tfrl.config.groups import Critic
from tfrl.config.settings import Settings
from tfrl.networks.builder import NetworkBuilder
from tfrl.policy.stages.base import Stage
from tfrl.specs.entries import entry_names, with_entries, without_entries
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError, unknown

if TYPE_CHECKING:
    from tfrl.policy.pipeline import Pipeline


class HideFromPolicy(Stage):
    """Moves entries from the spec's `observation` to its `critic_only`. Their tensors pass all later stages by."""

    def __init__(self, spec: EnvSpec, entries: Sequence[str]) -> None:
        super().__init__(spec, "critic_only")
        self.output_spec = replace(without_entries(spec, entries), critic_only=with_entries(spec, entries))

    @classmethod
    def of(cls, earlier: "Pipeline", settings: Settings, builder: NetworkBuilder) -> Self | None:
        hidden = settings.group(Critic).critic_only
        if not hidden:
            return None
        entries = entry_names(earlier.output_spec)
        if not entries:
            raise InputError(
                "critic_only names entries of a Dict observation, but this observation is not a Dict. Make it one, "
                "with what only the critic may see as an entry of its own."
            )
        for name in hidden:
            if name not in entries:
                raise unknown("critic_only entry", name, entries)
        if set(entries) <= set(hidden):
            raise InputError("critic_only names every entry, which leaves the policy nothing to see. Take one out.")
        return cls(earlier.output_spec, hidden)
