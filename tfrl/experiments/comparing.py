"""Plays a policy and its rivals on the same episodes, and reports how they differ."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrl.envs.host import HostEnv
from tfrl.envs.source import EnvSource
from tfrl.experiments.policies import is_policy, open_for
from tfrl.experiments.stored import StoredRun
from tfrl.support.errors import InputError, unknown
from tfrl.support.text import say
from tfrl.training.controllers import make_controller
from tfrl.training.evaluation import Evaluation, evaluate
from tfrl.training.traces import Trace, write_csv
from tfrl.training.video import record

# Plays so many episodes, in environments that the first argument makes.
Play: TypeAlias = Callable[[Callable[[], HostEnv], int], Evaluation]


class Outputs(NamedTuple):
    """The files that an evaluation writes."""

    trace: Path | None = None
    plot: Path | None = None
    video: Path | None = None


NO_OUTPUTS = Outputs()
POLICY = "policy"  # its name beside the others


class Player(NamedTuple):
    name: str
    play: Play
    untraced: Callable[[int], Evaluation] | None = None  # a faster way, for when no step is wanted


def rival(given: Any, source: EnvSource, seed: int) -> Player:
    """One of the environment's baselines by name, a `Controller`, or another run or exported policy."""
    given = given.path if isinstance(given, StoredRun) else given
    if is_policy(given) and given not in source.baselines:
        other, copies = open_for(str(given), source.spec), source.copies_for_evaluation(1)
        return Player(str(given), partial(evaluate, *other, seed=seed, copies=copies))
    if not isinstance(given, str) or ":" in given:
        own = make_controller(given, source.spec)
        return Player(own.name, partial(evaluate, own, own.contract, seed=seed, copies=1, with_presence=True))
    check_baseline(given, source)
    from tfrl.training.baselines import evaluate_baseline, play_baseline

    return Player(given, partial(play_baseline, given, seed), partial(evaluate_baseline, source, given, seed=seed))


def check_baseline(name: str, source: EnvSource, hint: str = "") -> None:
    if name not in source.baselines:
        problem = (
            unknown("baseline", name, source.baselines) if source.baselines else f"{source.name} has no baselines."
        )
        raise InputError(f"{problem} {hint}For a controller of your own, write file.py:Controller.")


def compare(
    players: Sequence[Player], source: EnvSource, episodes: int, outputs: Outputs, loops: Sequence[Sequence[str]] = ()
) -> tuple[Evaluation, dict[str, Any]]:
    """The first player's evaluation, and the summary, in which the others are its `baselines`."""
    if outputs.plot:
        from tfrl.support.pictures import check_picture_path  # Matplotlib is slow to load

        check_picture_path(outputs.plot)
    if outputs.trace and (outputs.trace.suffix.lower() != ".csv" or outputs.trace.is_dir()):
        raise InputError(f"Cannot write the trace into {outputs.trace}. Name a file that ends in .csv.")
    if outputs.video:
        record(outputs.video, source.make, lambda make_env: players[0].play(make_env, 1))
    traces, evaluations = dict[str, Trace](), dict[str, Evaluation]()
    for player in players:
        name = next(name for count in range(len(players)) if (name := player.name + "'" * count) not in traces)
        traces[name] = trace = Trace(source.make, source.spec, with_readings=bool(outputs.trace or outputs.plot))
        untraced = None if trace.read else player.untraced
        evaluations[name] = untraced(episodes) if untraced else player.play(trace.make, episodes)
    if outputs.trace:
        write_csv(outputs.trace, traces)
        say(f"Wrote every step to {outputs.trace}")
    if outputs.plot:
        from tfrl.experiments.trace_plot import draw

        draw(outputs.plot, traces, loops)
        say(f"Drew the first episode in {outputs.plot}")
    summaries = {name: one.summary() | {"actions": traces[name].action_report()} for name, one in evaluations.items()}
    first, *others = evaluations
    baselines = {name: summaries[name] | _paired(evaluations[first], evaluations[name]) for name in others}
    return evaluations[first], summaries[first] | ({"name": first, "baselines": baselines} if baselines else {})


def _paired(ours: Evaluation, theirs: Evaluation) -> dict[str, Any]:
    """How much more the first earns in an episode, with Student's 95% interval."""
    from scipy import stats  # takes a second to load

    if ours.capped or theirs.capped:
        return {"difference": None, "interval": None}
    count = min(len(ours.returns), len(theirs.returns))
    gains = ours.returns[:count] - theirs.returns[:count]
    interval = None
    if count > 1:
        margin = stats.t.isf(0.025, count - 1) * gains.std(ddof=1) / np.sqrt(count)
        interval = [float(gains.mean() - margin), float(gains.mean() + margin)]
    return {"difference": float(gains.mean()), "interval": interval}
