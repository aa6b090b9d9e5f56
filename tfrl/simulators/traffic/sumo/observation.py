"""What a traffic light observes by movement."""

import numpy as np

from tfrl.simulators.traffic.sumo.detectors import ARRIVALS, Readings
from tfrl.simulators.traffic.sumo.lights import Light
from tfrl.simulators.traffic.sumo.timing import Signal
from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays

_Shapes = dict[str, tuple[int, ...]]


def light_spec(movements: int, phases: int, keep_order: bool = False) -> EnvSpec:
    amounts: _Shapes = dict.fromkeys(("near", "unblocked", "queued", "speed", "waiting", "lanes"), (movements,))
    amounts |= {"moving": (movements, len(ARRIVALS)), "green_seconds": (1,), "clearance_seconds": (1,)}
    shares: _Shapes = {"exit_queue": (movements,), "phase": (phases,)} | (
        {"next_phase": (phases,)} if keep_order else {}
    )
    shares |= dict.fromkeys(("phase_movements", "protected"), (phases, movements))
    boxes = {name: spaces.box(0, np.inf if name in amounts else 1, shape) for name, shape in (amounts | shares).items()}
    return EnvSpec(dict(sorted(boxes.items())), spaces.discrete(phases), masked=True)


def observe(light: Light, signal: Signal, seen: Readings) -> Arrays:
    """The entries of `light_spec`, without padding."""
    shown, phases = seen._asdict(), np.arange(len(light.greens))
    shown |= {"next_phase": phases == signal.next_phase} if signal.rules.keep_order else {}
    del shown["leaving"]
    return shown | {
        "waiting": signal.red_seconds * (seen.queued > 0),
        "lanes": light.lanes,
        "phase": phases == signal.phase,
        "phase_movements": light.rights > 0,
        "protected": light.rights > 1,
        "green_seconds": np.array([max(signal.green_seconds, 0)]),
        "clearance_seconds": signal.clearances[signal.phase].max(keepdims=True),
    }
