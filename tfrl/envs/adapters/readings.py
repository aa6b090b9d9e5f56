"""What an environment returns, read generously where its meaning is plain, and refused by name where it is not."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.specs import spaces
from tfrl.specs.env import EnvSpec, with_shape
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError

_NUMBER = (int, float, np.bool_, np.integer, np.floating)
STEP_RESULT = "(observation, reward, terminated, truncated, info)"


def agent_inputs(spec: EnvSpec, observation: Any, mask_elsewhere: Any, ended: bool) -> Arrays:
    """One agent's observation and mask as named arrays, checked against its spaces."""
    observation, mask = spaces.split_mask(observation)
    mask = mask_elsewhere if mask is None else mask
    if spec.masked and mask is None:
        if not ended:
            raise InputError("The environment gave an action mask on reset but not on a later step. Give it on both.")
        mask = np.ones(sum(spec.choices))
    elif mask is not None and not spec.masked and spec.choices:
        raise InputError("The environment gave an action mask on a step but not on its first reset. Give it on both.")
    if observation is None:
        raise InputError("The environment returned None as an observation. Return one on an episode's last step too.")
    inputs = spec.to_inputs(observation, mask)
    for name, info in spec.policy_inputs.items():
        if inputs[name].shape != info.shape:
            inputs[name] = _reshaped(name, inputs[name], info.shape)
        if info.dtype == "int64" and not ended:  # a final state is often a code of its own, and nothing acts on it
            leaf = spec.observation_leaves[name][1]
            if ((inputs[name] < leaf.low) | (inputs[name] > leaf.high)).any():
                raise InputError(
                    f"The environment returned {name} = {inputs[name].tolist()}, but its space runs from "
                    f"{spaces.bounds_text(leaf)}. Make the two agree."
                )
    return inputs


def _reshaped(name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if (fitted := with_shape(values, shape)) is not None:
        return fitted
    raise InputError(
        f"The environment returned {name} with shape {values.shape}, but its spaces call for {shape}. "
        "Make the two agree."
    )


def number(value: Any, role: str) -> float:
    """A reward or a flag, also as an array or a list of one."""
    if isinstance(value, _NUMBER):
        return float(value)
    array = np.asarray(value, object if isinstance(value, Mapping) else None)
    if array.size == 1 and array.dtype.kind in "biuf":
        return float(array.item())
    raise InputError(
        f"The environment returned {reprlib.repr(value)} as {role}. Return a single number or boolean. If it has "
        "several agents, make it a PettingZoo ParallelEnv, which gives a dict with one for each."
    )


def info_of(info: Any) -> Mapping[str, Any]:
    return info if isinstance(info, Mapping) else {}


def step_result(result: Any) -> Any:
    count = len(result) if isinstance(result, (tuple, list)) else None
    if count == 4:
        raise InputError(
            f"step() returned 4 values, as in the old Gym API. Return {STEP_RESULT}: `done` alone does not say "
            "whether a time limit ended the episode."
        )
    if count != 5:
        raise InputError(f"step() returned {reprlib.repr(result)}. It must return {STEP_RESULT}, as in Gymnasium.")
    return result


def reset_result(result: Any) -> tuple[Any, Mapping[str, Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        habit = "nothing" if result is None else "only an observation, as in the old Gym API"
        raise InputError(f"reset() returned {habit}. It must return (observation, info), as in Gymnasium.")
    return result[0], info_of(result[1])


def episode_metrics(info: Mapping[str, Any]) -> dict[str, float]:
    """Only finite numbers can be averaged, so all else is passed over."""
    given = info_of(info.get("metrics"))
    given = {**given, "success_rate": info.get("is_success", given.get("success_rate"))}
    return {
        str(name): float(value) for name, value in given.items() if isinstance(value, _NUMBER) and np.isfinite(value)
    }
