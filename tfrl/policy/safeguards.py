"""What an exported policy does about unusable input: `--check-bounds` and `--fallback`."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.policy.actions import ILLEGAL_SCORE, ActionCodec, ActionVector
from tfrl.policy.encoding import is_finite
from tfrl.policy.memory import marked
from tfrl.specs.contract import LAST_ACTION, SCORES, VALID
from tfrl.specs.elements import element_bounds, observed_leaves
from tfrl.specs.env import EnvSpec, flat_size
from tfrl.specs.safeguards import HOLD
from tfrl.tensors.rollout import Tensors


def reading_checks(spec: EnvSpec, inputs: Tensors, check_bounds: bool) -> list[tf.Tensor]:
    """Bool tensors [batch, (agents,) n] that are false where a reading is unusable."""
    checks = []
    for name, leaf in observed_leaves(spec).items():
        values = tf.reshape(inputs[name], [-1, *spec.team_shape, flat_size(spec, leaf)])
        if leaf.discrete:
            low, high = (spec.per_agent(bound).astype(np.int64) for bound in (leaf.low, leaf.high))
        else:
            values, largest = tf.cast(values, tf.float32), np.finfo(np.float32).max
            low, high = (spec.per_agent(bound).clip(-largest, largest) for bound in element_bounds({name: leaf}))
        checks.append((values >= low) & (values <= high) if check_bounds or leaf.discrete else is_finite(values))
    return checks


def with_fallback(
    spec: EnvSpec, fallback: str | Sequence[float], outputs: Tensors, memory: Tensors
) -> tuple[Tensors, Tensors]:
    """The actions with the fallback in invalid rows, and the memory, which notes the action that really leaves."""
    vector, is_valid = ActionVector(spec), outputs[VALID][..., None] > 0
    given = vector.join(outputs)
    if fallback == HOLD:
        last = memory[LAST_ACTION]
        applies, wanted = (last[..., -1:] > 0) & is_finite(last[..., :-1]), vector.clipped(last[..., :-1])
    else:
        wanted = tf.zeros_like(given) + vector.from_values(np.array(fallback))
        applies = is_finite(wanted)
    if spec.masked:
        applies &= _is_legal(spec, vector, wanted, outputs[SCORES])
    taken = tf.where(~is_valid & applies, wanted, given)
    if LAST_ACTION in memory:  # so that a limited action goes on from the fallback, where the actuator now stands
        has_moved = is_valid if fallback == HOLD else is_finite(taken[..., :1])
        memory = memory | {LAST_ACTION: tf.where(has_moved, marked(taken), memory[LAST_ACTION])}
    return vector.split(taken), memory


def _is_legal(spec: EnvSpec, vector: ActionVector, wanted: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """For each element of an action vector, whether the mask allows it."""
    codec, places = ActionCodec(spec), np.flatnonzero(vector.is_discrete).astype(np.int32)
    found = [
        tf.reduce_max(
            tf.where(tf.equal(codes[..., None], np.arange(part.shape[-1], dtype=np.float32)), part, ILLEGAL_SCORE), -1
        )
        for part, codes in zip(codec.split(scores), codec.grouped(tf.gather(wanted, places, axis=-1)), strict=True)
    ]
    decision = np.maximum(np.cumsum(vector.is_discrete, dtype=np.int32) - 1, 0)
    return (tf.gather(codec.join(found), decision, axis=-1) > ILLEGAL_SCORE / 2) | ~vector.is_discrete
