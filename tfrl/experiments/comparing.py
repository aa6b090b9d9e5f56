"""Plays a policy and its rivals on the same episodes, and reports how they differ."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import msgspec

from tfrl.config.conversion import convert_values
from tfrl.config.groups import Controls, Track
from tfrl.config.settings import Finite, LimitRate
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments.evidence import examination
from tfrl.experiments.evidence.failed_sensor import sensor_trials
from tfrl.experiments.evidence.stress import stress
from tfrl.experiments.evidence.trials import Loops, Player, against, play, with_limits_settled
from tfrl.experiments.policies import is_policy, open_for
from tfrl.experiments.stored import StoredRun
from tfrl.specs.elements import about_elements
from tfrl.specs.tracked import tracked_names
from tfrl.support.errors import InputError, unknown
from tfrl.support.text import say
from tfrl.training.controllers import make_controller
from tfrl.training.evaluation import Evaluation, evaluate
from tfrl.training.traces import write_csv
from tfrl.training.video import record


class Outputs(NamedTuple):
    """The files that an evaluation writes."""

    trace: Path | None = None
    plot: Path | None = None
    video: Path | None = None
    report: Path | None = None


NO_OUTPUTS = Outputs()
POLICY = "policy"  # its name beside the others


class Asked(NamedTuple):
    """What an evaluation is to do, beside playing its policy."""

    episodes: int = 100
    seed: int = 0
    baselines: Sequence[Any] = ()
    outputs: Outputs = NO_OUTPUTS
    stress: bool = False
    settings: Mapping[str, Any] = {}  # that replace the policy's own `vary`, `limits`, `limit_rate` or `track`


class _Changeable(msgspec.Struct, kw_only=True):
    vary: dict[str, Any] | None = None
    limits: dict[str | int, tuple[Finite | None, Finite | None]] | None = None
    limit_rate: LimitRate = 0.01
    track: Track = ()


def check_changeable(settings: Mapping[str, Any]) -> dict[str, Any]:
    return convert_values(Controls.completed(settings), _Changeable, "setting of an evaluation")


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
    first: Player,
    plain: EnvSource,
    asked: Asked,
    own: Mapping[str, Any] = {},
    loops: Loops = (),
    facts: Sequence[str] = (),
) -> tuple[Evaluation, dict[str, Any]]:
    """The first player's evaluation on the nominal plant, and the summary, in which the others are its `baselines`.

    `own` holds its `vary` and `limits`, and `facts` are what a report says about it.
    """
    if asked.episodes < 1 or asked.seed < 0:
        raise InputError(f"episodes must be at least 1 and seed at least 0, not {asked.episodes} and {asked.seed}.")
    outputs = asked.outputs
    _check_paths(outputs)
    given = check_changeable(asked.settings)
    if "vary" in given and not asked.stress:
        raise InputError("vary is played only by the stress trials. Add --stress.")
    source = under_conditions(plain, {**own, **given})
    loops = tracked_names(plain.spec, given["track"]) if "track" in given else loops
    players: list[Player] = []
    baselines, examiner = list(asked.baselines), plain.examiner
    if examiner and (asked.stress or outputs.report) and examiner.reference not in (first.name, *baselines):
        baselines.insert(0, examiner.reference)
    for player in (first, *(rival(one, plain, asked.seed) for one in baselines)):
        repeats = sum(other.name.rstrip("'") == player.name for other in players)
        players.append(player._replace(name=player.name + "'" * repeats))

    if outputs.video:
        record(outputs.video, plain.make, lambda make_env: first.play(make_env, 1))
    is_drawn = bool(outputs.trace or (not examiner and (outputs.plot or outputs.report)))
    played = {one.name: play(one, source.nominal, asked.episodes, loops, is_drawn) for one in players}
    if outputs.report and not asked.stress:
        played = {one.name: with_limits_settled(played[one.name], one, source.nominal) for one in players}
    ours = played[first.name]
    about = about_elements(plain.spec)
    summary: dict[str, Any] = ours.summary | {"name": first.name, "step_seconds": plain.spec.step_seconds}
    if source.limits:  # their rate is of episodes, so it means little without their length
        summary["mean_steps"] = fmean(len(episode.rewards) for episode in ours.trace.episodes)
    summary |= {"caveat": plain.caveat} if plain.caveat else {}
    summary["labels"] = {element: about.label(element) for element in ours.summary["actions"]}
    evaluations, stressed = {name: one.evaluation for name, one in played.items()}, None
    for name, theirs in list(played.items())[1:]:
        verdict = examination.against(ours.evaluation, theirs.evaluation, plain) if examiner else against(ours, theirs)
        summary.setdefault("baselines", {})[name] = theirs.summary | verdict
    if examiner:
        summary |= examination.examine(evaluations, plain)
        summary |= {"stress": examination.stress(players, plain, asked.episodes)} if asked.stress else {}
    elif asked.stress:
        stressed = stress(players, played, source, asked.episodes, loops)
        summary["stress"] = stressed.summary
        if first.name == POLICY:
            summary["stress"] |= sensor_trials(first, ours.evaluation, source)

    if outputs.trace:
        watched = [one.name for one in source.limits.each] if source.limits else []
        write_csv(outputs.trace, {name: one.trace for name, one in played.items()}, watched)
        say(f"Wrote every step to {outputs.trace}")
    if outputs.plot or outputs.report:
        from tfrl.experiments.evidence.drawing import write_examined, write_pictures  # Matplotlib is slow to load

        played_on = (
            f"Each controller played the same {asked.episodes} episodes of the simulator, those of seed {asked.seed}."
        )
        played_on += " If those left the count that decides the verdict in doubt, it played more." * bool(source.limits)
        facts = [examiner.subject if examiner else plain.title, played_on, "No real plant was run.", *facts]
        if examiner:
            draw = partial(examiner.picture, examination.as_played(evaluations))
            write_examined(outputs.plot, outputs.report, summary, draw, facts)
        else:
            write_pictures(outputs.plot, outputs.report, summary, played, stressed, source.nominal, loops, facts)
    return ours.evaluation, summary


def _check_paths(outputs: Outputs) -> None:
    if outputs.plot:
        from tfrl.support.pictures import check_picture_path

        check_picture_path(outputs.plot)
    for kind, path, endings in (("trace", outputs.trace, (".csv",)), ("report", outputs.report, (".html", ".htm"))):
        if path and (path.suffix.lower() not in endings or path.is_dir()):
            raise InputError(f"Cannot write the {kind} into {path}. Name a file that ends in {endings[0]}.")
