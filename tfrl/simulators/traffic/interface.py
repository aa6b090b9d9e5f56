"""What every junction shows a policy, in either simulator. The layout is part of it, padded to a fixed size."""

from typing import Annotated

import msgspec
import numpy as np

from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec

DECISION_SECONDS = 10
QUEUE_COST = 0.25  # the reward, for each waiting vehicle
WAITING_SPEED = 0.1
USE_SUMO = (
    "The built-in simulator does not cover that. Describe the junction in SUMO's own files, and give those instead: "
    "tfrl adapt --sumocfg FILE."
)

Seconds = Annotated[int, msgspec.Meta(ge=DECISION_SECONDS, le=7 * 86_400, multiple_of=DECISION_SECONDS)]


class Padding(msgspec.Struct, frozen=True, kw_only=True):
    """A junction with more lanes or phases takes its own size."""

    max_lanes: Annotated[int, msgspec.Meta(ge=1, le=256)] = 24
    max_phases: Annotated[int, msgspec.Meta(ge=1, le=64)] = 8

    def spec_for(self, lanes: int, phases: int) -> EnvSpec:
        lanes, phases = max(lanes, self.max_lanes), max(phases, self.max_phases)
        observation: spaces.Space = {
            "count": spaces.box(0, np.inf, (lanes,)),
            "green": spaces.box(0, 1, (lanes,)),
            "phase_lanes": spaces.box(0, 1, (phases, lanes)),
            "right_turn": spaces.box(0, 1, (lanes,)),
        }
        return EnvSpec(observation, spaces.discrete(phases), masked=True)


def padded(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.pad(
        np.asarray(values, np.float32), [(0, full - own) for full, own in zip(shape, values.shape, strict=True)]
    )
