"""`evaluate --stress`: every controller on the same mismatched plants, and the gain and delay at which each fails."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.config.settings import MISMATCH
from tfrl.envs.conditions.source import Conditioned
from tfrl.experiments.evidence.trials import Loops, Played, Player, against, play, with_limits_settled
from tfrl.experiments.evidence.violations import count_text
from tfrl.specs.elements import about_elements, element_names, observed_leaves
from tfrl.specs.tracked import places_of
from tfrl.support.errors import InputError
from tfrl.support.text import say

NOMINAL, TOGETHER = "nominal", "all together"
SWEEPS: dict[str, tuple[str, Sequence[float]]] = {
    "higher_gain": ("gain", (1.1, 1.2, 1.3, 1.5, 1.75, 2, 2.5, 3, 4)),
    "lower_gain": ("gain", (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)),
    "delay": ("delay", (1, 2, 3, 4, 6, 8, 12)),
}


class Stress(NamedTuple):
    summary: dict[str, Any]
    source: Conditioned  # with every change drawn for each episode
    together: dict[str, Played]  # on that


def stress(
    players: Sequence[Player], nominal: Mapping[str, Played], source: Conditioned, episodes: int, loops: Loops
) -> Stress:
    """`source` holds the run's `vary`. What that leaves out of a gain, a delay and an offset is as in `control`."""
    if source.spec.members:
        raise InputError("--stress varies one plant, and this environment has a team. Drop the flag.")
    vary = _usual_for(source) | {
        kind: one for kind, one in (source.conditions.get("vary") or {}).items() if one is not None
    }
    known: dict[tuple[str, str], dict[str, Any]] = {}

    def trial(player: Player, change: Mapping[str, Any]) -> dict[str, Any]:
        if (key := (player.name, repr(change))) not in known:
            known[key] = _with_failure(play(player, source.varied(change), episodes, loops), nominal[player.name])
        return known[key]

    rows = [
        {"plant": NOMINAL, "vary": {}, "controllers": {name: _with_failure(one, one) for name, one in nominal.items()}}
    ]
    for label, change in _one_at_a_time(vary, source):
        say(f"Stress: {label}")
        rows.append({"plant": label, "vary": change, "controllers": {one.name: trial(one, change) for one in players}})
    say(f"Stress: {TOGETHER}")
    varied = source.varied(vary)
    together = {one.name: with_limits_settled(play(one, varied, episodes, loops, True), one, varied) for one in players}
    first, *others = together
    results = {name: _with_failure(one, nominal[name]) for name, one in together.items()}
    for name in others:
        results[name] |= against(together[first], together[name])
    rows.append({"plant": TOGETHER, "vary": vary, "controllers": results})

    margins: dict[str, dict[str, Any]] = {player.name: {} for player in players}
    for player in players:
        for sweep, (kind, values) in SWEEPS.items():
            if kind in vary:
                say(f"Margins: {sweep.replace('_', ' ')}, until {player.name} fails")
                failures = ((value, trial(player, {kind: value})["failure"]) for value in values)
                value, failure = next((one for one in failures if one[1]), (None, None))
                margins[player.name][sweep] = {"fails_at": value, "failure": failure, "tried_up_to": values[-1]}
    return Stress({"trials": rows, "margins": margins}, varied, together)


def _usual_for(source: Conditioned) -> dict[str, Any]:
    boxes = [leaf for leaf in source.spec.action_leaves.values() if leaf.dtype.kind == "f"]
    fits = {
        "gain": boxes,
        "offset": boxes and all((one.high - one.low < 1e18).all() for one in boxes),
        "delay": not source.spec.masked,
    }
    return {kind: value for kind, value in MISMATCH.items() if fits[kind]}


def _one_at_a_time(vary: Mapping[str, Any], source: Conditioned) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each change at the ends of its range, and then the highest gain with the longest delay."""
    for gain in _ends(vary.get("gain", 1), neutral=1):
        yield f"gain {gain:g}", {"gain": gain}
    for delay in sorted({1, *_ends(vary["delay"])}) if "delay" in vary else ():
        yield f"delay {delay:g}", {"delay": delay}
    for offset in _ends(vary.get("offset", 0), is_symmetric=True):
        yield f"offset {100 * offset:+g}%", {"offset": [offset, offset]}
    about, elements = about_elements(source.spec), element_names(observed_leaves(source.spec))
    for kind in ("noise", "bias"):
        for key, given in vary.get(kind, {}).items():
            places = places_of(source.spec, key, kind)
            name = about.name(elements[places[0]]) if len(places) == 1 else key
            for size in _ends(given, is_symmetric=True) if kind == "bias" else _ends(given)[-1:]:
                yield f"{kind} {size:g} on {name}", {kind: {key: [size, size]}}
    for name, given in vary.get("args", {}).items():
        for value in _ends(given, neutral=None):
            yield f"{name} {value:g}", {"args": {name: value}}
    gains, delays = _ends(vary.get("gain", 1), neutral=1), _ends(vary.get("delay", 0))
    if gains and delays:
        yield f"gain {gains[-1]:g} with delay {delays[-1]:g}", {"gain": gains[-1], "delay": delays[-1]}


def _ends(given: Any, neutral: float | None = 0, is_symmetric: bool = False) -> list[Any]:
    ends = list(map(int, given)) if isinstance(given, Mapping) else np.array(given, object).ravel().tolist()
    return sorted({*ends, *([-ends[0]] if is_symmetric and len(ends) == 1 else [])} - {neutral})


def _with_failure(played: Played, nominal: Played) -> dict[str, Any]:
    """A controller fails where it breaks a limit too often, or does only half as well as it does on the model."""
    summary, usual, failure = played.summary, nominal.summary, None
    loops = zip(summary.get("loops", ()), usual.get("loops", ()), strict=True)
    if (limits := summary.get("limits")) and not limits["met"]:
        failure = f"{count_text(limits)} episodes break a limit"
    elif any(one["integral_error"]["mean"] > 2 * own["integral_error"]["mean"] for one, own in loops):
        failure = "its error doubles"
    elif (mean := nominal.evaluation.returns.mean()) and played.evaluation.returns.mean() < min(2 * mean, mean / 2):
        failure = "its return halves" if mean > 0 else "its cost doubles"
    return summary | {"failure": failure}
