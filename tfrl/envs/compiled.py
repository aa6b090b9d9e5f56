"""Environments as pure functions over batched tensors, which the compiled driver can put inside XLA."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.envs.host import NO_PICTURE, HostEnv, Outcome
from tfrl.envs.scoring import Scoring
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.tensors import seeds
from tfrl.tensors.calls import compiled, fast_call
from tfrl.tensors.rollout import Tensors

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class CompiledEnv(Scoring, ABC):
    """An environment in TensorFlow operations, which trains wholly inside XLA.

    Every method works on a batch of episodes at once. All that changes is in the state: a tensor, or dicts and tuples
    of tensors, each with the batch first. tfrl applies the time limit and restarts the episodes that end.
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
        return state, reward, terminated, self._is_last(terminated, elapsed)

    def baseline_episode(self, name: str) -> Callable[[tf.Tensor], tuple[tf.Tensor, Tensors]]:
        """A compiled function from an `episode_key` to that episode's return and metrics."""

        def play(key: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
            def step(state: Any, elapsed: tf.Tensor, total: tf.Tensor, _: tf.Tensor) -> tuple[Any, ...]:
                state, reward, terminated = self.baseline_step(name, state, seeds.fold(key, elapsed + 1))
                total += tf.reduce_sum(tf.cast(reward, tf.float64))
                return state, elapsed + 1, total, self._is_last(terminated, elapsed)[0]

            start = self.reset(seeds.fold(key, 0), 1), np.int64(0), np.float64(0), False
            state, _, total, _ = tf.while_loop(lambda *carried: ~carried[-1], step, start)
            return total, {metric: value[0] for metric, value in self.metrics(state).items()}

        return compiled(play)

    def _is_last(self, terminated: tf.Tensor, elapsed: tf.Tensor) -> tf.Tensor:
        return (tf.reduce_all(terminated, -1) if self.spec.members else terminated) | (elapsed + 1 >= self.step_limit)

    @cached_property
    def single(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Compiled `reset` and `step` for a batch of one, shared by all of this environment's `CompiledHostEnv`s."""

        def reset(seed: tf.Tensor) -> tuple[Any, Tensors]:
            state = self.reset(seeds.fold(seed, 0), 1)
            return state, _first(self.observe(state))

        def step(state: Any, action: Tensors, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
            return self.step(state, {name: value[None] for name, value in action.items()}, seed)

        return fast_call(compiled(reset)), self.alone(step)

    def alone(self, step: Callable[[Any, Tensors, tf.Tensor], tuple[Any, tf.Tensor, tf.Tensor]]) -> Callable[..., Any]:
        """From a step for a batch of one to a compiled one that gives the next state and an `Outcome`."""

        def whole_step(state: Any, elapsed: tf.Tensor, action: Tensors, seed: tf.Tensor) -> tuple[Any, Outcome]:
            state, reward, terminated = step(state, action, seeds.fold(seed, elapsed + 1))
            last = self._is_last(terminated, elapsed)
            return state, _first(Outcome(self.observe(state), reward, terminated, last, self.metrics(state)))

        return fast_call(compiled(whole_step))


def _first(values: Any) -> Any:
    return tf.nest.map_structure(lambda part: part[0], values)


def finite_metrics(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Only finite numbers can be averaged, so all else is passed over."""
    return {name: number for name, value in metrics.items() if np.isfinite(number := float(value))}


def episode_key(rng: np.random.Generator) -> tf.Tensor:
    """The seed behind all that is random in one episode."""
    return tf.constant(rng.integers(2**63), tf.int64)


class CompiledHostEnv(HostEnv):
    """Steps a compiled environment from Python, one episode at a time."""

    def __init__(self, env: CompiledEnv) -> None:
        self.env = env
        self.spec = env.spec
        self.step_limit = env.step_limit
        self._reset, self._step = env.single
        self._baseline_steps: dict[str, Callable[..., Any]] = {}
        self._baseline_actions: dict[str, Callable[..., Any]] = {}
        self._rng = np.random.default_rng()

    def reset(self, seed: int | None) -> Arrays:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._seed = episode_key(self._rng)
        self._elapsed = 0
        self.state, inputs = self._reset(self._seed)
        return {name: value.numpy() for name, value in inputs.items()}

    def step(self, action: Arrays) -> Outcome:
        actions = {name: np.asarray(action[name], info.dtype) for name, info in self.spec.action_outputs.items()}
        return self._advance(self._step, actions)

    def baseline_step(self, name: str) -> Outcome:
        if name not in self._baseline_steps:
            self._baseline_steps[name] = self.env.alone(
                lambda state, _, seed: self.env.baseline_step(name, state, seed)
            )
        return self._advance(self._baseline_steps[name], {})

    def baseline_action(self, name: str) -> Arrays | None:
        def choose(state: Any, elapsed: tf.Tensor, seed: tf.Tensor) -> Tensors:
            return _first(self.env.baseline_action(name, state, seeds.fold(seed, elapsed + 1)) or {})

        if name not in self._baseline_actions:
            self._baseline_actions[name] = compiled(choose)
        action = self._baseline_actions[name](self.state, tf.constant(self._elapsed, tf.int64), self._seed)
        return {key: value.numpy() for key, value in action.items()} or None

    def _advance(self, step: Callable[..., Any], actions: Arrays) -> Outcome:
        self.state, outcome = step(self.state, np.int64(self._elapsed), actions, self._seed)
        self._elapsed += 1
        inputs = {name: value.numpy() for name, value in outcome.inputs.items()}
        last = bool(outcome.last.numpy())
        metrics = finite_metrics(outcome.metrics) if last else {}
        return Outcome(inputs, outcome.reward.numpy(), outcome.terminated.numpy(), last, metrics)

    def render(self) -> np.ndarray:
        return self.env.render(self.state)
