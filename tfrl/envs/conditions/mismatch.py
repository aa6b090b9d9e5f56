"""The setting `vary`: how a real plant may differ from its simulator. Both drivers apply it through this."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tfrl.specs.elements import element_names, from_columns, observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Leaf
from tfrl.specs.tracked import places_of
from tfrl.support.errors import InputError, unknown

KINDS = ("gain", "delay", "offset", "noise", "bias", "args")
_LONGEST_DELAY = 100  # steps
_LATEST_ONSET = 100  # the step by which an offset has set in. One that comes as a step teaches a loop to reject it

# What one episode has drawn, as NumPy's arrays or with a batch axis as TensorFlow's. A key is "delay", "onset", or a
# kind and the name of a tensor or an argument, such as "gain/action".
Draw: TypeAlias = dict[str, Any]


class Mismatch:
    """`arguments` are the environment's own, or their defaults, which tell a whole number from any other."""

    def __init__(
        self, vary: Mapping[str, Any], spec: EnvSpec, step_limit: int | None, arguments: Mapping[str, Any]
    ) -> None:
        for kind in vary:
            if kind not in KINDS:
                raise unknown("key of vary:", str(kind), KINDS)
        given = {kind: value for kind, value in vary.items() if value is not None}
        self._ranges: dict[str, tuple[Any, Any]] = {}
        self._whole: set[str] = {"delay", "onset"}
        self._actuators = {name: leaf for name, leaf in spec.action_leaves.items() if leaf.dtype.kind == "f"}
        self._delay_steps: list[tuple[int, float]] = []  # where delays are not equally likely
        self._read_actuators(given, spec, step_limit)
        for kind in ("noise", "bias"):
            self._read_sensors(kind, _by_name(given, kind, "{1: 0.3}"), spec)
        self.arguments = _by_name(given, "args", "{mass: [0.9, 1.1]}")
        for name, value in self.arguments.items():
            self._ranges[f"args/{name}"] = _ends(value, f"args for {name}")
            if all(type(end) is int for end in np.array(value, object).ravel()) and not isinstance(
                arguments.get(name), float
            ):
                self._whole.add(f"args/{name}")
        self.longest_delay = int(self._ranges.get("delay", (0, 0))[1])
        self.changes_readings = any(key.startswith(("noise/", "bias/")) for key in self._ranges)
        self.noisy = {
            name: leaf.shape for name, leaf in observed_leaves(spec).items() if f"noise/{name}" in self._ranges
        }

    def draw(self, uniform: Callable[[tuple[int, ...], int], Any]) -> Draw:
        """`uniform(shape, number)` gives values from 0 to 1, for the draw of that number."""
        drawn = {}
        for number, (key, (low, high)) in enumerate(self._ranges.items()):
            share = uniform(np.shape(low), number)
            if key == "delay" and self._delay_steps:
                drawn[key] = low + sum(more * ((share + rest) // 1) for more, rest in self._delay_steps)
            elif key in self._whole:
                drawn[key] = low + share * (high - low + 1) // 1
            else:
                drawn[key] = low + share * (high - low)
        return drawn

    def draw_from(self, rng: np.random.Generator) -> Draw:
        """For one episode."""
        return self.draw(lambda shape, _: rng.random(shape, np.float32) if shape else rng.random())

    def arguments_of(self, drawn: Draw) -> dict[str, Any]:
        return {name: drawn[f"args/{name}"] for name in self.arguments}

    def is_whole(self, argument: str) -> bool:
        return f"args/{argument}" in self._whole

    def actuated(self, name: str, command: Any, drawn: Draw, has_set_in: Any, clip: Callable[..., Any]) -> Any:
        """What the plant gets of a command. `has_set_in` is 1 from the offset's onset, and 0 before."""
        gain, offset = drawn.get(f"gain/{name}"), drawn.get(f"offset/{name}")
        if gain is None and offset is None:
            return command
        pivot, low, high = self._geometry[name]
        if gain is not None:
            command = (command - pivot) * gain + pivot
        return clip(command if offset is None else command + offset * has_set_in, low, high)

    def sensed(self, name: str, reading: Any, drawn: Draw, normal: Any) -> Any:
        """`normal` is a standard normal draw, where the reading is `noisy`."""
        if (bias := drawn.get(f"bias/{name}")) is not None:
            reading = reading + bias
        return reading if normal is None else reading + drawn[f"noise/{name}"] * normal

    def _read_actuators(self, given: Mapping[str, Any], spec: EnvSpec, step_limit: int | None) -> None:
        self._geometry = {name: _geometry_of(leaf) for name, leaf in self._actuators.items()}
        if given.keys() & {"gain", "offset"} and not self._actuators:
            raise InputError("vary's gain and offset act on a Box of floats, which this action lacks. Leave them out.")
        for name, leaf in self._actuators.items():
            ones, span = np.ones(leaf.shape, np.float32), (leaf.high - leaf.low).clip(max=1e30).astype(np.float32)
            if "gain" in given:
                low, high = _ends(given["gain"], "gain", least=0)
                self._ranges[f"gain/{name}"] = low * ones, high * ones
            if "offset" in given:
                low, high = _ends(given["offset"], "offset", is_symmetric=True)
                if max(-low, high) > 1 or (span > 1e18).any():
                    raise InputError(
                        "vary's offset is a share of the action's range, such as 0.15, so it needs bounds."
                    )
                self._ranges[f"offset/{name}"] = low * span, high * span
        if "offset" in given:
            latest = min(_LATEST_ONSET, step_limit * 3 // 4) if step_limit else _LATEST_ONSET
            self._ranges["onset"] = (
                -latest // 4,
                latest,
            )  # so that in a fifth of the episodes it is there from the start
        if "delay" in given:
            delay = given["delay"]
            if isinstance(delay, Mapping):
                self._delay_steps = _steps_by_share(delay)
                delay = [min(map(int, delay)), max(map(int, delay))]
            low, high = self._ranges["delay"] = _ends(delay, "delay", least=0)
            if low % 1 or high % 1 or high > _LONGEST_DELAY:
                raise InputError(
                    f"vary's delay cannot be {given['delay']!r}. Give whole steps, up to {_LONGEST_DELAY}."
                )
            if high and spec.masked:
                raise InputError("A delayed action could be one that the mask forbids. Leave delay out of vary.")

    def _read_sensors(self, kind: str, given: Mapping[Any, Any], spec: EnvSpec) -> None:
        leaves = observed_leaves(spec)
        ends = np.zeros((2, len(element_names(leaves)))) if given else None
        for key, value in given.items():
            assert ends is not None
            own = _ends(
                value, f"{kind} for {key}", least=0 if kind == "noise" else -math.inf, is_symmetric=kind == "bias"
            )
            ends[:, places_of(spec, key, f"vary's {kind}")] = np.array(own)[:, None]
        for name, (low, high) in ({} if ends is None else from_columns(leaves, ends.astype(np.float32))).items():
            if low.any() or high.any():
                if leaves[name].dtype.kind != "f":
                    raise InputError(f"vary's {kind} is for a Box of floats, and {name} is none. Leave it out.")
                self._ranges[f"{kind}/{name}"] = low, high


def _geometry_of(leaf: Leaf) -> tuple[np.ndarray, ...]:
    """The value about which a gain turns, which is zero or else the middle, and the bounds."""
    low, high = leaf.low.clip(-1e30, 1e30), leaf.high.clip(-1e30, 1e30)
    pivot = np.where(((low <= 0) & (high >= 0)) | (high - low > 1e18), 0, (low + high) / 2)
    return tuple(values.astype(np.float32) for values in (pivot, low, high))


def _steps_by_share(shares: Mapping[Any, Any]) -> list[tuple[int, float]]:
    """For each delay but the shortest: how much longer it is than the one before, and the share with at least it."""
    are_numbers = all(str(steps).isdecimal() and isinstance(share, int | float) for steps, share in shares.items())
    if not (are_numbers and math.isclose(sum(shares.values()), 1, abs_tol=1e-6) and min(shares.values()) > 0):
        raise InputError(
            f"vary's delay cannot be {dict(shares)!r}. Give whole steps, each with its share of the episodes, as in "
            "{0: 0.9, 1: 0.1}."
        )
    delays, own = zip(*sorted((int(steps), share) for steps, share in shares.items()), strict=True)
    return [(delays[place] - delays[place - 1], sum(own[place:])) for place in range(1, len(delays))]


def _by_name(given: Mapping[str, Any], kind: str, example: str) -> Mapping[Any, Any]:
    if not isinstance(named := given.get(kind, {}), Mapping):
        raise InputError(f"vary's {kind} cannot be {named!r}. Say what it is for, as in {kind}: {example}.")
    return named


def _ends(value: Any, role: str, least: float = -math.inf, is_symmetric: bool = False) -> tuple[float, float]:
    """Of a pair, or of one number: that alone, or if `is_symmetric` from its negative to it."""
    ends = list(value) if isinstance(value, list | tuple) else [value]
    if len(ends) in (1, 2) and all(isinstance(end, int | float) and math.isfinite(end) for end in ends):
        low, high = (-abs(ends[0]), abs(ends[0])) if is_symmetric and len(ends) == 1 else (ends[0], ends[-1])
        if least <= low <= high:
            return float(low), float(high)
    floor = f", of at least {least:g}" if least > -math.inf else ""
    raise InputError(f"vary's {role} cannot be {value!r}. Give a number, or [lowest, highest]{floor}.")
