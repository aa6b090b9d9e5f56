"""Finds the wrappers that stand between an environment's own observations or actions and the policy's."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym

_NEUTRAL_PACKAGES = ("gymnasium.", "pettingzoo.")  # their other wrappers limit time, record, check or change rewards
_CHANGING = (
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.vector.VectorObservationWrapper,
    gym.vector.VectorActionWrapper,
)
_NORMALIZES = "--set normalize_observations=true, which is the default, standardises readings inside the export"
_BOUNDS = "no setting is needed, since the exported action is scaled and clipped to the environment's own Box"
_REPLACEMENTS = {
    "NormalizeObservation": _NORMALIZES,
    "RescaleObservation": _NORMALIZES,
    "FrameStackObservation": "--set frame_stack={frames} stacks the frames inside the export",
    "FlattenObservation": "no setting is needed for a Dict or a Tuple, and --set convolutions=[] flattens an image",
    "RescaleAction": _BOUNDS,
    "ClipAction": _BOUNDS,
}


def stacked_frames(env: Any) -> int | None:
    """How many a FrameStackObservation shows."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.FrameStackObservation):
        env = env.env
    return env.stack_size if isinstance(env, gym.wrappers.FrameStackObservation) else None


def changing_wrappers(env: Any) -> tuple[str, ...]:
    """Their names, outermost first. One of the user's own that replaces `step` or `reset` may change anything."""
    names = []
    while (inner := vars(env).get("env")) is not None and hasattr(env, "unwrapped") and env.unwrapped is not env:
        kind = type(env)
        is_foreign = not kind.step.__module__.startswith(_NEUTRAL_PACKAGES)
        is_foreign |= not kind.reset.__module__.startswith(_NEUTRAL_PACKAGES)
        changes_spaces = isinstance(env, gym.Wrapper) and (
            env.observation_space is not inner.observation_space or env.action_space is not inner.action_space
        )
        if is_foreign or changes_spaces or isinstance(env, _CHANGING):
            names.append(kind.__name__)
        env = inner
    return tuple(names)


def wrappers_of(env: Any) -> Iterator[Any]:
    """Gymnasium's, outermost first, and then those of a vector environment's first copy."""
    while isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield env
        env = env.env
    if isinstance(env, gym.vector.SyncVectorEnv):
        yield from wrappers_of(env.envs[0])


def keeping_statistics(env: Any) -> tuple[type, ...]:
    """The kinds of those wrappers that are gathering statistics."""
    return tuple(type(wrapper) for wrapper in wrappers_of(env) if getattr(wrapper, "update_running_mean", False))


def wrapper_notice(names: tuple[str, ...], frames: int | None = None) -> str:
    notice = (
        f"The environment is wrapped in {', '.join(names)}. An export holds no wrapper: it expects the wrapped "
        "observations and gives the wrapped actions, so apply the same wrappers where it runs."
    )
    for name in (name for name in _REPLACEMENTS if name in names):
        notice += f" Better, remove {name}: {_REPLACEMENTS[name].format(frames=frames or 'N')}."
    return notice
