"""An environment's source, whose copies are varied and watched."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.envs.conditions import on_host
from tfrl.envs.conditions.limits import Limits
from tfrl.envs.conditions.mismatch import Mismatch
from tfrl.envs.host import HostEnv
from tfrl.envs.random_play import play_at_random
from tfrl.envs.source import EnvSource
from tfrl.support.errors import InputError, gist

if TYPE_CHECKING:
    from tfrl.envs.compiled import CompiledEnv

CONDITIONS = ("vary", "limits", "limit_rate")  # the settings that say them


def under_conditions(source: EnvSource, settings: Mapping[str, Any]) -> "Conditioned":
    """`settings` are a run's, or a manifest, and may hold others too."""
    given = {name: settings[name] for name in CONDITIONS if settings.get(name) and not source.spaces_only}
    if source.spec.members and given.keys() & {"vary", "limits"}:
        raise InputError("vary and limits describe one plant, and this environment has a team. Leave them out.")
    limits = None
    if "limits" in given:
        limits = Limits(given["limits"], given.get("limit_rate", 0.01), source.spec, _numbers_in_info(source))
    return Conditioned(source, given, limits)


class Conditioned(EnvSource):
    """All but its copies are those of the `plain` source. Without conditions, those are too."""

    def __init__(self, plain: EnvSource, conditions: Mapping[str, Any], limits: Limits | None) -> None:
        vars(self).update({name: value for name, value in vars(plain).items() if name != "compiled"})
        self.plain, self.conditions, self.limits, self.mismatch = plain, conditions, limits, None
        if vary := conditions.get("vary"):
            self.mismatch = Mismatch(vary, plain.spec, plain.step_limit, plain.arguments())
            self._check_arguments(vary.get("args") or {})
        if limits or vary:
            self.spec, self.make_vector = replace(plain.spec, watched_size=len(limits.each) if limits else 0), None

    def varied(self, vary: Mapping[str, Any] | None) -> "Conditioned":
        """The same limits, on other plants."""
        return Conditioned(self.plain, {**self.conditions, "vary": vary}, self.limits)

    @cached_property
    def nominal(self) -> "Conditioned":
        return self.varied(None) if self.mismatch else self

    def make(self, changes: Mapping[str, Any] = {}) -> HostEnv:
        if self.is_compiled and self.compiled:
            from tfrl.envs.compiled_host import CompiledHostEnv

            return CompiledHostEnv(self.compiled)

        def watched(arguments: Mapping[str, Any]) -> HostEnv:
            env = self.plain.make({**changes, **arguments})
            return on_host.Watched(env, self.limits) if self.limits else env

        return on_host.Varied(watched, self.mismatch) if self.mismatch else watched({})

    @cached_property
    def compiled(self) -> "CompiledEnv | None":
        if not (self.limits or self.mismatch) or self.plain.compiled is None:
            return self.plain.compiled
        if self.mismatch and self.mismatch.arguments and not self.is_compiled:  # a twin takes no arguments
            return None
        from tfrl.envs.conditions import on_compiled

        def watched(arguments: Mapping[str, Any]) -> "CompiledEnv":
            env = self.plain.build(arguments) if arguments else self.plain.compiled
            assert env
            return on_compiled.Watched(env, self.limits) if self.limits else env

        return on_compiled.Varied(watched, self.mismatch) if self.mismatch else watched({})

    def _check_arguments(self, ranges: Mapping[str, Any]) -> None:
        if not ranges:
            return
        self.plain.check_arguments(ranges)
        if self.is_compiled:
            from tfrl.envs.compiled_checks import check_tensors

            try:
                assert self.compiled
                check_tensors(self.compiled)
            except Exception as error:  # whatever the environment makes of a tensor
                raise InputError(
                    f"{self.name} fails when vary gives it {', '.join(ranges)} as a tensor with a value for each "
                    f"episode ({gist(error)}). Use that argument only in tensor operations, or draw it in reset()."
                ) from error
            return
        for end in (0, -1):
            with closing(
                self.plain.make({name: np.array(one, object).ravel()[end] for name, one in ranges.items()})
            ) as env:
                if env.spec.to_json() != self.plain.spec.to_json():
                    raise InputError(
                        f"Varying {', '.join(ranges)} changes the spaces of {self.name}. Keep those fixed."
                    )


def _numbers_in_info(source: EnvSource) -> list[str]:
    if source.is_compiled and source.compiled:
        from tfrl.tensors import seeds

        info: Mapping[str, Any] = source.compiled.info(source.compiled.reset(seeds.root(0, 0), 1))
    else:
        with closing(source.make()) as env:
            (_, outcome), *_ = islice(play_at_random(env), 1, 2)
            info = outcome.info if outcome else {}
    is_number = {
        name: np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf"
        for name, value in info.items()
        if not isinstance(value, Mapping | list | tuple)
    }
    return [name for name in is_number if is_number[name] and isinstance(name, str)]
