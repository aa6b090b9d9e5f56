"""One agent on several devices or machines. Replicas play their own episodes, and average their gradients.

A collective operation inside XLA aborts a CPU worker, so only the steps between them are compiled.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.agents.replicable import ReplicableAgent
from tfrl.config.settings import Settings
from tfrl.learning.extremes import EXTREMES
from tfrl.support.errors import TrainingError
from tfrl.support.text import say
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.loops import assign, take_rows
from tfrl.tensors.rollout import Rollout, Tensors
from tfrl.tensors.variables import State
from tfrl.training import checkpoints
from tfrl.training.cluster import Cluster
from tfrl.training.driver import Driver, Experience, check_finite


class Replica:
    """`driver` only collects. Gradients and metrics travel as one vector, to need one collective operation."""

    def __init__(self, agent: Agent, driver: Driver, seed: int) -> None:
        assert isinstance(agent, ReplicableAgent)
        self.agent, self.driver, self._seed = agent, driver, seeds.root(seed, 2)
        self.measure, self.plan, self.refresh, self.gradients, self.apply = (
            compiled(step) for step in (self._measure, self._plan, agent.refresh, self._gradients, self._apply)
        )

    def _measure(self, rollout: Rollout) -> dict[str, Tensors]:
        self.driver.extremes.update(rollout.inputs)
        reward = tf.reduce_sum(rollout.reward, -1) if self.agent.spec.members else rollout.reward
        episodes = {"reward": reward, "last": tf.cast(rollout.last, tf.float32)}
        return self.agent.measurements(self.agent.policy.as_seen(rollout)) | {"episodes": episodes}

    def _plan(self, rollout: Rollout, gathered: dict[str, Tensors], number: tf.Tensor) -> tuple[Tensors, tf.Tensor]:
        return self.agent.plan(self.agent.policy.as_seen(rollout), gathered, seeds.fold(self._seed, number))

    def _gradients(self, plan: tuple[Tensors, tf.Tensor], index: tf.Tensor, progress: tf.Tensor) -> tf.Tensor:
        batch = take_rows(plan[0], tf.gather_nd(plan[1], index))
        results = {part: self.agent.gradients(part, batch, progress) for part in self.agent.parts}
        sent = results, [variable.read_value() for variable in self.agent.batch_statistics()]
        self._layout = tf.nest.map_structure(tf.TensorSpec.from_tensor, sent)
        return tf.concat([tf.reshape(part, [-1]) for part in tf.nest.flatten(sent)], 0)

    def _apply(self, vector: tf.Tensor, progress: tf.Tensor) -> Tensors:
        shapes = [spec.shape for spec in tf.nest.flatten(self._layout)]
        pieces = map(tf.reshape, tf.split(vector, [shape.num_elements() for shape in shapes]), shapes)
        metrics: Tensors = {}
        results, statistics = tf.nest.pack_sequence_as(self._layout, list(pieces))
        assign(self.agent.batch_statistics(), statistics)
        for part, (gradients, own) in results.items():
            self.agent.apply_gradients(part, gradients, progress)
            metrics |= own
        return metrics


class ReplicatedDriver(Driver):
    most_iterations = 1  # so that every worker calls `agree` equally often
    resumes_episodes = False

    def __init__(self, replicas: Sequence[Replica], settings: Settings, cluster: Cluster) -> None:
        super().__init__(replicas[0].agent, settings, 0)
        self._replicas, self._cluster, self._started = replicas, cluster, False
        self.is_chief, self.extremes = cluster.is_chief, replicas[0].driver.extremes
        self._begin, self._step, self._everyones = (
            compiled(function, with_xla=False) for function in (self._plan, self._update, self._gather)
        )

    @property
    def checkpointed(self) -> State:
        return _shared_groups(self._agent) | {EXTREMES: self.extremes}

    def advance(self, done: int, count: int, total: int) -> Experience:
        with _collectively():
            if not self._started:
                self._start(done, total)
            rollouts, ended = zip(*self._each(lambda replica: replica.driver.collect(done)), strict=True)
            plans, reward, last = self._begin(list(rollouts), tf.constant(done, tf.int64))
            check_finite({"reward": reward.numpy()}, done * int(np.size(reward)))
            progress = tf.constant(done / total, tf.float32)
            history = []
            for round_, minibatch in np.ndindex(*plans[0][1].shape[:2]):
                if round_ and not minibatch:
                    plans = self._each(lambda replica, plan: (plan[0] | replica.refresh(plan[0]), plan[1]), plans)
                history.append(self._step(plans, tf.constant([round_, minibatch]), progress))
        metrics = {name: np.mean([one[name] for one in history], keepdims=True) for name in history[0]}
        return Experience(reward.numpy(), last.numpy() > 0, metrics, [one for own in ended for one in own])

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

    def close(self) -> None:
        for replica in self._replicas:
            replica.driver.close()

    def _start(self, done: int, total: int) -> None:
        """Only the first replica was restored, or given another run's weights."""
        first = checkpoints.snapshot(self.checkpointed)
        for replica in self._replicas[1:]:
            checkpoints.assign(_shared_groups(replica.agent), first)
        self._check_identical((done, total, self._settings))
        self._started = True

    def _each(self, work: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        results = []
        for device, replica, *own in zip(self._cluster.devices, self._replicas, *arguments, strict=True):
            with tf.device(device):
                results.append(work(replica, *own))
        return results

    def _plan(self, rollouts: list[Rollout], number: tf.Tensor) -> tuple[list[Any], tf.Tensor, tf.Tensor]:
        measured = self._each(lambda replica, rollout: replica.measure(rollout), rollouts)
        gathered = tf.nest.map_structure(lambda *local: self._cluster.gather(local, axis=1), *measured)
        plans = self._each(lambda replica, rollout: replica.plan(rollout, gathered, number), rollouts)
        return plans, gathered["episodes"]["reward"], gathered["episodes"]["last"]

    def _update(self, plans: list[Any], index: tf.Tensor, progress: tf.Tensor) -> Tensors:
        means = self._cluster.mean(self._each(lambda replica, plan: replica.gradients(plan, index, progress), plans))
        return self._each(lambda replica, mean: replica.apply(mean, progress), means)[0]

    def _gather(self, values: tf.Tensor) -> tf.Tensor:
        return self._cluster.gather(self._each(lambda _, value: value[None], tf.unstack(values)), axis=0)


def _shared_groups(agent: Agent) -> State:
    groups = agent.policy_state() | agent.training_state()
    return {name: variables for name, variables in groups.items() if name not in agent.episodic}


@contextmanager
def _collectively() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        if "ollective" not in error.message and not isinstance(error, tf.errors.UnavailableError):
            raise
        cause = " ".join(error.message.split())[-200:]
        raise TrainingError(f"Lost a worker ({cause}). Restart every worker with --resume.") from error
