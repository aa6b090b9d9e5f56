"""What a traffic light observes by movement: the contract between SUMO's network and FRAP++."""

import numpy as np

from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec

_Shapes = dict[str, tuple[int, ...]]
ARRIVALS = (3, 6, 10, 20)  # moving vehicles are counted by the seconds that they need to reach the stop line


def light_spec(movements: int, phases: int) -> EnvSpec:
    amounts: _Shapes = dict.fromkeys(("near", "unblocked", "queued", "speed", "waiting", "lanes"), (movements,))
    amounts |= {"moving": (movements, len(ARRIVALS)), "green_seconds": (1,), "clearance_seconds": (1,)}
    shares: _Shapes = {"exit_queue": (movements,), "phase": (phases,)}
    shares |= dict.fromkeys(("phase_movements", "protected"), (phases, movements))
    boxes = {name: spaces.box(0, np.inf if name in amounts else 1, shape) for name, shape in (amounts | shares).items()}
    return EnvSpec(dict(sorted(boxes.items())), spaces.discrete(phases), masked=True)


def is_by_movement(spec: EnvSpec) -> bool:
    return "observation_phase_movements" in spec.observation_leaves
