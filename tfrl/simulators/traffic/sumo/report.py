"""What the report on traffic signals says, beyond what any controller's does."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.envs.scoring import Examiner, Played, Table
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.project import Project
from tfrl.simulators.traffic.sumo.record import Record
from tfrl.simulators.traffic.sumo.streets import OWN_PLAN
from tfrl.simulators.traffic.sumo.timing import Rules
from tfrl.support.scores import paired_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_VEHICLES = 5  # in an episode, for an approach to be named in the verdict
_MEASURES = {
    "charged_delay": "delay (s a vehicle)",
    "trip_time": "trip (s)",
    "queue_length": "queue (vehicles)",
    "longest_wait": "longest wait (s)",
    "unfinished": "unfinished trips",
}


class TrafficExaminer(Examiner):
    reference, cost_label = OWN_PLAN, _MEASURES["charged_delay"]
    hazards = ("intergreens_cut", "locks", "collisions", "teleports")
    by_chance = ("teleports",)  # jams arise far from any light too

    def __init__(self, project: Project, lights: Sequence[Light], rules: Sequence[Rules]) -> None:
        self.subject, self._lights, self._rules = f"the signals of {project.name.name}", lights, rules
        self._traffic_scale = project.traffic_scale

    def trials(self) -> dict[str, dict[str, Any]]:
        return {
            "a dead detector": {"dead_detectors": 1},
            "a fifth more traffic": {"traffic_scale": 1.2 * self._traffic_scale},
            "a fifth less traffic": {"traffic_scale": 0.8 * self._traffic_scale},
        }

    def tables(self, played: Mapping[str, Played]) -> list[Table]:
        return [self._network(played), self._each_light(played), self._approaches(played)]

    def remarks(self, played: Mapping[str, Played]) -> Iterator[str]:
        (name, ours), theirs = next(iter(played.items())), played.get(OWN_PLAN)
        mode = (
            "only extends or ends greens, in the plan's order"
            if self._rules[0].keep_order
            else "may run the phases in any order"
        )
        if name != OWN_PLAN:
            yield f"{name} {mode}."
        if unused := sum(len(self._unused(at, ours.records)) for at in range(len(self._lights))):
            phases = sum(len(light.greens) for light in self._lights)
            yield f"{name} never ran {unused} of the plan's {phases} green phases."
        if theirs is None or theirs is ours:
            return
        waits = (max(episode["longest_wait"] for episode in one.episodes) for one in (ours, theirs))
        yield "The longest wait was {:.0f} s under {name}, and {:.0f} s under {other}.".format(
            *waits, name=name, other=OWN_PLAN
        )
        losers = []
        for at, road in self._roads():
            (own, vehicles, _), (other, *_) = (self._on_road(at, road, one.records) for one in (ours, theirs))
            if vehicles >= _FEWEST_VEHICLES and (interval := paired_interval(own - other)) and interval[0] > 0:
                losers.append((float((own - other).mean()), f"{road} at {self._lights[at].name}"))
        if losers:
            loss, place = max(losers)
            yield (
                f"{len(losers)} of {len(self._roads())} approaches lose more time than under {OWN_PLAN}, and most of "
                f"all {place}, by {loss:.1f} s a vehicle."
            )

    def picture(self, played: Mapping[str, Played]) -> "Figure":
        from tfrl.simulators.traffic.sumo.picture import draw_lights  # Matplotlib is slow to load

        first, *others = played
        best = sorted(
            (name for name in others if name != OWN_PLAN), key=lambda name: played[name].metrics["charged_delay"]
        )
        delays = np.array([episode["charged_delay"] for episode in played[first].episodes])
        typical = int(np.abs(delays - delays.mean()).argmin())
        shown = {name: played[name].records[typical] for name in (first, OWN_PLAN, *best[:1]) if name in played}
        return draw_lights(shown, [light.name for light in self._lights], self._rules[0].decision_seconds, typical)

    def _network(self, played: Mapping[str, Played]) -> Table:
        others = list(
            dict.fromkeys(kind for one in played.values() for record in one.records for kind in record.others)
        )
        rows = [
            [
                name,
                *(_with_margin([episode[measure] for episode in one.episodes]) for measure in _MEASURES),
                *(_with_margin([own.others[kind] for own in one.records if kind in own.others]) for kind in others),
            ]
            for name, one in played.items()
        ]
        note = (
            "Each figure is the mean episode's, with its 95% interval. Delay covers whole trips, with the wait to "
            "enter. A vehicle that SUMO teleports or removes is charged as if it had stood until the end."
        )
        header = ["controller", *_MEASURES.values(), *(f"delay of {kind} (s)" for kind in others)]
        return Table("The whole network", header, rows, note)

    def _each_light(self, played: Mapping[str, Played]) -> Table:
        (name, ours), rows = next(iter(played.items())), []
        for at, light in enumerate(self._lights):
            planned = light.intergreens.seconds[light.intergreens.conflicts]
            shortest = min(record.shortest_intergreen[at] for record in ours.records)
            rows.append(
                [
                    light.name,
                    f"{planned.min()} to {planned.max()}" if planned.size else "-",
                    f"{shortest:g}" if np.isfinite(shortest) else "-",
                    f"{np.mean([record.held_seconds[at] for record in ours.records]):.0f}",
                    f"{sum(record.locks[at] for record in ours.records):g}",
                    ", ".join(map(str, self._unused(at, ours.records))) or "none",
                ]
            )
        header = [
            "light",
            "the plan's intergreens (s)",
            "shortest shown (s)",
            "all-red held (s an episode)",
            "locks",
            "phases that never ran",
        ]
        note = (
            "An intergreen is the time from the end of a green to the start of one that conflicts with it. The all-red "
            "is held while a vehicle is stranded. Green phases count from 0."
        )
        return Table(f"Each light, under {name}", header, rows, note)

    def _approaches(self, played: Mapping[str, Played]) -> Table:
        names, rows, last = list(dict.fromkeys([next(iter(played)), *played.keys() & {OWN_PLAN}])), [], -1
        for at, road in self._roads():
            delays, vehicles, waits = zip(
                *(self._on_road(at, road, played[name].records) for name in names), strict=True
            )
            row = [self._lights[at].name * (at != last), road, f"{vehicles[0]:.0f}", *map(_with_margin, delays)]
            row += [_with_margin(delays[0] - other, "+") for other in delays[1:]]
            rows.append([*row, " / ".join(f"{wait:.0f}" for wait in waits)])
            last = at
        header = ["light", "road", "vehicles", *(f"delay, {name} (s)" for name in names)]
        header += [*["difference (s)"] * (len(names) - 1), "longest wait (s)"]
        return Table(
            "Each approach", header, rows, "Delay is that within 400 m before the stop line, and 50 m after it."
        )

    def _roads(self) -> list[tuple[int, str]]:
        pairs = (
            (at, *one)
            for at, light in enumerate(self._lights)
            for one in zip(light.roads, light.is_crossing, strict=True)
        )
        return list(dict.fromkeys((at, road) for at, road, is_crossing in pairs if not is_crossing))

    def _on_road(self, at: int, road: str, records: Sequence[Record]) -> tuple[np.ndarray, float, float]:
        """Each episode's mean delay, the mean number of vehicles, and the longest wait."""
        own = np.flatnonzero(np.array(self._lights[at].roads) == road)
        delay, arrived = np.transpose([(one.delay[at, own].sum(), one.arrived[at, own].sum()) for one in records])
        return delay / np.maximum(arrived, 1), arrived.mean(), max(one.longest_wait[at, own].max() for one in records)

    def _unused(self, at: int, records: Sequence[Record]) -> list[int]:
        ran = {phase for record in records for phase in record.phases[:, at].tolist()}
        return [phase for phase in range(len(self._lights[at].greens)) if phase not in ran]


def _with_margin(values: Any, sign: str = "") -> str:
    if not len(values):
        return "-"
    interval = paired_interval(np.asarray(values))
    return f"{np.mean(values):{sign}.1f}" + (f" ± {np.ptp(interval) / 2:.1f}" if interval else "")
