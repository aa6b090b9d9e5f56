"""Agents whose learning several devices or machines can share."""

from abc import abstractmethod
from functools import partial

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.tensors.calls import compiled_ahead
from tfrl.tensors.loops import scan, take_rows
from tfrl.tensors.rollout import Rollout, Tensors


class ReplicableAgent(Agent):
    """Learns from each rollout in minibatches, in steps between which replicas can average their gradients."""

    compiles_itself = True
    parts: tuple[str, ...]  # groups of weights, none of which is read by another's loss

    @abstractmethod
    def measurements(self, rollout: Rollout) -> dict[str, Tensors]:
        """What each normaliser learns from, as float32 [time, envs, ...]."""

    @abstractmethod
    def plan(self, rollout: Rollout, measurements: dict[str, Tensors], seed: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        """Updates the normalisers, with every replica's `measurements`.

        Returns samples, and the rows of each minibatch of each round: [rounds, minibatches, rows].
        """

    def refresh(self, samples: Tensors) -> Tensors:
        """The samples that change between two rounds."""
        return {}

    @abstractmethod
    def gradients(self, part: str, batch: Tensors, progress: tf.Tensor) -> tuple[list[tf.Tensor], Tensors]:
        """One part's gradients on a minibatch, and scalar metrics."""

    @abstractmethod
    def apply_gradients(self, part: str, gradients: list[tf.Tensor], progress: tf.Tensor) -> None: ...

    @abstractmethod
    def batch_statistics(self) -> list[tf.Variable]:
        """What `gradients` itself updates, such as batch normalisation's moving means. Replicas average these too."""

    def learn(self, rollout: Rollout, progress: tf.Tensor, seed: tf.Tensor) -> Tensors:
        """Each part has an XLA program of its own, which TensorFlow runs on a core of its own."""
        plan = compiled_ahead(lambda rollout, seed: self.plan(rollout, self.measurements(rollout), seed))
        refresh = compiled_ahead(self.refresh)
        programs = [compiled_ahead(partial(self._improve, part)) for part in self.parts]
        (samples, rounds), history = plan(rollout, seed), list[Tensors]()
        for minibatches in tf.unstack(rounds):
            samples = samples | refresh(samples) if history else samples
            results = [improve(samples, minibatches, progress) for improve in programs]
            history.append({name: value for metrics in results for name, value in metrics.items()})
        return tf.nest.map_structure(lambda *values: tf.add_n(values) / len(values), *history)

    def _improve(self, part: str, samples: Tensors, minibatches: tf.Tensor, progress: tf.Tensor) -> Tensors:
        def update(_: tuple[()], index: tf.Tensor) -> tuple[tuple[()], Tensors]:
            gradients, metrics = self.gradients(part, take_rows(samples, minibatches[index]), progress)
            self.apply_gradients(part, gradients, progress)
            return (), metrics

        return tf.nest.map_structure(tf.reduce_mean, scan(update, (), minibatches.shape[0])[1])
