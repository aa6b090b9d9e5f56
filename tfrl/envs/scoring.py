"""What an environment may add to its training and its evaluation. Host and compiled environments share this."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.envs.advice import Advice


class Played(NamedTuple):
    """What one controller did on the final episodes."""

    metrics: Mapping[str, float]  # the environment's own, averaged over the episodes
    records: Sequence[Any]  # each episode's `Outcome.record`, if the environment keeps any


class Scoring:
    baselines: tuple[str, ...] = ()  # the controllers that `baseline_step` knows
    # The metric that says which of two policies is better, by being lower. If one is named, a run with `init` and
    # `keep_best` also plays its starting weights on the final episodes, and keeps those if they are better.
    cost_metric: str | None = None
    advice: Advice | None = None
    caveat: str | None = None  # what must be said wherever its figures are

    @staticmethod
    def write_report(run: Path, policy: str, played: Mapping[str, Played]) -> None:
        """Adds files to a finished run. `played` holds every baseline, and the learned policy by the name `policy`."""
