"""An inline water heater in TensorFlow operations, which therefore trains wholly inside XLA.

The outlet must follow a set point, through the element's lag, a dead time of 6 to 10 s, and noisy sensors. The set
point and the flow each change once in an episode. The tank, the element and the inlet differ between episodes, unseen.

tfrl check examples/compiled_heater.py:Heater
tfrl train --env examples/compiled_heater.py:Heater
"""

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl
from tfrl import seeds

Tensors = dict[str, tf.Tensor]
SECONDS, MOST_WATTS, HEAT_CAPACITY = 2.0, 12_000.0, 4186.0  # a step; the element's limit; water's, in J/(kg K)
UNITS = {"outlet": "K", "set_point": "K", "flow": "m3/s", "previous_command": "W", "command": "W"}
LONGEST_DELAY = 5  # steps
# What each episode draws, uniformly. Flows are in kg/s, and the two changes come at these steps.
RANGES = {
    "kilograms": (2.5, 5.0),
    "efficiency": (0.8, 1.0),
    "inlet": (283, 295),
    "lag_seconds": (4, 10),
    "delay": (3, LONGEST_DELAY + 1),
    "first_flow": (0.03, 0.05),
    "second_flow": (0.03, 0.05),
    "flow_changes": (40, 170),
    "first_target": (310, 328),
    "second_target": (310, 328),
    "target_changes": (70, 130),
    "first_error": (-10, 5),
}


class Heater(tfrl.CompiledEnv):
    observation_space = Box(np.float32([273, 273, 0, 0]), np.float32([400, 373, 1e-4, MOST_WATTS]))
    action_space = Box(0, MOST_WATTS, (1,))
    observation_names, action_names = ("outlet", "set_point", "flow", "previous_command"), ("command",)
    units, step_seconds = UNITS, SECONDS
    safe_action = 0  # a failed sensor turns the element off
    step_limit = 200

    def __init__(self, move_penalty: float = 0.5) -> None:
        self.move_penalty = move_penalty

    def reset(self, seed: tf.Tensor, batch: int) -> Tensors:
        low, high = np.float32(list(RANGES.values())).T
        draws = seeds.uniform([batch, len(RANGES)], seeds.fold(seed, 0), low, high)
        state = dict(zip(RANGES, tf.unstack(draws, axis=1), strict=True))
        state |= {name: tf.floor(state[name]) for name in ("delay", "flow_changes", "target_changes")}
        outlet = state["first_target"] + state["first_error"]
        steady_watts = state["first_flow"] * HEAT_CAPACITY * (outlet - state["inlet"]) / state["efficiency"]
        return state | {
            "outlet": outlet,
            "element_watts": steady_watts,
            "commands": tf.repeat(steady_watts[:, None], LONGEST_DELAY, 1),  # the newest first
            "noise": seeds.normal([batch, 2], seeds.fold(seed, 1)),
            **dict.fromkeys(("steps", "error", "summed_error", "summed_moves"), tf.zeros(batch)),
        }

    def observe(self, state: Tensors) -> Tensors:
        readings = [
            tf.minimum(state["outlet"] + 0.1 * state["noise"][:, 0], 400),
            present(state, "target"),
            present(state, "flow") / 1000 * (1 + 0.01 * state["noise"][:, 1]),
            tf.minimum(state["commands"][:, 0], MOST_WATTS),
        ]
        return {"observation": tf.stack(readings, 1)}

    def step(self, state: Tensors, action: Tensors, seed: tf.Tensor) -> tuple[Tensors, tf.Tensor, tf.Tensor]:
        command, commands = tf.clip_by_value(action["action"], 0, MOST_WATTS), state["commands"]
        arriving = tf.gather(commands, tf.cast(state["delay"], tf.int32) - 1, batch_dims=1)
        watts = state["element_watts"] + SECONDS / state["lag_seconds"] * (arriving - state["element_watts"])
        carried_away = present(state, "flow") * HEAT_CAPACITY * (state["outlet"] - state["inlet"])
        warming = (state["efficiency"] * watts - carried_away) / (state["kilograms"] * HEAT_CAPACITY)
        outlet = state["outlet"] + SECONDS * warming
        error, move = tf.abs(outlet - present(state, "target")), tf.abs(command[:, 0] - commands[:, 0])
        following = state | {
            "outlet": outlet,
            "element_watts": watts,
            "commands": tf.concat([command, commands[:, :-1]], 1),
            "noise": seeds.normal(state["noise"].shape, seed),
            "steps": state["steps"] + 1,
            "error": error,
            "summed_error": state["summed_error"] + error,
            "summed_moves": state["summed_moves"] + move,
        }
        reward = -error / 5 - self.move_penalty * move / MOST_WATTS
        return following, reward, tf.zeros_like(reward, tf.bool)  # only the time limit ends an episode

    def metrics(self, state: Tensors) -> Tensors:
        return {
            "mae_K": state["summed_error"] / state["steps"],
            "move_W": state["summed_moves"] / state["steps"],
            "final_error_K": state["error"],
        }


def present(state: Tensors, name: str) -> tf.Tensor:
    """The flow or the target. Each episode of the batch is at its own step, so this is no Python `if`."""
    return tf.where(state["steps"] < state[f"{name}_changes"], state[f"first_{name}"], state[f"second_{name}"])
