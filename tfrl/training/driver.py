"""What the run loop needs of a driver."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.agents.building import StagedAgent
from tfrl.config.settings import Settings
from tfrl.envs.batch import EnvBatch, EpisodeMetrics
from tfrl.envs.conditions.limits import Limits
from tfrl.learning.extremes import EXTREMES, InputExtremes
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import TrainingError
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled_ahead
from tfrl.tensors.rollout import Rollout, Tensors
from tfrl.tensors.variables import State
from tfrl.training.penalty import PENALTY, Penalty

EPISODES = "driver"  # the group of a checkpoint that holds the episodes in progress


class Experience(NamedTuple):
    """What some iterations gave, for the logs."""

    reward: np.ndarray  # [time, envs], summed over a team
    last: np.ndarray  # [time, envs]
    metrics: Arrays  # one value for each iteration
    episode_metrics: Sequence[Mapping[str, float]] = ()  # the environment's own, of the episodes that ended


class Driver(ABC):
    """Runs iterations: a rollout from every environment, then one `learn`.

    An iteration's randomness depends only on the seed and its number, so grouping them into calls changes nothing.
    """

    most_iterations: int  # in one call of `advance`
    resumes_episodes: bool  # whether a checkpoint holds the episodes in progress
    can_lend = False  # whether it has copies of a Python environment, in which an evaluation may play
    is_chief = True  # of several workers, only the chief evaluates and writes

    def __init__(self, staged: StagedAgent, settings: Settings, seed: int, limits: Limits | None = None) -> None:
        self.penalty = Penalty(limits, settings) if limits else None
        self._staged, self._agent = staged, staged.agent
        self._settings = settings
        # As constants they would be compiled in, and another seed could not take its programs from the cache.
        roots = (tf.Variable(seeds.root(seed, use), trainable=False) for use in range(4))
        self._act_seed, self._env_seed, self._learn_seed, self._start_seed = roots
        self._fresh_state = tf.zeros([settings.num_envs, *self._agent.spec.team_shape, staged.state_size])
        self.extremes = InputExtremes(staged.policy.contract.spec)

    @abstractmethod
    def advance(self, done: int, count: int, total: int) -> Experience:
        """Runs `count` more iterations, after `done` of the run's `total`."""

    def collect(self, number: int) -> tuple[Rollout, EpisodeMetrics]:
        """Iteration `number`'s experience alone, for a caller that does the learning."""
        raise NotImplementedError

    def open(self) -> None:  # noqa: B027 - only a host driver holds anything
        """Starts the environments. Until then, the run may use a simulator's only licence for something else."""

    def lend(self) -> EnvBatch:
        """Its copies. The episodes in progress are dropped, and the next iteration starts new ones."""
        raise NotImplementedError

    def agree(self, reason: int) -> int:
        """The largest of all workers' reasons to stop, where 0 is none."""
        return reason

    @property
    def checkpointed(self) -> State:
        return (
            self._staged.policy_state()
            | self._agent.training_state()
            | {EXTREMES: self.extremes, PENALTY: self.penalty}
        )

    def finish(self) -> None:  # noqa: B027 - optional
        """Called on every worker once the run is complete."""

    def close(self) -> None:  # noqa: B027 - only a host driver holds anything
        """Releases the environments."""

    def _learn_from(self, rollout: Rollout, number: tf.Tensor, total: tf.Tensor) -> Tensors:
        prepare = compiled_ahead(self._prepare) if self._agent.compiles_itself else self._prepare
        return self._agent.learn(*prepare(rollout, number, total))

    def _prepare(self, rollout: Rollout, number: tf.Tensor, total: tf.Tensor) -> tuple[Rollout, tf.Tensor, tf.Tensor]:
        """The arguments of `learn`."""
        self.extremes.update(rollout.inputs)
        rollout = self.penalty.applied_to(rollout) if self.penalty else rollout
        progress = tf.cast(number / total, tf.float32)
        return self._staged.pipeline.seen_by_agent(rollout), progress, seeds.fold(self._learn_seed, number)


def check_finite(fields: Arrays, first_step: int) -> None:
    """Stops at the earliest non-finite value in arrays [time, envs, ...] that begin after `first_step` steps."""
    faults = []
    for name, values in fields.items():
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            time, env = np.argwhere(~finite)[0][:2]
            faults.append((int(time), int(env), name, values[~finite][0], values.shape[1]))
    if faults:
        # Within a step, a bad observation is the likelier cause of a bad reward.
        time, env, name, value, envs = min(faults, key=lambda fault: (*fault[:2], fault[2] == "reward"))
        raise TrainingError(
            f"The environment returned {value} in {name} at step {first_step // envs + time + 1} of copy {env} "
            f"(step {first_step + time * envs + env + 1} of the run). Make it return finite numbers."
        )
