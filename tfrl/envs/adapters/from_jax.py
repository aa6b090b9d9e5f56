"""Environments that are pure JAX functions: gymnax's, Brax's and SMAX. They are lowered into our own XLA program."""

import dataclasses
import io
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfrl.envs.compiled import CompiledEnv
from tfrl.support.errors import InputError, gist, import_extra, unknown
from tfrl.tensors.calls import compiled
from tfrl.tensors.rollout import Tensors

_NO_TIME_LIMIT = 2**30


class JaxFunctions:
    """Gives the functions of one episode a batch of TensorFlow's tensors, and gradients where JAX has them.

    `reset(key)` returns the library's own state and a dict of arrays. `step(key, state, action)` returns the same, then
    the reward and `terminated`. To TensorFlow the state is a flat list under "game", beside the dict's entries.
    """

    def __init__(self, reset: Callable[..., Any], step: Callable[..., Any]) -> None:
        import jax

        kinds, structure = jax.tree.flatten(jax.eval_shape(reset, jax.ShapeDtypeStruct((2,), np.uint32))[0])

        def flat(state: Any, shown: dict[str, Any]) -> dict[str, Any]:
            leaves = zip(jax.tree.leaves(state), kinds, strict=True)  # a step may change a leaf's type, unlike a loop
            return {"game": [jax.numpy.asarray(leaf, kind.dtype) for leaf, kind in leaves], **shown}

        def flat_step(key: Any, leaves: list[Any], action: Any) -> tuple[Any, ...]:
            state, shown, reward, terminated = step(key, jax.tree.unflatten(structure, leaves), action)
            return flat(state, shown), jax.numpy.float32(reward), jax.numpy.bool_(terminated)

        self._reset, self._step = _batched(lambda key: flat(*reset(key))), _batched(flat_step)

    def reset(self, seed: tf.Tensor, batch: int) -> dict[str, Any]:
        return self._reset(_keys(seed, batch))

    def step(self, state: dict[str, Any], action: tf.Tensor, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        action = tf.cast(action, tf.int32) if action.dtype.is_integer else action
        return self._step(_keys(seed, action.shape[0]), state["game"], action)


class JaxEnv(CompiledEnv):
    """One agent with one array each way. `reset` and `step` are as for `JaxFunctions`, with the bare observation."""

    def __init__(
        self, reset: Callable[..., Any], step: Callable[..., Any], spaces: tuple[Any, Any], step_limit: int
    ) -> None:
        from jax.numpy import reshape

        self.observation_space, self.action_space = spaces
        self.step_limit, info = step_limit, self.spec.policy_inputs["observation"]

        def shown(state: Any, observation: Any, *outcome: Any) -> tuple[Any, ...]:
            return state, {"observation": reshape(observation, info.shape)}, *(reshape(one, ()) for one in outcome)

        self._functions = JaxFunctions(lambda key: shown(*reset(key)), lambda *given: shown(*step(*given)))

    def reset(self, seed: tf.Tensor, batch: int) -> dict[str, Any]:
        return self._functions.reset(seed, batch)

    def observe(self, state: dict[str, Any]) -> Tensors:
        return {"observation": tf.cast(state["observation"], self.spec.policy_inputs["observation"].dtype)}

    def step(self, state: dict[str, Any], action: Tensors, seed: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        return self._functions.step(state, action["action"], seed)


def gymnax_env(name: str, /, **parameters: Any) -> JaxEnv:
    """`parameters` replace those of the task's `EnvParams`."""
    gymnax = import_quietly("gymnax", f"gymnax:{name}", "gymnax")
    import jax
    from gymnax.environments.spaces import gymnax_space_to_gym_space

    if name not in gymnax.registered_envs:
        raise unknown("gymnax environment", name, gymnax.registered_envs)
    env, usual = gymnax.make(name)
    known = [field.name for field in dataclasses.fields(usual)]
    for key in parameters.keys() - known:
        raise unknown(f"argument of gymnax:{name}:", key, known)
    limited = usual.replace(**parameters)
    limit = _step_limit(limited.max_steps_in_episode, "max_steps_in_episode")
    endless = limited.replace(max_steps_in_episode=_NO_TIME_LIMIT)

    def step(key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        observation, state, reward, done, _ = env.step_env(key, state, action, limited)  # `step` would reset too
        # Its `done` includes the time limit, which is no ending: the state is worth something beyond it.
        is_late = state.time >= limit
        ended = jax.numpy.where(is_late, env.is_terminal(state, endless), done)
        return state, observation, reward, ended

    spaces = (gymnax_space_to_gym_space(space(limited)) for space in (env.observation_space, env.action_space))
    seen, acted = spaces
    return _tried(f"gymnax:{name}", lambda key: env.reset_env(key, limited)[::-1], step, (seen, acted), limit)


def brax_env(name: str, /, backend: str = "positional", max_episode_steps: int = 1000, **arguments: Any) -> JaxEnv:
    """Without Brax's wrappers for resets and time limits. `arguments` go to the task."""
    if backend not in ("positional", "spring"):  # the others call LAPACK through JAX's own runtime
        raise InputError(f"TensorFlow cannot run Brax's backend {backend!r}. Use positional or spring.")
    envs = import_quietly("brax.envs", f"brax:{name}", "brax")
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # that Brax now favours MJX
            env = envs.get_environment(name, backend=backend, **arguments)
    except KeyError as error:
        raise unknown("Brax environment", name, getattr(envs, "_envs", ())) from error
    except (TypeError, ValueError) as error:
        raise InputError(f"brax:{name} fails with its arguments: {gist(error)}. Check them.") from error

    def reset(key: Any) -> tuple[Any, ...]:
        state = env.reset(key)
        return state, state.obs

    def step(key: Any, state: Any, action: Any) -> tuple[Any, ...]:
        state = env.step(state, action)
        return state, state.obs, state.reward, state.done

    spaces = gym.spaces.Box(-np.inf, np.inf, (env.observation_size,)), gym.spaces.Box(-1, 1, (env.action_size,))
    return _tried(f"brax:{name}", reset, step, spaces, _step_limit(max_episode_steps, "max_episode_steps"))


def import_quietly(module: str, purpose: str, extra: str) -> ModuleType:
    """These libraries print as they load, and one replaces Python's two streams, which are put back."""
    with redirect_stdout(io.StringIO()), redirect_stderr(sys.stderr):
        return import_extra(module, purpose, extra)


def _step_limit(given: Any, name: str) -> int:
    if not isinstance(given, int | float) or given < 1 or given % 1:
        raise InputError(f"{name} cannot be {given!r}. Give a whole number of steps.")
    return int(given)


def _tried(name: str, reset: Callable[..., Any], step: Callable[..., Any], spaces: Any, limit: int) -> JaxEnv:
    """A wrong argument would otherwise first show deep inside TensorFlow's tracing."""
    import jax

    try:
        key, action = np.zeros(2, np.uint32), spaces[1].sample()
        jax.eval_shape(lambda action: step(key, reset(key)[0], action), action)
        return JaxEnv(reset, step, spaces, limit)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise InputError(f"{name} cannot be stepped: {gist(error)}. Check its arguments, or choose another.") from error


def _batched(function: Callable[..., Any]) -> Any:
    import jax
    from jax.experimental import jax2tf

    return compiled(jax2tf.convert(jax.vmap(function)))


def _keys(seed: tf.Tensor, batch: int) -> tf.Tensor:
    return tf.random.stateless_uniform([batch, 2], [seed, 0], None, None, tf.uint32, alg="philox")
