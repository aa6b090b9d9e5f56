"""Finds the wrappers that stand between an environment's own observations or actions and the policy's."""

from typing import Any

import gymnasium as gym

_NEUTRAL_PACKAGES = ("gymnasium.", "pettingzoo.")  # their other wrappers limit time, record, check or change rewards
_CHANGING = (
    gym.ObservationWrapper,
    gym.ActionWrapper,
    gym.vector.VectorObservationWrapper,
    gym.vector.VectorActionWrapper,
)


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


def wrapper_notice(names: tuple[str, ...]) -> str:
    notice = (
        f"The environment is wrapped in {', '.join(names)}. An export holds no wrapper: it expects the wrapped "
        "observations and gives the wrapped actions, so apply the same wrappers where it runs."
    )
    if "NormalizeObservation" in names:
        notice += " NormalizeObservation's statistics are not saved: remove it, since tfrl normalises in the policy."
    if "FrameStackObservation" in names:
        notice += " In place of FrameStackObservation, the setting frame_stack would put the frames in the export."
    return notice
