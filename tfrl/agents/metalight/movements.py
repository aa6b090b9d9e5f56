"""FRAP++ for real junctions: it reads each movement's detectors, and tells a protected green from a permissive one."""

from typing import ClassVar

import tensorflow as tf

from tfrl.agents.metalight.network import (
    COMPETITION,
    DEMAND,
    PhaseNetwork,
    Shapes,
    Weights,
    of_chosen,
    scale_of_traffic,
    value_and_contest,
)
from tfrl.agents.metalight.observations import ARRIVAL_BANDS, movement_shapes
from tfrl.policy.encoding import Encoder
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors.rollout import Tensors

_FEATURES, _WIDTH = 13 + ARRIVAL_BANDS, 32
_NO_VALUE = -1e4
_RIGHTS = 3  # red, permissive and protected


class MovementEncoder(Encoder):
    """Gives features of about unit size, with a row for each light: a team's axis joins the batch."""

    def __init__(self, spec: EnvSpec) -> None:
        self._shapes = _own_shapes(spec)
        wanted = movement_shapes(self._shapes.get("near", (1,))[-1], max(spec.choices, default=1))
        wanted |= {"next_phase": wanted["phase"]} if "next_phase" in self._shapes else {}
        if self._shapes != wanted or (len(spec.choices), len(spec.action_leaves)) != (1, 1):
            raise InputError(f"frap and metalight need a Discrete action, and Boxes of these shapes: {wanted}.")
        super().__init__(spec, normalize=False)

    def call(self, inputs: Tensors) -> Tensors:
        seen = {
            name: tf.clip_by_value(tf.reshape(inputs[f"observation_{name}"], [-1, *shape]), 0.0, 1e3)
            for name, shape in self._shapes.items()
        }
        flags = seen["phase"], seen["phase_movements"], seen["protected"]
        phase, green, protected = (tf.cast(values > 0.5, tf.float32) for values in flags)
        exists = tf.cast(seen["lanes"] > 0, tf.float32)
        columns = [
            # The first vehicle matters more than the twentieth.
            *(0.5 * tf.sqrt(seen[name]) for name in ("near", "unblocked", "queued")),
            0.05 * seen["queued"],
            0.1 * seen["near"] / tf.maximum(seen["lanes"], 0.3),
            0.1 * seen["speed"],
            0.01 * seen["waiting"],
            0.5 * seen["lanes"],
            seen["exit_queue"],
            *(tf.reduce_sum(phase[..., None] * rights, -2) for rights in (green, protected)),
            exists * tf.minimum(seen["green_seconds"], 30.0) / 30,
            exists * 0.2 * seen["clearance_seconds"],
        ]
        in_order = {"next_phase": tf.cast(seen["next_phase"] > 0.5, tf.float32)} if "next_phase" in seen else {}
        return in_order | {
            "features": tf.concat([tf.stack(columns, -1), 0.5 * tf.sqrt(seen["moving"])], -1),
            "exists": exists,
            "green": green,
            "protected": protected * green,
            "phase": phase,
            "vehicles": tf.reduce_sum(seen["queued"] + tf.reduce_sum(seen["moving"], -1), -1),
        }


class MovementNetwork(PhaseNetwork):
    """A phase's demand is the sum, over all movements, of what each makes of the signal that the phase shows it."""

    DENSE: ClassVar[Shapes] = {
        "reading": (_FEATURES, _WIDTH),
        "movement": (_WIDTH, _WIDTH),
        "junction": (_WIDTH, _WIDTH),
        "rights": (_WIDTH, _RIGHTS * DEMAND),
        "value": (DEMAND, 1),
        **COMPETITION,
    }
    CODES: ClassVar[Shapes] = {"phase_codes": (2, DEMAND), "relation_codes": (2, 4)}

    @classmethod
    def q_values(cls, parameters: tf.Tensor, junction: Tensors, chosen: tf.Tensor | None = None) -> tf.Tensor:
        w, green, protected = Weights(parameters, cls.shapes()), junction["green"], junction["protected"]
        (phases, movements), exists = green.shape[-2:], junction["exists"][..., None]
        read = w.layer("reading", w.rows(junction["features"], _FEATURES))
        everyone = w.linear("junction", 0.125 * tf.reduce_sum(w.rows(read, movements, _WIDTH) * exists, -2))
        own = w.rows(w.linear("movement", read), movements, _WIDTH)
        movement = tf.nn.leaky_relu(own + everyone[..., None, :], 0.2)
        under = w.rows(w.linear("rights", w.rows(movement, _WIDTH)), movements, _RIGHTS * DEMAND) * exists
        shown = tf.reshape(tf.stack([1 - green, green - protected, protected], -1), [-1, phases, movements * _RIGHTS])
        demand = w.rows(shown, phases, movements * _RIGHTS) @ w.rows(under, movements * _RIGHTS, DEMAND)
        demand += w.rows(w.either(w["phase_codes"], junction["phase"]), phases, DEMAND)
        is_phase = tf.reduce_max(green, -1, keepdims=True)
        if "next_phase" not in junction:
            return value_and_contest(
                w, demand, tf.matmul(of_chosen(green, chosen), green, transpose_b=True), is_phase, chosen
            )
        values = value_and_contest(w, demand, tf.matmul(green, green, transpose_b=True), is_phase, None)
        # In a fixed order the next phase is the way to all the others, so it is worth as much as the best of them.
        others = tf.where(is_phase[..., 0] > junction["phase"], values, _NO_VALUE)
        values = tf.where(junction["next_phase"] > 0, tf.reduce_max(others, -1, keepdims=True), values)
        return of_chosen(values[..., None], chosen)[..., 0]

    @staticmethod
    def error_scale(junction: Tensors) -> tf.Tensor:
        return scale_of_traffic(junction["vehicles"])


def _own_shapes(spec: EnvSpec) -> dict[str, tuple[int, ...]]:
    leaves = spec.observation_leaves.values()
    return {"_".join(map(str, path)): leaf.shape[len(spec.team_shape) :] for path, leaf in leaves if not leaf.discrete}
