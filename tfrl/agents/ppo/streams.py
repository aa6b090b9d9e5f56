"""A rollout as streams of steps: one for each agent of each environment. Tensors are [time, streams]."""

from typing import NamedTuple

import tensorflow as tf

from tfrl.agents.ppo.settings import PPOSettings
from tfrl.specs.env import ALIVE
from tfrl.tensors import seeds
from tfrl.tensors.rollout import Rollout, Tensors


class Streams(NamedTuple):
    reward: tf.Tensor
    first: tf.Tensor
    terminated: tf.Tensor
    last: tf.Tensor  # the rewards that count for this stream end here


def streams_of(rollout: Rollout, team_reward: str) -> Streams:
    """With the team's reward, an agent that leaves still answers for how the others fare until the episode ends."""
    if ALIVE not in rollout.inputs:
        return Streams(rollout.reward, rollout.first, rollout.terminated, rollout.last)
    first, last, shape = rollout.first[..., None], rollout.last[..., None], rollout.reward.shape
    if team_reward == "sum":
        terminated = last & tf.reduce_all(rollout.terminated, -1, keepdims=True)
        fields = tf.reduce_sum(rollout.reward, -1, keepdims=True), first, terminated, last
    else:
        fields = rollout.reward, first, rollout.terminated, last | (rollout.next_inputs[ALIVE] == 0)
    return Streams(*(tf.reshape(tf.broadcast_to(field, shape), [shape[0], -1]) for field in fields))


def successors(rollout: Rollout) -> Tensors:
    """A time limit sends every agent away, but each is valued as if it had stayed."""
    if ALIVE not in rollout.inputs:
        return rollout.next_inputs
    cut_short = tf.where(rollout.terminated, 0.0, rollout.inputs[ALIVE])
    return rollout.next_inputs | {ALIVE: tf.maximum(rollout.next_inputs[ALIVE], cut_short)}


def shuffled_minibatches(settings: PPOSettings, streams: int, seed: tf.Tensor) -> tf.Tensor:
    """[epochs, minibatches, rows], as places in the rollout with time and streams joined.

    With memory, whole sequences are shuffled, and a minibatch lists the first step of each, then the second, and so on.
    """
    length = settings.sequence_length
    count = settings.rollout_steps // length * streams
    size = max(1, settings.minibatch_size * (streams // settings.num_envs) // length)
    order = seeds.permutations(settings.epochs, count, seed)[:, : count // size * size]
    sequences = tf.reshape(order, [settings.epochs, -1, size])
    if length == 1:
        return sequences
    starts = sequences // streams * (length * streams) + sequences % streams
    rows = starts[:, :, None, :] + streams * tf.range(length)[:, None]
    return tf.reshape(rows, [settings.epochs, -1, length * size])
