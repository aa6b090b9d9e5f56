"""One agent on several devices or machines. Replicas play their own episodes, and average their gradients.

A collective operation inside XLA aborts a CPU worker, so only the steps between them are compiled.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.agents.building import StagedAgent
from tfrl.agents.replicable import ReplicableAgent, Replicas
from tfrl.config.settings import Settings
from tfrl.learning.extremes import EXTREMES
from tfrl.support.errors import TrainingError
from tfrl.support.text import say
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.rollout import Rollout, Tensors
from tfrl.tensors.variables import State
from tfrl.training import checkpoints
from tfrl.training.cluster import Cluster
from tfrl.training.driver import Driver, Experience, check_finite


class Replica:
    """One device's agent, and a driver that only collects."""

    def __init__(self, staged: StagedAgent, driver: Driver, seed: int) -> None:
        assert isinstance(staged.agent, ReplicableAgent)
        self.staged, self.agent, self.driver, self._seed = staged, staged.agent, driver, seeds.root(seed, 2)

    def receive(self, rollout: Rollout, number: tf.Tensor) -> tuple[Rollout, tf.Tensor, Tensors]:
        """Iteration `number`'s rollout as the agent saw it, the seed to learn from it with, and what the logs need."""
        self.driver.extremes.update(rollout.inputs)
        reward = tf.reduce_sum(rollout.reward, -1) if self.agent.spec.members else rollout.reward
        logged = {"reward": reward, "last": tf.cast(rollout.last, tf.float32)}
        return self.staged.pipeline.seen_by_agent(rollout), seeds.fold(self._seed, number), logged


class ClusterReplicas(Replicas):
    """The agents on a cluster's devices."""

    exchanges = True

    def __init__(self, agents: Sequence[Agent], cluster: Cluster) -> None:
        super().__init__(agents)
        self._cluster = cluster

    def program(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return compiled(function, with_xla=False)

    def each(self, step: Callable[..., Any], *lists: Sequence[Any]) -> list[Any]:
        return _on_devices(
            self._cluster, lambda agent, *own: compiled(partial(step, agent))(*own), self._agents, *lists
        )

    def gather(self, values: Sequence[Any]) -> Any:
        return tf.nest.map_structure(lambda *local: self._cluster.gather(local, axis=1), *values)

    def mean(self, values: Sequence[Any]) -> Sequence[Any]:
        """All tensors travel as one vector, to need one collective operation."""
        shapes = [tensor.shape for tensor in tf.nest.flatten(values[0])]

        def packed(own: Any) -> tf.Tensor:
            return tf.concat([tf.reshape(tensor, [-1]) for tensor in tf.nest.flatten(own)], 0)

        def unpacked(vector: tf.Tensor) -> Any:
            pieces = tf.split(vector, [shape.num_elements() for shape in shapes])
            return tf.nest.pack_sequence_as(values[0], list(map(tf.reshape, pieces, shapes)))

        means = self._cluster.mean(_on_devices(self._cluster, packed, values))
        return _on_devices(self._cluster, unpacked, means)


class ReplicatedDriver(Driver):
    most_iterations = 1  # so that every worker calls `agree` equally often
    resumes_episodes = False

    def __init__(self, replicas: Sequence[Replica], settings: Settings, cluster: Cluster) -> None:
        super().__init__(replicas[0].staged, settings, 0)
        self._replicas, self._cluster, self._started = replicas, cluster, False
        self.is_chief, self.extremes = cluster.is_chief, replicas[0].driver.extremes
        self._learn_from_all = compiled(self._learn, with_xla=False)
        self._everyones = compiled(self._gather, with_xla=False)

    @property
    def checkpointed(self) -> State:
        return _shared_groups(self._staged) | {EXTREMES: self.extremes}

    def advance(self, done: int, count: int, total: int) -> Experience:
        with _collectively():
            if not self._started:
                self._start(done, total)
            collected = _on_devices(self._cluster, lambda replica: replica.driver.collect(done), self._replicas)
            rollouts, ended = zip(*collected, strict=True)
            progress = tf.constant(done / total, tf.float32)
            logged, metrics = self._learn_from_all(rollouts, tf.constant(done, tf.int64), progress)
            reward, last = logged["reward"].numpy(), logged["last"].numpy() > 0
        check_finite({"reward": reward}, done * reward.size)
        metrics = {name: value.numpy()[None] for name, value in metrics.items()}
        return Experience(reward, last, metrics, [episode for own in ended for episode in own])

    def agree(self, reason: int) -> int:
        with _collectively():
            return int(self._everyones(tf.constant([reason] * len(self._replicas), tf.int64)).numpy().max())

    def finish(self) -> None:
        say(f"Worker {self._cluster.index} ends with the same weights as all others: {self._check_identical()}")

    def _check_identical(self, context: object = None) -> str:
        """A digest of the weights, which all replicas must share, as they must `context`."""
        digests = []
        for replica in self._replicas:
            weights = b"".join(array.tobytes() for array in checkpoints.snapshot(replica.agent.model_state()).values())
            digests.append(hashlib.sha256(weights + repr(context).encode()).hexdigest()[:15])
        with _collectively():
            everyones = self._everyones(tf.constant([int(digest, 16) for digest in digests], tf.int64)).numpy()
        if (everyones != everyones[0]).any():
            raise TrainingError(
                "The workers' weights or settings differ. Give all the same command, libraries, kind of processor "
                "and run folder."
            )
        return digests[0]

    def open(self) -> None:
        for replica in self._replicas:
            replica.driver.open()

    def close(self) -> None:
        for replica in self._replicas:
            replica.driver.close()

    def _start(self, done: int, total: int) -> None:
        """Only the first replica was restored, or given another run's weights."""
        first = checkpoints.snapshot(self.checkpointed)
        for replica in self._replicas[1:]:
            checkpoints.assign(_shared_groups(replica.staged), first)
        self._check_identical((done, total, self._settings))
        self._started = True

    def _learn(self, rollouts: Sequence[Rollout], number: tf.Tensor, progress: tf.Tensor) -> tuple[Tensors, Tensors]:
        def receive(replica: Replica, rollout: Rollout) -> tuple[Rollout, tf.Tensor, Tensors]:
            return compiled(replica.receive)(rollout, number)

        seen, own_seeds, logged = zip(*_on_devices(self._cluster, receive, self._replicas, rollouts), strict=True)
        agents = [replica.agent for replica in self._replicas]
        together = ClusterReplicas(agents, self._cluster)
        return together.gather(logged), agents[0].learn_together(together, seen, progress, own_seeds)

    def _gather(self, values: tf.Tensor) -> tf.Tensor:
        return self._cluster.gather(_on_devices(self._cluster, lambda value: value[None], tf.unstack(values)), axis=0)


def _on_devices(cluster: Cluster, work: Callable[..., Any], *lists: Sequence[Any]) -> list[Any]:
    """Calls `work` on each of this process's devices, with that device's element of each list."""
    results = []
    for device, *own in zip(cluster.devices, *lists, strict=True):
        with tf.device(device):
            results.append(work(*own))
    return results


def _shared_groups(staged: StagedAgent) -> State:
    groups = staged.policy_state() | staged.agent.training_state()
    return {name: variables for name, variables in groups.items() if name not in staged.agent.episodic}


@contextmanager
def _collectively() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if "ollective" not in error.message and not isinstance(error, tf.errors.UnavailableError):
            raise
        cause = " ".join(error.message.split())[-200:]
        raise TrainingError(f"Lost a worker ({cause}). Restart every worker with --resume.") from error
