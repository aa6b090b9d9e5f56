"""FRAP++ (Zang et al. 2020): phases compete in pairs, through weights that no lane or phase has to itself."""

import math
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
import tensorflow as tf

from tfrl.networks.base import Layer
from tfrl.policy.actions import mask_scores
from tfrl.policy.model import Decision, Head
from tfrl.tensors.kernels import product
from tfrl.tensors.rollout import Tensors

Shapes = Mapping[str, tuple[int, int]]
DEMAND, CONTEST = 16, 20  # the widths of what describes a phase, and a pair of phases
COMPETITION = {
    "pair": (2 * DEMAND, CONTEST),
    "relation": (4, CONTEST),
    "contest": (CONTEST, CONTEST),
    "score": (CONTEST, 1),
}
_TIE = 1e-5
_FEW_VEHICLES = 3


class Weights(dict[str, tf.Tensor]):
    """The named parts of parameters [(tasks,) size]. Each task's are applied to its own rows."""

    def __init__(self, parameters: tf.Tensor, shapes: Shapes) -> None:
        self._tasks = parameters.shape[:-1]
        parts = tf.split(parameters, [math.prod(shape) for shape in shapes.values()], -1)
        for (name, shape), part in zip(shapes.items(), parts, strict=True):
            self[name] = tf.reshape(part, [*self._tasks, *shape])

    def rows(self, values: tf.Tensor, *own: int) -> tf.Tensor:
        """-> [(tasks,) all other leading axes as one, *own]."""
        return tf.reshape(values, [*self._tasks, -1, *own])

    def linear(self, name: str, inputs: tf.Tensor) -> tf.Tensor:
        return product(inputs, self[name]) + self[f"{name}_bias"]

    def layer(self, name: str, inputs: tf.Tensor) -> tf.Tensor:
        return tf.nn.leaky_relu(self.linear(name, inputs), 0.2)

    def either(self, codes: tf.Tensor, bit: tf.Tensor) -> tf.Tensor:
        return tf.where(self.rows(bit, 1) > 0.5, codes[..., 1:, :], codes[..., :1, :])


class PhaseNetwork(Layer):
    """Its parameters are one vector, so that a stack of tasks' copies is one matrix."""

    DENSE: ClassVar[Shapes]  # each has a bias too
    CODES: ClassVar[Shapes]

    def __init__(self) -> None:
        super().__init__("network")
        self.parameters = self.add_weight((sum(map(math.prod, self.shapes().values())),), "zeros", name="parameters")

    @classmethod
    def shapes(cls) -> Shapes:
        return {**cls.DENSE, **{f"{name}_bias": (1, outputs) for name, (_, outputs) in cls.DENSE.items()}, **cls.CODES}

    def initialize(self, rng: np.random.Generator) -> Self:
        bounds = {name: math.sqrt(6 / sum(shape)) for name, shape in self.DENSE.items()}
        bounds |= dict.fromkeys(self.CODES, 0.05)
        parts = [rng.uniform(-1, 1, math.prod(shape)) * bounds.get(name, 0) for name, shape in self.shapes().items()]
        self.parameters.assign(np.concatenate(parts).astype(np.float32))
        return self

    def call(self, junction: Tensors) -> tf.Tensor:
        return self.q_values(self.parameters.value, junction)

    @classmethod
    def q_values(cls, parameters: tf.Tensor, junction: Tensors, chosen: tf.Tensor | None = None) -> tf.Tensor:
        """[(tasks,) size] and entries [(tasks,) B, ...] -> [(tasks,) B, phases]. An empty phase takes no part.

        With `chosen` [(tasks,) B], only that phase is scored, which is far less work, and the last axis is 1.
        """
        raise NotImplementedError

    @staticmethod
    def error_scale(junction: Tensors) -> tf.Tensor:
        """What each decision's squared error is divided by."""
        raise NotImplementedError


class FrapHead(Head):
    """All members of a team use the same network."""

    def __init__(self, network: PhaseNetwork, team_shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.network, self._team_shape = network, tuple(team_shape)

    def call(self, features: Tensors, legal: tf.Tensor | None, state: tf.Tensor | None) -> Decision:
        scores = self.network(features)
        scores = tf.reshape(scores, [-1, *self._team_shape, scores.shape[-1]]) if self._team_shape else scores
        # Phases with equal lanes tie, but rounding would break the tie, and differently in each runtime.
        best = tf.reduce_max(mask_scores(scores, legal), -1, keepdims=True)
        return Decision(scores=tf.where(scores >= best - _TIE * tf.maximum(tf.abs(best), 1.0), best, scores))

    def member(self, index: int) -> "FrapHead":
        return FrapHead(self.network, (1,))


def of_chosen(values: tf.Tensor, chosen: tf.Tensor | None) -> tf.Tensor:
    """[..., phases, n] -> [..., 1, n], or all phases where none is chosen."""
    if chosen is None:
        return values
    return tf.reduce_sum(tf.one_hot(chosen, values.shape[-2], dtype=values.dtype)[..., None] * values, -2, True)


def compete(
    w: Weights, demand: tf.Tensor, overlap: tf.Tensor, exists: tf.Tensor, chosen: tf.Tensor | None
) -> tf.Tensor:
    """Each judged phase's scores against the other phases, summed.

    `demand` is [..., phases, DEMAND] and `exists` [..., phases, 1]. `overlap` [..., judged, phases] is positive where
    two phases let the same traffic go.
    """
    judged, phases = overlap.shape[-2:]
    # A dense layer over every pair of demands is the sum of two layers over each.
    own_half, other_half = tf.split(w["pair"], 2, -2)
    own = product(w.rows(of_chosen(demand, chosen), DEMAND), own_half) + w["pair_bias"]
    other = product(w.rows(demand, DEMAND), other_half)
    pair = tf.nn.leaky_relu(w.rows(own, judged, 1, CONTEST) + w.rows(other, 1, phases, CONTEST), 0.2)
    contest = w.layer("contest", w.rows(pair, CONTEST) * w.either(w.layer("relation", w["relation_codes"]), overlap))
    is_other = of_chosen(tf.constant(1 - np.eye(phases), demand.dtype), chosen)
    return tf.reduce_sum(w.rows(w.linear("score", contest), judged, phases) * w.rows(exists, 1, phases) * is_other, -1)


def value_and_contest(
    w: Weights, demand: tf.Tensor, overlap: tf.Tensor, exists: tf.Tensor, chosen: tf.Tensor | None
) -> tf.Tensor:
    """Each judged phase's own value, and the mean of its scores against the others. The arguments are `compete`'s."""
    judged, phases = overlap.shape[-2:]
    alone = w.rows(w.linear("value", w.rows(of_chosen(demand, chosen), DEMAND)), judged)
    rivals = tf.maximum(tf.reduce_sum(w.rows(exists, phases), -1, keepdims=True) - 1, 1)
    return alone + compete(w, demand, overlap, exists, chosen) / rivals


def scale_of_traffic(vehicles: tf.Tensor) -> tf.Tensor:
    """Returns vary more with more vehicles, and jams would otherwise drown all that quiet hours teach."""
    return (_FEW_VEHICLES + vehicles) / 10
