"""The paper's view of a junction: a count of vehicles and a green flag for each lane."""

from typing import ClassVar

import tensorflow as tf

from tfrl.agents.metalight.network import (
    COMPETITION,
    DEMAND,
    PhaseNetwork,
    Shapes,
    Weights,
    compete,
    of_chosen,
    scale_of_traffic,
    value_and_contest,
)
from tfrl.policy.encoding import Encoder
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors.rollout import Tensors

_ENTRIES = ("count", "green", "phase_lanes", "right_turn")


class JunctionEncoder(Encoder):
    """Gives the entries as they are, with flags as exactly 0 or 1."""

    def __init__(self, spec: EnvSpec) -> None:
        shapes = {path: leaf.shape for path, leaf in spec.observation_leaves.values() if not leaf.discrete}
        lanes = shapes.get(("count",), ())
        wanted = {(name,): (*spec.choices, *lanes) if name == "phase_lanes" else lanes for name in _ENTRIES}
        if shapes != wanted or (len(lanes), len(spec.choices), len(spec.action_leaves)) != (1, 1, 1) or spec.members:
            raise InputError(
                "frap and metalight need a junction: a Discrete action, and a Dict of the Boxes count, green and "
                "right_turn [lanes] and phase_lanes [phases, lanes]. Use tfrl/Traffic-v0, or tfrl/SumoNetwork-v0."
            )
        super().__init__(spec, normalize=False)

    def call(self, inputs: Tensors) -> Tensors:
        seen = {name: tf.cast(inputs[f"observation_{name}"], tf.float32) for name in _ENTRIES}
        flags = {name: tf.cast(values > 0.5, tf.float32) for name, values in seen.items()}
        return flags | {"count": tf.clip_by_value(seen["count"], 0.0, 1e6)}


class FrapNetwork(PhaseNetwork):
    """The paper's, with 1,369 parameters. A phase's demand is the mean over its lanes."""

    DENSE: ClassVar[Shapes] = {"count": (1, 4), "lane": (8, DEMAND), **COMPETITION}
    CODES: ClassVar[Shapes] = {"green_codes": (2, 4), "relation_codes": (2, 4)}

    @classmethod
    def q_values(cls, parameters: tf.Tensor, junction: Tensors, chosen: tf.Tensor | None = None) -> tf.Tensor:
        w = Weights(parameters, cls.shapes())
        count = tf.sigmoid(w.rows(junction["count"], 1) * w["count"] + w["count_bias"])
        lane = w.layer("lane", tf.concat([count, w.either(tf.sigmoid(w["green_codes"]), junction["green"])], -1))
        return compete(w, *_phases(w, lane, junction, chosen), chosen)

    @staticmethod
    def error_scale(junction: Tensors) -> tf.Tensor:
        """The original averages over the junction's phases."""
        return tf.maximum(tf.reduce_sum(tf.reduce_max(junction["phase_lanes"], -1), -1), 1)


class ValuedFrapNetwork(PhaseNetwork):
    """Q is the junction's value, which is a sum over its lanes, and a phase's own advantage.

    In the paper's, the contests must also carry that level, and its sigmoids cannot tell a long queue from a longer.
    """

    DENSE: ClassVar[Shapes] = {"lane": (3, DEMAND), "level": (DEMAND, 1), "value": (DEMAND, 1), **COMPETITION}
    CODES: ClassVar[Shapes] = {"relation_codes": (2, 4)}

    @classmethod
    def q_values(cls, parameters: tf.Tensor, junction: Tensors, chosen: tf.Tensor | None = None) -> tf.Tensor:
        w, count = Weights(parameters, cls.shapes()), junction["count"]
        lane = w.layer("lane", w.rows(tf.stack([0.1 * count, 0.5 * tf.sqrt(count), junction["green"]], -1), 3))
        exists = tf.reduce_max(junction["phase_lanes"], -2)
        level = tf.reduce_sum(w.rows(w.linear("level", lane), count.shape[-1]) * exists, -1, keepdims=True)
        return level + value_and_contest(w, *_phases(w, lane, junction, chosen), chosen)

    @staticmethod
    def error_scale(junction: Tensors) -> tf.Tensor:
        return scale_of_traffic(tf.reduce_sum(junction["count"], -1))


def _phases(
    w: Weights, lane: tf.Tensor, junction: Tensors, chosen: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each phase's demand, its overlaps, and whether it exists, as `compete` takes them."""
    member = junction["phase_lanes"]
    sizes = tf.reduce_sum(member, -1, keepdims=True)
    demand = (member / tf.maximum(sizes, 1)) @ w.rows(lane, member.shape[-1], DEMAND)
    judged = of_chosen(member, chosen) * (1 - junction["right_turn"][..., None, :])
    return demand, tf.matmul(judged, member, transpose_b=True), tf.minimum(sizes, 1)
