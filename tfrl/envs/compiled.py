"""Environments as pure functions over batched tensors, which the compiled driver can put inside XLA."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.envs.host import NO_PICTURE
from tfrl.envs.scoring import Scoring
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CompiledEnv(Scoring, ABC):
    """An environment in TensorFlow operations, which trains wholly inside XLA.

    Every method works on a batch of episodes at once. All that changes is in the state: a tensor, or dicts and tuples
    of tensors, each with the batch first. tfrl applies the time limit and restarts the episodes that end.

    Observations and actions are dicts under the exported tensors' names. For a mask, give the observation space an
    `action_mask` entry, and return it as float32. Draw random numbers only from `tfrl.seeds`.

    Attributes:
        observation_space: A Gymnasium space.
        action_space: Likewise.
        step_limit: The steps after which an episode is cut off.

    Example:
        >>> class Drift(tfrl.CompiledEnv):
        ...     observation_space = gymnasium.spaces.Box(-30, 30, (1,))
        ...     action_space = gymnasium.spaces.Box(-1, 1, (1,))
        ...     step_limit = 20
        ...
        ...     def reset(self, seed, batch):
        ...         return tfrl.seeds.uniform([batch, 1], seed, -5, 5)
        ...
        ...     def observe(self, state):
        ...         return {"observation": state}
        ...
        ...     def step(self, state, action, seed):
        ...         state += action["action"]
        ...         return state, -abs(state[:, 0]), abs(state[:, 0]) > 20
    """

    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    step_limit: int  # steps after which an episode is truncated

    @cached_property
    def spec(self) -> EnvSpec:
        """tfrl's own simulators assign this in place of the two spaces."""
        return agent_spec(getattr(self, "observation_space", None), getattr(self, "action_space", None), False)

    @abstractmethod
    def reset(self, seed: tf.Tensor, batch: int) -> Any:
        """The state at the start of `batch` episodes. Draw from `seed` with `tfrl.seeds`."""

    @abstractmethod
    def observe(self, state: Any) -> Tensors:
        """The tensors of `spec.training_inputs`: for a plain space, `{"observation": [batch, ...]}`."""

    @abstractmethod
    def step(self, state: Any, action: Tensors, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """Returns the next state, the float32 reward [batch], and the bool `terminated`, shaped like the reward."""

    def metrics(self, state: Any) -> Tensors:
        """Numbers [batch] that sum up an episode. They are read when it ends."""
        return {}

    def info(self, state: Any) -> Tensors:
        """Facts [batch] about the latest step, for `limits` and for other libraries' `info`."""
        return {}

    def render(self, state: Any) -> np.ndarray:
        """An RGB picture of the batch's first environment."""
        raise InputError(NO_PICTURE)

    def draw_map(self, axes: "Axes") -> None:
        """Draws the walls over the plane of the observation's first two elements."""

    def baseline_step(self, name: str, state: Any, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """`step` under a controller of the environment's own, which may read the state.

        It must draw the same random numbers as `step`.
        """
        if (action := self.baseline_action(name, state, seed)) is None:
            raise NotImplementedError("An environment with baselines needs baseline_action or baseline_step.")
        return self.step(state, action, seed)

    def baseline_action(self, name: str, state: Any, seed: tf.Tensor) -> Tensors | None:
        """The action that is nearest to what `baseline_step` does, for traces and for imitation."""
        return None

    def advance(
        self, state: Any, elapsed: tf.Tensor, action: Tensors, seed: tf.Tensor
    ) -> tuple[Any, tf.Tensor, tf.Tensor, tf.Tensor]:
        """`step`, and whether it is the episode's last, given the steps `elapsed` before it."""
        state, reward, terminated = self.step(state, action, seed)
        return state, reward, terminated, self.is_last(terminated, elapsed)

    def baseline_episode(self, name: str) -> Callable[[tf.Tensor], tuple[tf.Tensor, Tensors]]:
        """A compiled function from an `episode_key` to that episode's return and metrics."""

        def play(key: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
            def step(state: Any, elapsed: tf.Tensor, total: tf.Tensor, _: tf.Tensor) -> tuple[Any, ...]:
                state, reward, terminated = self.baseline_step(name, state, seeds.fold(key, elapsed + 1))
                total += tf.reduce_sum(tf.cast(reward, tf.float64))
                return state, elapsed + 1, total, self.is_last(terminated, elapsed)[0]

            start = self.reset(seeds.fold(key, 0), 1), np.int64(0), np.float64(0), False
            state, _, total, _ = tf.while_loop(lambda *carried: ~carried[-1], step, start)
            return total, {metric: value[0] for metric, value in self.metrics(state).items()}

        return compiled(play)

    def is_last(self, terminated: tf.Tensor, elapsed: tf.Tensor) -> tf.Tensor:
        return (tf.reduce_all(terminated, -1) if self.spec.members else terminated) | (elapsed + 1 >= self.step_limit)


def finite_metrics(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Only finite numbers can be averaged, so all else is passed over."""
    return {name: number for name, value in metrics.items() if np.isfinite(number := float(value))}


def episode_key(rng: np.random.Generator) -> tf.Tensor:
    """The seed behind all that is random in one episode."""
    return tf.constant(rng.integers(2**63), tf.int64)
