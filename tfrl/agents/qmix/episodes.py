"""Replay of episodes: one ring of steps, and one that says where each episode lies in it."""

import math
from typing import NamedTuple

import tensorflow as tf

from tfrl.agents.qmix.settings import QMIXSettings
from tfrl.learning.replay import Ring
from tfrl.specs.env import ALIVE, EnvSpec, TensorInfo
from tfrl.tensors.loops import join_leading, scan, where_rows
from tfrl.tensors.rollout import Rollout, Tensors
from tfrl.tensors.variables import State

_HINT = "Lower buffer_episodes or episode_steps."


class Episodes(NamedTuple):
    """A batch, padded to T steps, with time first."""

    inputs: Tensors  # [T + 1, B, ...]; an episode's last successor follows its last step
    chosen: tf.Tensor  # int64 [T, B, agents]
    reward: tf.Tensor  # [T, B], the team's
    length: tf.Tensor  # int64 [B]: the steps that are real
    terminal: tf.Tensor  # bool [B]: nothing follows the last step
    state: tf.Tensor  # [B, agents, n], before the first step


class EpisodeReplay:
    """An episode longer than `episode_steps` is kept in pieces, each with the agents' state where it begins."""

    def __init__(self, spec: EnvSpec, state_size: int, settings: QMIXSettings) -> None:
        self._envs, self._longest = settings.num_envs, settings.episode_steps
        count, state = TensorInfo((), "int64"), TensorInfo((*spec.team_shape, state_size), "float32")
        step = {"chosen": TensorInfo(spec.team_shape, "int64"), "reward": TensorInfo((), "float32")}
        facts = {"start": count, "length": count, "terminal": TensorInfo((), "bool"), "state": state}
        capacity = max(settings.buffer_episodes, self._envs * settings.rollout_steps)
        # Every environment ends a piece at least once in `episode_steps`, so this many rows hold all that are listed.
        rows = (math.ceil(capacity / self._envs) + 2) * self._longest + settings.rollout_steps
        self.steps = Ring({"inputs": spec.training_inputs, "step": step}, rows * self._envs, _HINT)
        self.episodes = Ring({"successor": spec.training_inputs, "facts": facts}, capacity, _HINT)
        begun = {"length": tf.zeros([self._envs], tf.int64), "state": tf.zeros([self._envs, *state.shape])}
        self._open = {name: tf.Variable(value, trainable=False) for name, value in begun.items()}

    def named_variables(self) -> State:
        return {"steps": self.steps, "episodes": self.episodes, "open": self._open}

    def add(self, rollout: Rollout, team_reward: tf.Tensor) -> None:
        def follow(piece: Tensors, time: tf.Tensor) -> tuple[Tensors, Tensors]:
            fresh = {"length": tf.zeros_like(piece["length"]), "state": rollout.extras["state"][time]}
            piece = where_rows(rollout.first[time] | (piece["length"] == self._longest), fresh, piece)
            piece["length"] += 1
            return piece, piece

        held = {name: variable.value() for name, variable in self._open.items()}
        held, pieces = scan(follow, held, rollout.last.shape[0])
        for name, variable in self._open.items():
            variable.assign(held[name])
        ended, terminated = rollout.last | (pieces["length"] == self._longest), rollout.terminated
        facts = join_leading(pieces | {"terminal": rollout.last & tf.reduce_all(terminated, -1)})
        position = self.steps.added + tf.range(facts["length"].shape[0], dtype=tf.int64)
        facts["start"] = position - (facts["length"] - 1) * self._envs
        # A time limit sends every agent away, but what they would have earned still counts.
        counts = tf.maximum(rollout.next_inputs[ALIVE], tf.cast(~terminated, tf.float32))
        successor = join_leading(rollout.next_inputs | {ALIVE: counts})
        self.episodes.append({"successor": successor, "facts": facts}, join_leading(ended))
        step = {"chosen": rollout.extras["chosen"], "reward": team_reward}
        self.steps.append(join_leading({"inputs": rollout.inputs, "step": step}))

    def sample(self, size: int, seed: tf.Tensor) -> Episodes:
        """Uniform over episodes. The padding holds whatever followed in the ring."""
        drawn = self.episodes.sample(size, seed)
        facts, time = drawn["facts"], tf.range(self._longest + 1, dtype=tf.int64)[:, None]
        steps = self.steps.at(facts["start"] + time * self._envs)
        successor = {name: values[None] for name, values in drawn["successor"].items()}
        inputs = where_rows(time < facts["length"], steps["inputs"], successor)
        # The steps that resumed host runs drop take up rows too, and could push a listed episode out.
        length = tf.where(facts["start"] >= self.steps.added - self.steps.capacity, facts["length"], 0)
        step = steps["step"]
        return Episodes(inputs, step["chosen"][:-1], step["reward"][:-1], length, facts["terminal"], facts["state"])
