"""The observations that FRAP++ reads by movement. Settings depend on this, so it loads no TensorFlow."""

from tfrl.specs.env import EnvSpec

ARRIVAL_BANDS = 4  # moving vehicles are counted by how soon they will reach the stop line


def is_by_movement(spec: EnvSpec) -> bool:
    """The other way is the paper's, by lane."""
    return "observation_phase_movements" in spec.observation_leaves


def movement_shapes(movements: int, phases: int) -> dict[str, tuple[int, ...]]:
    """The entries of one light's observation."""
    of_movements = ("near", "unblocked", "queued", "speed", "waiting", "lanes", "exit_queue")
    return {
        **dict.fromkeys(of_movements, (movements,)),
        "moving": (movements, ARRIVAL_BANDS),
        "phase": (phases,),
        "phase_movements": (phases, movements),
        "protected": (phases, movements),
        "green_seconds": (1,),
        "clearance_seconds": (1,),
    }
