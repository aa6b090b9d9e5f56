"""`tfrl/SumoNetwork-v0`: every light of a SUMO project as a team, each observed by its movements."""

from typing import Annotated, Any

import msgspec
import numpy as np

from tfrl.config.conversion import convert_each
from tfrl.simulators.traffic.sumo.observation import light_spec, observe
from tfrl.simulators.traffic.sumo.project import Files, GeneratedProject, Project
from tfrl.simulators.traffic.sumo.streets import Faults, Streets
from tfrl.simulators.traffic.sumo.timing import Timing
from tfrl.simulators.traffic.sumo.view import StreetView
from tfrl.specs import teams
from tfrl.specs.env import ALIVE, MASK, zeros
from tfrl.specs.spaces import Arrays

DELAY_COST = 0.02  # the reward, for each second that a vehicle loses


class Team(msgspec.Struct, frozen=True, kw_only=True):
    """Where a light has more movements or phases, all take its size."""

    signal: str | int | list[str | int] | None = None
    junctions: Annotated[int, msgspec.Meta(ge=1, le=99)] = 6  # to generate, where no file is given
    max_movements: Annotated[int, msgspec.Meta(ge=1, le=256)] = 12
    max_phases: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4


class SumoNetwork(StreetView):
    """A team with an agent for each light of a SUMO project. It needs the extra `sumo`.

    The actions are the green phases of a light's own program, and the reward is -0.02 for each second that vehicles or
    pedestrians lose there. SUMO runs in a process of its own, through libsumo, or else TraCI on a local port.

    **The observation** is by movement: the links from one road that show the same signal in every phase, or a crossing.
    A vehicle counts for the link that it will use, within 200 m of the stop line.

    - `near` and `speed` [movements]: the vehicles within 50 m, and their mean speed in m/s.
    - `unblocked` [movements]: those with no vehicle of another movement ahead in the lane.
    - `moving` [movements, 4]: moving vehicles, by whether they will arrive within 3, 6, 10 or 20 s.
    - `queued` and `waiting` [movements]: standing vehicles, and for how many seconds they have had red.
    - `exit_queue` [movements]: the share of the exit's lanes that standing vehicles fill.
    - `lanes` [movements]: the movement's lanes, where a shared one counts in part. 0 marks padding.
    - `phase` [phases]: 1 for the present phase. With `keep_order`, `next_phase` likewise marks the plan's next.
    - `phase_movements` and `protected` [phases, movements]: 1 where a phase gives green, and where that need not yield.
    - `green_seconds` and `clearance_seconds` [1]: the phase's age, and the longest change that could follow it.

    **The metrics** are also logged in training.

    - `time_loss` and `trip_time`: means over every vehicle that was due, with its wait to enter.
    - `charged_delay`: `time_loss`, where a vehicle that SUMO teleports or discards stands until the end.
    - `throughput` and `unfinished`: the trips that did and did not arrive.
    - `queue_length` and `longest_wait`: of vehicles that stand at the lights, without parked ones or buses at stops.
    - `locks`: how often a vehicle stood inside a controlled junction for a minute more than `max_green`, or for four.
    - `teleports` and `collisions`: as SUMO counts them.
    - `intergreens_cut`: the changes that were shorter than the plan allows, by the states that SUMO showed.

    **The baselines** obey the policy's timing rules, except for the first.

    - `own_plan`: the project's own programs.
    - `nearby`: the phase that lets most vehicles within 50 m go. For its first 10 s, a green goes on while it has any.
    - `actuated`: a green goes on while vehicles are less than 6 s away, up to the program's `maxDur`.
    - `max_pressure`: the phase whose movements most exceed their exits.
    - `webster`: a fixed cycle and split, from a count of one episode, with no offsets between lights.

    Args:
        sumocfg: The project. Or give `net` with `routes`, or `flow`, a table of counts, with or without `net`. Without
            files, each episode generates junctions.
        signal: The lights to control, as an id or a list. By default all are.
        begin: By default the project's.
        seconds: By default the project's, or else an hour from the first departure's minute.
        traffic_scale: Multiplies the traffic.
        dead_detectors: How many lights, drawn for each episode, lose one road's detectors after its first quarter.
        junctions: How many are generated, 6.
        max_movements: The observation's padding, 12. A larger light raises it for all.
        max_phases: Likewise, 4.
        keep_order: Only the present phase and the plan's next are allowed.
        decision_seconds: 5.
        min_green: 5 s, unless the program's `minDur` is longer. A phase for pedestrians alone keeps its whole length.
        max_green: 90 s.
        max_red: For a movement with a waiting vehicle, and for any crossing: 150 s, or what a large light needs.
        max_clearing: For how long the all-red is held while a slow vehicle is inside the junction, 10 s.
    """

    def __init__(self, **arguments: Any) -> None:
        kinds = Files, Timing, Faults, Team
        files, timing, faults, team = convert_each(arguments, kinds, "tfrl/SumoNetwork-v0 argument")
        listed = team.signal if isinstance(team.signal, list) else [team.signal]
        names = [str(name) for name in listed if name is not None]
        project = Project(files, names) if files.are_given else GeneratedProject(team.junctions, files)
        super().__init__(streets := Streets(project, timing, faults))
        # Generated junctions differ in each episode, and stay within the default size.
        least = team if files.are_given else Team()
        movements = max(team.max_movements, least.max_movements, *(len(light.movements) for light in streets.lights))
        phases = max(team.max_phases, least.max_phases, *(len(light.greens) for light in streets.lights))
        member = light_spec(movements, phases, timing.keep_order)
        self.spec = teams.team_spec({light.name: member for light in streets.lights})

    def _after(self, lost_seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -DELAY_COST * lost_seconds, np.zeros(len(lost_seconds), bool)

    def _inputs(self) -> Arrays:
        inputs, streets = zeros(self.spec.training_inputs), self._streets
        for at, (light, signal, seen) in enumerate(zip(streets.lights, streets.signals, streets.readings, strict=True)):
            shown = observe(light, signal, seen)
            shown |= {name: streets.as_detected(at, shown[name]) for name in ("near", "queued")}
            for name, values in shown.items():
                inputs[f"observation_{name}"][at][teams.corner(values.shape)] = values
            inputs[MASK][at, : len(light.greens)] = signal.legal
        inputs[ALIVE][:] = 1
        return inputs
