"""Plays every controller on the same episodes of one plant, and sums up what each did."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrl.envs.conditions.source import Conditioned
from tfrl.envs.host import HostEnv
from tfrl.experiments.evidence.step_response import loop_reports
from tfrl.experiments.evidence.violations import episodes_for, is_in_doubt, lead_in_limits
from tfrl.support.scores import paired_interval
from tfrl.support.text import say
from tfrl.training.evaluation import Evaluation
from tfrl.training.traces import Steps, Trace

_MOST_EXTENSION = 20  # times the episodes that were asked for, so that a slow simulator can ask for few
_MOST_RECOUNTED_BYTES = 2**28  # of readings, which for pictures would soon fill the memory
# Plays so many episodes, in environments that the first argument makes.
Play: TypeAlias = Callable[[Callable[[], HostEnv], int], Evaluation]
Loops: TypeAlias = Sequence[Sequence[str]]  # the element of each reading that has a set point, and then of that


class Player(NamedTuple):
    name: str
    play: Play
    untraced: Callable[[int], Evaluation] | None = None  # a faster way, for when no step is wanted


class Played(NamedTuple):
    evaluation: Evaluation
    trace: Trace
    summary: dict[str, Any]
    recounted: Sequence[Steps] = ()  # the episodes of a longer count of violations, which begin with those of `trace`

    @property
    def episodes(self) -> Sequence[Steps]:
        return self.recounted or self.trace.episodes


def play(player: Player, source: Conditioned, episodes: int, loops: Loops, with_readings: bool = False) -> Played:
    trace = Trace(source.make, source.spec, with_readings or bool(loops))
    untraced = None if trace.read or source.limits or source.mismatch else player.untraced
    evaluation = untraced(episodes) if untraced else player.play(trace.make, episodes)
    summary = evaluation.summary() | {"actions": trace.action_report()}
    if source.limits:
        summary["limits"] = source.limits.summary(evaluation.episode_metrics)
    if loops:
        summary["loops"] = loop_reports(trace, loops)
    return Played(evaluation, trace, summary)


def with_limits_settled(played: Played, player: Player, source: Conditioned) -> Played:
    """For the trial on which a verdict rests. A count that is in doubt is taken again, on more episodes."""
    limits, asked = source.limits, len(played.evaluation.returns)
    if not (limits and is_in_doubt(played.summary["limits"])):
        return played
    if (episodes := episodes_for(limits, asked, _MOST_EXTENSION * asked)) == asked:
        return played
    say(f"Counting how often {player.name} breaks a limit, on {episodes:,} episodes")
    size = sum(episode.readings.nbytes for episode in played.trace.episodes) * episodes / asked
    trace = Trace(source.make, source.spec, with_readings=True)
    counted = player.play(trace.make if 0 < size < _MOST_RECOUNTED_BYTES else source.make, episodes).episode_metrics
    return played._replace(summary=played.summary | {"limits": limits.summary(counted)}, recounted=trace.episodes)


def against(ours: Played, theirs: Played) -> dict[str, Any]:
    """How much more the first earns in an episode, and which is better.

    Limits come first: a controller that breaks them too often loses to one that clearly breaks them less.
    """
    is_cut = ours.evaluation.capped or theirs.evaluation.capped
    gains = None if is_cut else ours.evaluation.returns - theirs.evaluation.returns
    return judged(gains, "return", "limits", lead_in_limits(ours.summary.get("limits"), theirs.summary.get("limits")))


def judged(gains: np.ndarray | None, measure: str, first_measure: str, first_lead: float) -> dict[str, Any]:
    """The verdict on a controller that has these `gains` over another. Any lead in what comes first decides."""
    difference, interval = (None, None) if gains is None else (float(gains.mean()), paired_interval(gains))
    if first_lead:
        verdict, measure = "better" if first_lead > 0 else "worse", first_measure
    elif interval and not interval[0] <= 0 <= interval[1]:
        verdict = "better" if interval[0] > 0 else "worse"
    else:
        verdict = "not clearly different"
    return {"difference": difference, "interval": interval, "verdict": verdict, "decided_by": measure}


def typical_episode(played: Sequence[Played]) -> int:
    """The one nearest to the mean, in the first controller's return and in its lead over each of the others."""
    count = min(len(one.evaluation.returns) for one in played)
    first, *others = (one.evaluation.returns[:count] for one in played)
    figures = np.array([first, *(first - other for other in others)])
    deviations = (figures - figures.mean(1, keepdims=True)) / np.maximum(figures.std(1, keepdims=True), 1e-30)
    return int(np.square(deviations).sum(0).argmin())


def worst_episode(played: Played, source: Conditioned) -> tuple[int, str]:
    """The one that went furthest beyond a limit, or else that with the lowest return. And which of those it is."""
    if limits := source.limits:
        excess = [limits.excess(episode.watched).max() for episode in played.episodes]
        if max(excess) > 0:
            return int(np.argmax(excess)), f"worst violation in {len(excess):,} episodes"
    return int(played.evaluation.returns.argmin()), f"lowest return in {len(played.evaluation.returns):,} episodes"
