"""An evaluation's summary as tables and sentences, which the terminal and the page both show."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfrl.envs.conditions.limits import PASSED
from tfrl.envs.scoring import Table
from tfrl.experiments.evidence.violations import (
    allowance_text,
    bound_text,
    count_text,
    keeping_text,
    kept_text,
    peaks_text,
)

Summary = Mapping[str, Any]
_MOST_ELEMENTS = 8  # of the action
_RESTLESS = 5  # times the other controllers' moves


def players_of(summary: Summary) -> dict[str, Summary]:
    return {summary.get("name", "policy"): summary, **summary.get("baselines", {})}


def varied_players_of(summary: Summary) -> dict[str, Summary] | None:
    """On the plants that draw every variation, where those were played."""
    return summary["stress"]["trials"][-1]["controllers"] if "margins" in summary.get("stress", ()) else None


def metric_text(summary: Summary, name: str) -> str:
    """A mean alone would hide the worst episode."""
    low, high = summary.get("metric_ranges", {}).get(name, (0, 0))
    return f"{summary['metrics'][name]:.4g}" + (f" ({low:.4g} to {high:.4g})" if low < high else "")


def own_metrics(summary: Summary) -> list[str]:
    """Without those that limits add, which are shown as counts and peaks."""
    added = {
        f"{side}_{one['name']}" for one in summary.get("limits", {}).get("each", ()) for side in ("lowest", "highest")
    }
    return [name for name in summary["metrics"] if not (added and name in (PASSED, *added))]


def returns_table(summary: Summary) -> Table:
    metrics = own_metrics(summary)
    rows = [
        [name, *(_number(one[part], ".2f") for part in ("mean_return", "std_return", "lowest_return"))]
        + [metric_text(one, metric) if metric in one["metrics"] else "-" for metric in metrics]
        for name, one in players_of(summary).items()
    ]
    note = "A higher return is better." + (
        " A metric is its mean, and then its range over the episodes." if metrics else ""
    )
    return Table("Returns", ["controller", "mean return", "std", "worst", *metrics], rows, note)


def limits_table(summary: Summary) -> Table:
    plants = {"nominal": players_of(summary), "varied": varied_players_of(summary) or {}}
    rows = [
        [name, plant, count_text(limits), bound_text(limits), peaks_text(limits), kept_text(limits)]
        for plant, players in plants.items()
        for name, one in players.items()
        if (limits := one.get("limits"))
    ]
    note = (
        "The true rate is below its bound with 95% confidence. A few episodes leave doubt even if none broke a limit, "
        "so to settle one, ask for more episodes."
    )
    return Table("Limits", ["controller", "plant", "broke a limit", "rate at most", "peak", "kept"], rows, note)


def loops_table(summary: Summary) -> Table:
    time, rows = "s" if summary.get("step_seconds") else "steps", []
    for index, first in enumerate(summary.get("loops", ())):
        for name, one in players_of(summary).items():
            loop, unit = one["loops"][index], first["unit"]
            rows.append(
                [
                    f"{first['reading']}, {name}",
                    f"{loop['settled']} of {loop['responses']}",
                    _pair(loop["settling_time"], ".4g", time),
                    _pair(loop["overshoot"], ".0%"),
                    _pair(loop["final_offset"], ".2g", unit),
                    _pair(loop["integral_error"], ".4g", f"{unit}·s" if unit and time == "s" else unit or time),
                ]
            )
    note = (
        "Each figure is the median response's, or the mean episode's integral, and then the worst. A response has "
        "settled once it stays within 2% of its step, or within the sensor's noise, until the set point next changes. "
        "The worst may be that of a tiny step, or of one that the next change or the episode's end cut short."
    )
    header = ["loop", "settled", "settling time", "overshoot", "final offset", "integral error"]
    return Table("Step responses, typical / worst", header, rows, note)


def actions_table(summary: Summary) -> Table:
    players = players_of(summary)
    elements = list(dict.fromkeys(element for one in players.values() for element in one["actions"]))
    rows = [
        [
            f"{summary['labels'].get(element, element)} {name}",
            f"{moves['mean_change']:.4g}",
            f"{moves['largest_change']:.5g}",
            f"{moves['saturated']:.1%}",
        ]
        for element in elements[:_MOST_ELEMENTS]
        for name, one in players.items()
        if (moves := one["actions"].get(element))
    ]
    note = "A change is that of one step. An action is saturated within 1% of its range from a bound."
    note += f" --json has all {len(elements)} elements." if len(elements) > _MOST_ELEMENTS else ""
    return Table("Moves of the action", ["action", "mean change", "largest change", "saturated"], rows, note)


def stress_table(summary: Summary) -> Table:
    has_limits, rows = "limits" in summary, []
    for trial in summary.get("stress", {}).get("trials", ()):
        for place, (name, one) in enumerate(trial["controllers"].items()):
            row = [
                "" if place else trial["plant"],
                name,
                _number(one["mean_return"], ".2f"),
                _number(one["lowest_return"], ".2f"),
            ]
            row += [count_text(one["limits"]), peaks_text(one["limits"])] if has_limits else []
            reason = "a limit" if has_limits and not one["limits"]["met"] else one["failure"]
            outcome = ["FAILS", reason] if reason else ["holds", ""]
            rows.append([*row, str(one["terminated_episodes"]), *outcome])
    header = [
        "plant",
        "controller",
        "mean return",
        "worst",
        *(["broke a limit", "peak"] if has_limits else []),
        "ended early",
        "outcome",
        "why",
    ]
    note = (
        "A delay is in steps, and an episode's first action arrives at once. An offset is a share of the action's "
        "range, from a random step on. The last trial is that of the varied plants. A controller fails where its count "
        "is above the allowed rate, by chance or not, or where it does half as well as on the nominal plant: its error "
        "or its cost doubles, or a positive return halves."
    )
    return Table("Stress trials", header, rows, note)


def margins_table(summary: Summary) -> Table:
    margins = summary.get("stress", {}).get("margins", {})
    sweeps = list(next(iter(margins.values()), ()))
    rows = [[name, *(_margin(summary["stress"], name, sweep) for sweep in sweeps)] for name in margins]
    header = ["controller", *("delay, in steps" if sweep == "delay" else sweep.replace("_", " ") for sweep in sweeps)]
    note = (
        "A gain multiplies the command, which then stays within the action's range. So it makes no actuator stronger "
        "at its full setting. If that size is uncertain, the simulator must draw it, or take it as an argument that "
        "is named under args in the setting vary."
    )
    return Table("Margins", header, rows if sweeps else [], note if "higher_gain" in sweeps else "")


def all_tables(summary: Summary) -> list[Table]:
    if "tables" in summary:  # an examiner's
        first, second, *others = summary["tables"]
        trials = [summary["stress"]["table"]] if "stress" in summary else []
        return [Table(**table) for table in (first, second, *trials, *others)]
    nominal = [make(summary) for make in (returns_table, loops_table, actions_table)]
    if varied_players_of(summary):
        nominal = [table._replace(title=f"{table.title}, on the nominal plant") for table in nominal]
    tables = limits_table(summary), *nominal, stress_table(summary), margins_table(summary)
    return [table for table in tables if table.rows]


def verdicts(summary: Summary) -> Iterator[str]:
    """Limits first, and the varied plants after the nominal one, which no real plant equals."""
    first = next(iter(players_of(summary)))
    if "caveat" in summary:
        yield summary["caveat"]
    if summary.get("objection"):
        yield summary["objection"]
    if "limits" in summary:
        seconds, steps = summary["step_seconds"], summary["mean_steps"]
        length = f"{steps * seconds:g} s" if seconds else f"{steps:,.0f} steps"
        yield (
            f"{allowance_text(summary['limits'])} An episode lasts {length} on average, and a plant that runs for "
            "longer has more chances to break one."
        )
    varied = varied_players_of(summary)
    plants = {"nominal plant" if varied or "limits" in summary else "": players_of(summary)}
    plants |= {"varied plants": varied} if varied else {}
    for plant, players in plants.items():
        where, ours = f"On the {plant}, " if plant else "", players[first]
        if limits := ours.get("limits"):
            yield f"{where}{first} {_limits_text(limits)}"
        for name, theirs in list(players.items())[1:]:
            yield f"{where}{_comparison(first, ours, name, theirs, summary.get('cost_label'))}"
    if limits := summary.get("stress", {}).get("failed_sensor"):
        cure = "" if limits["met"] else " Choose another safe_action, or guard the plant outside the policy."
        yield f"On the nominal plant, with a sensor failed from mid-episode, the fallback {_limits_text(limits)}{cure}"
    if limits := summary.get("stress", {}).get("recovered_sensor"):
        yield f"If the sensor fails for a quarter of the episode and recovers, {first} {_limits_text(limits)}"
    if readings := standing_set_points(summary):
        yield (
            f"The set point of {', '.join(readings)} never changed during an episode, so none of this holds after a "
            "change. If it changes in service, make the simulator change it too, and train on that."
        )
    yield from _restless_actions(summary)
    yield from summary.get("remarks", ())
    if "stress" in summary:
        yield from _failures(summary["stress"], first)


def standing_set_points(summary: Summary) -> list[str]:
    """The readings whose set point no episode changed. After a change, a policy's memory is in an untried state."""
    return [loop["reading"] for loop in summary.get("loops", ()) if loop["set_point_changes"] == 0]


def _failures(stress: Summary, first: str) -> Iterator[str]:
    trials = stress["trials"]
    failed = [f"{one['plant']} ({why})" for one in trials if (why := one["controllers"][first]["failure"])]
    yield (
        f"{first} fails {len(failed)} of {len(trials)} stress trials: {'; '.join(failed)}."
        if failed
        else f"{first} holds in all {len(trials)} stress trials."
    )
    if "delay" in stress.get("margins", {}).get(first, ()):
        delays = (f"{name} {_margin(stress, name, 'delay')}" for name in stress["margins"])
        yield f"With more and more steps of delay, {'; '.join(delays)}."


def _limits_text(limits: Summary) -> str:
    return f"{keeping_text(limits)}: {count_text(limits)} episodes broke one, and the peak was {peaks_text(limits)}."


def _restless_actions(summary: Summary) -> Iterator[str]:
    (first, ours), *others = players_of(summary).items()
    for element, moves in list(ours.get("actions", {}).items())[:_MOST_ELEMENTS]:
        most = max((one["actions"].get(element, {}).get("mean_change", 0) for _, one in others), default=0)
        if most and moves["mean_change"] > _RESTLESS * most:
            yield (
                f"{first} moves {summary['labels'].get(element, element)} {moves['mean_change'] / most:.0f} times as "
                "much as any other controller. If that would wear the actuator, put a cost on moves in the reward."
            )


def _comparison(first: str, ours: Summary, name: str, theirs: Summary, cost_label: str | None) -> str:
    link = "from" if theirs["verdict"].startswith("not") else "than"
    text = f"{first} is {theirs['verdict']} {link} {name}"
    if theirs["decided_by"] == "limits":
        text += ", since it breaks a limit in {} episodes against {}".format(
            *(count_text(one["limits"]) for one in (ours, theirs))
        )
    if theirs["decided_by"] == "hazards":
        text += ", by the counts of unsafe events"
    if theirs["difference"] is not None:
        measure = f"Its saving in {cost_label} is" if cost_label else "Its return has a paired difference of"
        text += f". {measure} {theirs['difference']:+.4g} over {theirs['episodes']} episodes"
    return text + (
        ", with a 95% interval of {:+.4g} to {:+.4g}.".format(*theirs["interval"]) if theirs["interval"] else "."
    )


def _margin(stress: Summary, name: str, sweep: str) -> str:
    margin = stress["margins"][name][sweep]
    if stress["trials"][0]["controllers"][name]["failure"]:
        return "fails already on the nominal plant"
    if margin["fails_at"] is None:
        return f"holds as far as was tried, to {margin['tried_up_to']:g}"
    return f"fails at {margin['fails_at']:g} ({margin['failure']})"


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _pair(figures: Mapping[str, float] | None, form: str, unit: str = "") -> str:
    return f"{' / '.join(format(value, form) for value in figures.values())} {unit}".strip() if figures else "-"
