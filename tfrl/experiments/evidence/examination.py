"""The evidence of an environment that has an `Examiner`: its hazards, its own stress trials, and its own tables."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfrl.envs.scoring import Examiner, Played, Table
from tfrl.envs.source import EnvSource
from tfrl.experiments.evidence.trials import Player, judged
from tfrl.support.scores import counts_differ
from tfrl.support.text import say
from tfrl.training.evaluation import Evaluation

_FAILS_AT = 1.25  # times the reference's cost in the same trial


def as_played(evaluations: Mapping[str, Evaluation]) -> dict[str, Played]:
    return {name: Played(one.metrics, one.records, one.episode_metrics) for name, one in evaluations.items()}


def against(ours: Evaluation, theirs: Evaluation, source: EnvSource) -> dict[str, Any]:
    """How much less the first costs in an episode, and which is better. Hazards come first."""
    assert source.examiner and source.cost_metric
    more, fewer = _excess(ours, theirs, source.examiner), _excess(theirs, ours, source.examiner)
    savings = _each(theirs, source.cost_metric) - _each(ours, source.cost_metric)
    return judged(savings, source.cost_metric, "hazards", -1 if more else int(bool(fewer)))


def examine(evaluations: Mapping[str, Evaluation], source: EnvSource) -> dict[str, Any]:
    """For the summary. Its `objection` is why the first controller must not be put to use, if there is a reason."""
    examiner, played = source.examiner, as_played(evaluations)
    assert examiner
    (name, ours), objection = next(iter(evaluations.items())), None
    if (theirs := evaluations.get(examiner.reference)) and (hazards := _excess(ours, theirs, examiner)):
        counts = (
            f"{hazard.replace('_', ' ')} in {_episodes_with(ours, hazard)} of {len(ours.returns)} episodes, against "
            f"{_episodes_with(theirs, hazard)} under {examiner.reference}"
            for hazard in hazards
        )
        objection = f"The {name} had {'; and '.join(counts)}. Train for longer, or with another seed."
    rows = [[name, *_hazard_cells(one, examiner)] for name, one in evaluations.items()]
    note = f"Each is the count in all {len(ours.returns)} episodes, and then the episodes that had any."
    hazard_table = Table("Safety", ["controller", *(one.replace("_", " ") for one in examiner.hazards)], rows, note)
    return {
        "objection": objection,
        "cost_label": examiner.cost_label,
        "remarks": list(examiner.remarks(played)),
        "tables": [table._asdict() for table in (hazard_table, *examiner.tables(played))],
    }


def stress(players: Sequence[Player], source: EnvSource, episodes: int) -> dict[str, Any]:
    """The first of the players in each of the examiner's trials, beside the reference."""
    examiner, cost = source.examiner, source.cost_metric
    assert examiner and cost
    pair = {player.name: player for player in players if player is players[0] or player.name == examiner.reference}
    trials, rows = [], []
    for label, changes in examiner.trials().items():
        say(f"Stress: {label}")
        found = {name: player.play(partial(source.make, changes), episodes) for name, player in pair.items()}
        theirs, controllers = found.get(examiner.reference), {}
        for place, (name, one) in enumerate(found.items()):
            failure = None
            if theirs and (hazards := _excess(one, theirs, examiner)):
                failure = f"it has more {' and '.join(hazards).replace('_', ' ')} than {examiner.reference}"
            elif theirs and one.metrics[cost] > _FAILS_AT * theirs.metrics[cost]:
                failure = f"its {cost} is over {_FAILS_AT:g} times that of {examiner.reference}"
            controllers[name] = one.summary() | {"failure": failure}
            outcome = "" if one is theirs else "FAILS" if failure else "holds"
            rows.append(
                ["" if place else label, name, f"{one.metrics[cost]:.1f}", *_hazard_cells(one, examiner), outcome]
            )
        trials.append({"plant": label, "env_args": dict(changes), "controllers": controllers})
    header = ["trial", "controller", examiner.cost_label, *(one.replace("_", " ") for one in examiner.hazards), ""]
    note = f"A controller fails where it is less safe than {examiner.reference}, or costs {_FAILS_AT:g} times as much."
    return {"trials": trials, "table": Table("Stress trials", header, rows, note)._asdict()}


def _each(evaluation: Evaluation, metric: str) -> np.ndarray:
    return np.array([episode[metric] for episode in evaluation.episode_metrics])


def _episodes_with(evaluation: Evaluation, hazard: str) -> int:
    return int(np.count_nonzero(_each(evaluation, hazard)))


def _hazard_cells(evaluation: Evaluation, examiner: Examiner) -> list[str]:
    counts = ((_each(evaluation, hazard).sum(), _episodes_with(evaluation, hazard)) for hazard in examiner.hazards)
    return [f"{total:g} in {episodes}" if total else "0" for total, episodes in counts]


def _excess(ours: Evaluation, theirs: Evaluation, examiner: Examiner) -> list[str]:
    """The hazards that more of the first's episodes had. One that comes by chance must pass Fisher's exact test."""
    found, count = [], len(ours.returns)
    for hazard in examiner.hazards:
        own, other = _episodes_with(ours, hazard), _episodes_with(theirs, hazard)
        if own > other and (hazard not in examiner.by_chance or counts_differ((own, count), (other, count), "greater")):
            found.append(hazard)
    return found
