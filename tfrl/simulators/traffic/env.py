"""The built-in junction as a compiled environment. Each row of a batch may have its own phases and demand."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfrl.config.conversion import convert
from tfrl.envs.compiled import CompiledEnv
from tfrl.simulators.traffic import baselines
from tfrl.simulators.traffic.interface import DECISION_SECONDS, QUEUE_COST, padded
from tfrl.simulators.traffic.phases import HEADING, IS_LEFT, MOVEMENTS
from tfrl.simulators.traffic.simulator import Tracks, tick
from tfrl.simulators.traffic.tasks import HOUR, Arguments, tasks_for
from tfrl.specs.env import MASK
from tfrl.support.limits import check_memory
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Tensors

_LANES = len(MOVEMENTS)


class Junctions(NamedTuple):
    tracks: Tracks
    layout: tf.Tensor  # float [B, phases, movements]
    demand: tf.Tensor  # a row of the table of departures, or float [B, 2, movements]: made-up rates and their peaks
    phase: tf.Tensor  # int64 [B], as are the rest
    decisions: tf.Tensor
    queued: tf.Tensor  # waiting vehicles, summed over the decisions


_Step: TypeAlias = tuple[Junctions, tf.Tensor, tf.Tensor]


class Traffic(CompiledEnv):
    """The junction of the MetaLight paper, with CityFlow's car-following and a decision every 10 seconds.

    It has four arms of 300 m, each with a left and a through lane. A change of phase takes 5 s of all-red, and nothing
    limits a green or a red. Right turns, shared lanes and other vehicles are refused. The reward is -0.25 for each
    vehicle that waits.

    Lanes are in the order WT, WL, ST, SL, ET, EL, NT, NL. The phases 1 to 8 are WT+ET, ST+NT, WL+EL, SL+NL, WT+WL,
    ET+EL, ST+SL and NT+NL. The settings are `4a` 1234, `4b` 5678, `4c` 1378, `4d` 2456, `6a` 123456, `6b` 123478 (a
    guess, since it was not published), `6c` 245678, `6d` 135678, `6e` 123568, `6f` 134578 and `8`.

    **The observation** holds the layout, so one file serves any junction that fits its padding with zeros.

    - `count` [lanes]: vehicles within 290 m of the stop line.
    - `green` [lanes]: 1 if the present phase serves the lane.
    - `phase_lanes` [phases, lanes]: 1 where a phase serves a lane.
    - `right_turn` [lanes]: 1 if the lane only turns right, so that sharing it does not relate two phases.
    - `action_mask` [phases]: 1 for the phases that exist. Any other action keeps the present phase.

    **The metrics** `trip_time` and `approach_time` run from a vehicle's scheduled departure to its route's end and to
    the stop line, or else to the episode's end. There are also `throughput` and `queue_length`.

    **The baselines** are `fixed_time`, with 30 s for each phase; `max_pressure`; and `sotl`, which moves on once at
    most 3 vehicles wait at this phase and more than 6 at the others.

    Args:
        flow: CityFlow's JSON, or a CSV of counts. By default each episode makes up 700 to 2,000 vehicles an hour.
        phases: A setting, by default 8, or a list such as `[WT+ET, ST+NT]`.
        vary_phases: With no phases and no files, each episode draws a setting. It is true, except under `frap`.
        roadnet: CityFlow's JSON, for the phases and the roads' names.
        tasks: A CSV with the columns `setting`, `flow` and perhaps `split`. Flows lie beside it or in `flows/`.
        split: Each episode draws a row whose split starts with this, by default `train`.
        seconds: 3,600, or the counts' span.
        right_turns: With `skip`, counted right turns are left out and not refused.
        max_lanes: The padding, 24.
        max_phases: Likewise, 8.
    """

    baselines = ("fixed_time", *baselines.RESPONSIVE)
    cost_metric = "trip_time"

    def __init__(self, **arguments: Any) -> None:
        given = convert(arguments, Arguments, "tfrl/Traffic-v0 argument")
        self.tasks = tasks = tasks_for(given)
        self.spec = given.spec_for(_LANES, max(len(task.layout) for task in tasks))
        self._layouts = np.stack([padded(task.layout, (self.spec.choices[0], _LANES)) for task in tasks])
        tables = [task.departures for task in tasks if task.departures is not None]
        seconds = max((table.shape[1] for table in tables), default=given.seconds or HOUR)
        self.step_limit, self._table = seconds // DECISION_SECONDS, None
        if tables:
            self._draws = np.array([len(table) for table in tables])
            check_memory(4 * int(self._draws.sum()) * seconds * _LANES, "The demand", "Use fewer or shorter tasks.")
            joined = np.concatenate([padded(table, (len(table), seconds, _LANES)) for table in tables])
            self._table = tf.Variable(joined.reshape(-1, DECISION_SECONDS, _LANES), trainable=False)

    def reset(self, seed: tf.Tensor, batch: int) -> Junctions:
        return self.start(seeds.integers([batch], seeds.fold(seed, 0), len(self.tasks)), seeds.fold(seed, 1))

    def start(self, task: tf.Tensor, seed: tf.Tensor) -> Junctions:
        """Empty roads at the junctions with these numbers."""
        batch = task.shape[0]
        if self._table is None:
            demand = _made_up_rates(seed, batch)
        else:
            draw = tf.cast(seeds.integers([batch], seed, tf.gather(self._draws, task)), tf.int64)
            demand = tf.gather(np.cumsum(self._draws) - self._draws, task) + draw
        return Junctions(
            Tracks.empty(batch), tf.gather(self._layouts, task), demand, *[tf.zeros([batch], tf.int64)] * 3
        )

    def observe(self, state: Junctions) -> Tensors:
        shown = {"count": self._counts(state), "green": _lanes_of(state, state.phase), "phase_lanes": state.layout}
        shown["right_turn"] = tf.zeros_like(shown["count"])
        extra = self.spec.policy_inputs["observation_count"].shape[0] - _LANES
        inputs = {
            f"observation_{name}": tf.pad(values, [[0, 0]] * (values.shape.rank - 1) + [[0, extra]])
            for name, values in shown.items()
        }
        return inputs | {MASK: tf.reduce_max(state.layout, -1)}

    def step(self, state: Junctions, action: Tensors, seed: tf.Tensor) -> _Step:
        phase = tf.where(tf.reduce_max(_lanes_of(state, action["action"]), -1) > 0, action["action"], state.phase)
        lanes, goes_on = _lanes_of(state, phase) > 0, (phase == state.phase)[:, None]
        return self._run(state, phase, lambda second: lanes & (goes_on | (second >= baselines.CLEARANCE_SECONDS)), seed)

    def baseline_step(self, name: str, state: Junctions, seed: tf.Tensor) -> _Step:
        if name in baselines.RESPONSIVE:
            return super().baseline_step(name, state, seed)
        now, phases = DECISION_SECONDS * state.decisions, baselines.phase_count(state.layout)

        def green(second: tf.Tensor) -> tf.Tensor:
            phase, is_on = baselines.fixed_time(now + second, phases)
            return (_lanes_of(state, phase) > 0) & is_on[:, None]

        return self._run(state, baselines.fixed_time(now + DECISION_SECONDS, phases)[0], green, seed)

    def baseline_action(self, name: str, state: Junctions, seed: tf.Tensor) -> Tensors:
        if name not in baselines.RESPONSIVE:
            end = DECISION_SECONDS * (state.decisions + 1)
            return {"action": baselines.fixed_time(end, baselines.phase_count(state.layout))[0]}
        # Two movements feed each road out, which has two lanes.
        ahead = tf.cast(state.tracks.leaving, tf.float32) @ np.equal.outer(HEADING, HEADING).astype(np.float32) / 2
        waiting = tf.cast(state.tracks.waiting, tf.float32)
        seen = baselines.Readings(state.layout, state.phase, waiting, self._counts(state) - ahead)
        return {"action": baselines.RESPONSIVE[name](seen)}

    def metrics(self, state: Junctions) -> Tensors:
        tracks = state.tracks
        trip, approach, crossed, departed = (
            tf.reduce_sum(part, -1)
            for part in (tracks.trip_seconds, tracks.approach_seconds, tracks.crossed, tracks.departed)
        )
        times = {"trip_time": trip / tf.maximum(departed, 1), "approach_time": approach / tf.maximum(departed, 1)}
        return times | {"throughput": crossed, "queue_length": state.queued / tf.maximum(state.decisions, 1)}

    def render(self, state: Junctions) -> np.ndarray:
        from tfrl.simulators.traffic.picture import draw

        tracks, shown = state.tracks, (_lanes_of(state, state.phase), state.tracks.occupied)
        green, occupied, place, speed = (part[0].numpy() for part in (*shown, tracks.place, tracks.speed))
        return draw(green > 0, occupied, place, speed, DECISION_SECONDS * int(state.decisions[0]))

    def _counts(self, state: Junctions) -> tf.Tensor:
        return tf.cast(state.tracks.admitted - state.tracks.crossed, tf.float32)

    def _run(
        self, state: Junctions, phase: tf.Tensor, green: Callable[[tf.Tensor], tf.Tensor], seed: tf.Tensor
    ) -> _Step:
        departures = tf.cast(self._departures(state, seed), tf.int64)
        _, tracks = tf.while_loop(
            lambda second, _: second < DECISION_SECONDS,
            lambda second, tracks: (second + 1, tick(tracks, departures[:, second], green(second))),
            (tf.constant(0, tf.int64), state.tracks),
        )
        waiting = tf.reduce_sum(tracks.waiting, -1)
        state = state._replace(tracks=tracks, phase=phase, decisions=state.decisions + 1, queued=state.queued + waiting)
        return state, -QUEUE_COST * tf.cast(waiting, tf.float32), tf.zeros_like(phase, tf.bool)

    def _departures(self, state: Junctions, seed: tf.Tensor) -> tf.Tensor:
        """[B, DECISION_SECONDS, movements]."""
        if self._table is not None:
            return tf.gather(self._table.value(), state.demand * self.step_limit + state.decisions)
        rate, peak = tf.unstack(state.demand, axis=1)
        hours = tf.cast(state.decisions, tf.float32)[:, None] * (DECISION_SECONDS / HOUR)
        rate *= 1 + 0.2 * tf.cos(2 * math.pi * (hours - peak))
        return seeds.uniform([rate.shape[0], DECISION_SECONDS, _LANES], seed) < rate[:, None]


def _lanes_of(state: Junctions, phase: tf.Tensor) -> tf.Tensor:
    return tf.gather(state.layout, phase, batch_dims=1)


def _made_up_rates(seed: tf.Tensor, batch: int) -> tf.Tensor:
    """700 to 2,000 vehicles an hour, in uneven approaches, of which 10% to 35% turn left."""
    size, weight, left, peak = tf.unstack(tf.repeat(seeds.uniform([4, batch, 4], seed), 2, -1))
    left = 0.1 + 0.25 * left
    share = (0.7 + weight) * tf.where(IS_LEFT, left, 1 - left)
    rate = (700 + 1300 * size[:, :1]) / HOUR * share / tf.reduce_sum(share, -1, keepdims=True)
    return tf.stack([rate, peak], 1)
