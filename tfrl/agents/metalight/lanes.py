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
        w, member = Weights(parameters, cls.shapes()), junction["phase_lanes"]
        count = tf.sigmoid(w.rows(junction["count"], 1) * w["count"] + w["count_bias"])
        lane = w.layer("lane", tf.concat([count, w.either(tf.sigmoid(w["green_codes"]), junction["green"])], -1))
        sizes = tf.reduce_sum(member, -1, keepdims=True)
        demand = (member / tf.maximum(sizes, 1)) @ w.rows(lane, member.shape[-1], DEMAND)
        judged = of_chosen(member, chosen) * (1 - junction["right_turn"][..., None, :])
        return cls.scores(w, demand, tf.matmul(judged, member, transpose_b=True), tf.minimum(sizes, 1), chosen)

    scores = staticmethod(compete)

    @staticmethod
    def error_scale(junction: Tensors) -> tf.Tensor:
        """The original averages over the junction's phases."""
        return tf.maximum(tf.reduce_sum(tf.reduce_max(junction["phase_lanes"], -1), -1), 1)


class ValuedFrapNetwork(FrapNetwork):
    """With a value term, so that Q-values are alike at junctions with few phases and with many."""

    DENSE: ClassVar[Shapes] = {**FrapNetwork.DENSE, "value": (DEMAND, 1)}
    scores = staticmethod(value_and_contest)

    @staticmethod
    def error_scale(junction: Tensors) -> tf.Tensor:
        return scale_of_traffic(tf.reduce_sum(junction["count"], -1))
