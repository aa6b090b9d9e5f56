"""FRAP++ (Zang et al. 2020): phases compete in pairs, through weights that no lane or phase has to itself."""

import math

import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer
from tfrl.policy.actions import mask_scores
from tfrl.policy.encoding import Encoder
from tfrl.policy.model import Decision, Head
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors.kernels import product
from tfrl.tensors.rollout import Tensors

_DENSE = {
    "count": (1, 4),
    "lane": (8, 16),
    "pair": (32, 20),
    "relation": (4, 20),
    "contest": (20, 20),
    "score": (20, 1),
}
_SHAPES = _DENSE | {f"{name}_bias": (1, outputs) for name, (_, outputs) in _DENSE.items()}
_SHAPES |= {"green_codes": (2, 4), "relation_codes": (2, 4)}
_TIE = 1e-5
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
                "right_turn [lanes] and phase_lanes [phases, lanes]. Use tfrl/Traffic-v0 or tfrl/Sumo-v0."
            )
        super().__init__(spec, normalize=False)

    def call(self, inputs: Tensors) -> Tensors:
        seen = {name: tf.cast(inputs[f"observation_{name}"], tf.float32) for name in _ENTRIES}
        flags = {name: tf.cast(values > 0.5, tf.float32) for name, values in seen.items()}
        return flags | {"count": tf.clip_by_value(seen["count"], 0.0, 1e6)}


class FrapNetwork(Layer):
    """Its 1,369 parameters are one vector, so that a stack of tasks' copies is one matrix."""

    def __init__(self) -> None:
        super().__init__("network")
        self.parameters = self.add_weight((sum(map(math.prod, _SHAPES.values())),), "zeros", name="parameters")

    def initialize(self, rng: np.random.Generator) -> "FrapNetwork":
        bounds = {name: math.sqrt(6 / sum(shape)) for name, shape in _DENSE.items()}
        bounds |= {"green_codes": 0.05, "relation_codes": 0.05}
        parts = [rng.uniform(-1, 1, math.prod(shape)) * bounds.get(name, 0) for name, shape in _SHAPES.items()]
        self.parameters.assign(np.concatenate(parts).astype(np.float32))
        return self

    def call(self, junction: Tensors) -> tf.Tensor:
        return q_values(self.parameters.value, junction)


class FrapHead(Head):
    def __init__(self, network: FrapNetwork) -> None:
        super().__init__()
        self.network = network

    def call(self, features: Tensors, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        # Phases with equal lanes tie, but rounding would break the tie, and differently in each runtime.
        scores = self.network(features)
        best = tf.reduce_max(mask_scores(scores, legal), -1, keepdims=True)
        return Decision(scores=tf.where(scores >= best - _TIE * tf.maximum(tf.abs(best), 1.0), best, scores))


def q_values(parameters: tf.Tensor, junction: Tensors, chosen: tf.Tensor | None = None) -> tf.Tensor:
    """[(tasks,) 1369] and entries [(tasks,) B, ...] -> [(tasks,) B, phases]. A phase without lanes takes no part.

    With `chosen` [(tasks,) B], only that phase meets its rivals, which is far less work, and the last axis is 1.
    """
    tasks, member = parameters.shape[:-1], junction["phase_lanes"]
    phases, lanes = member.shape[-2:]
    judged = phases if chosen is None else 1
    parts = tf.split(parameters, [math.prod(shape) for shape in _SHAPES.values()], -1)
    w = {name: tf.reshape(part, [*tasks, *shape]) for (name, shape), part in zip(_SHAPES.items(), parts, strict=True)}

    def shaped(values: tf.Tensor, *own: int) -> tf.Tensor:
        return tf.reshape(values, [*tasks, -1, *own])

    def layer(name: str, inputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.leaky_relu(product(inputs, w[name]) + w[f"{name}_bias"], 0.2)

    def either(codes: tf.Tensor, bit: tf.Tensor) -> tf.Tensor:
        return tf.where(shaped(bit, 1) > 0.5, codes[..., 1:, :], codes[..., :1, :])

    if chosen is None:
        is_judged = np.eye(phases, dtype=parameters.dtype.as_numpy_dtype)
    else:
        is_judged = tf.one_hot(chosen[..., None], phases, dtype=parameters.dtype)

    def of_judged(values: tf.Tensor) -> tf.Tensor:
        return values if chosen is None else tf.reduce_sum(is_judged[..., None] * values[..., None, :, :], -2)

    count = tf.sigmoid(shaped(junction["count"], 1) * w["count"] + w["count_bias"])
    lane = layer("lane", tf.concat([count, either(tf.sigmoid(w["green_codes"]), junction["green"])], -1))
    sizes = tf.reduce_sum(member, -1, keepdims=True)
    demand = (member / tf.maximum(sizes, 1)) @ shaped(lane, lanes, 16)
    # A dense layer over every pair of demands is the sum of two layers over each.
    own_half, rival_half = tf.split(w["pair"], 2, -2)
    own, rival = product(shaped(of_judged(demand), 16), own_half), product(shaped(demand, 16), rival_half)
    pair = tf.nn.leaky_relu(shaped(own + w["pair_bias"], judged, 1, 20) + shaped(rival, 1, phases, 20), 0.2)
    shared = tf.matmul(of_judged(member) * (1 - junction["right_turn"][..., None, :]), member, transpose_b=True)
    contest = layer("contest", shaped(pair, 20) * either(layer("relation", w["relation_codes"]), shared))
    score = shaped(product(contest, w["score"]) + w["score_bias"], judged, phases)
    rivals = shaped(tf.minimum(sizes, 1), 1, phases) * (1 - is_judged)
    return tf.reduce_sum(score * rivals, -1)
