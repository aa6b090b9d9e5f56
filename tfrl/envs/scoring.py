"""What an environment may add to its training and its evaluation. Host and compiled environments share this."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tfrl.envs.advice import Advice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Played(NamedTuple):
    """What one controller did on an evaluation's episodes."""

    metrics: Mapping[str, float]  # the environment's own, averaged over the episodes
    records: Sequence[Any]  # each episode's `Outcome.record`, if the environment keeps any
    episodes: Sequence[Mapping[str, float]] = ()  # each one's metrics


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


class Examiner(ABC):
    """The evidence of an environment that is no single plant. Its runs end with the report, stress trials included.

    `played` has each controller by name, with the one that is examined first.
    """

    subject: str  # of the report
    reference: str  # the baseline that is in use today
    cost_label: str  # of `Scoring.cost_metric`, by which controllers are then compared
    hazards: Sequence[str]  # metrics that count unsafe events. A policy must not have them more than the reference
    by_chance: Sequence[str] = ()  # those of them that no controller can rule out

    @abstractmethod
    def trials(self) -> Mapping[str, Mapping[str, Any]]:
        """The arguments that each stress trial changes."""

    @abstractmethod
    def tables(self, played: Mapping[str, Played]) -> list[Table]: ...

    @abstractmethod
    def remarks(self, played: Mapping[str, Played]) -> Iterable[str]:
        """Sentences for the verdict."""

    @abstractmethod
    def picture(self, played: Mapping[str, Played]) -> "Figure": ...


class Scoring:
    baselines: tuple[str, ...] = ()  # the controllers that `baseline_step` knows
    # The metric that says which of two policies is better, by being lower. If one is named, a run with `init` and
    # `keep_best` also plays its starting weights on the final episodes.
    cost_metric: str | None = None
    advice: Advice | None = None
    caveat: str | None = None  # what must be said wherever its figures are
    examiner: Examiner | None = None
    for_manifest: Mapping[str, Any] = {}  # what a device must know of it, to run a policy

    @staticmethod
    def objection_to(metrics: Mapping[str, float]) -> str | None:
        """Why a policy with these means of the metrics must not be exported, and the cure."""
        return None

    @staticmethod
    def write_report(run: Path, policy: str, played: Mapping[str, Played]) -> None:
        """Adds files to a finished run. `played` holds every baseline, and the learned policy by the name `policy`."""
