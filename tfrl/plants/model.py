"""The model that `tfrl identify` fits: its equations, and its file.

Signals are standardised. A member's features are the outputs, their latest changes, the inputs that arrive now, and
a 1. From those, a linear map and a small tanh network give the next change, to which a constant load is added.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.support.errors import InputError
from tfrl.support.files import MIB, parse_versioned_json, read_bytes, write_json

FORMAT_VERSION = 1
MODEL, PICTURE = "model.json", "fit.png"


class Structure(NamedTuple):
    outputs: int
    delays: tuple[int, ...]  # for each input, the steps by which it arrives late
    order: int  # how many values of each signal a step depends on

    @property
    def state_size(self) -> int:
        """The outputs, and then their changes, the newest first."""
        return self.outputs * self.order

    @property
    def feature_count(self) -> int:
        return self.state_size + len(self.delays) * self.order + 1

    @property
    def history(self) -> int:
        """How many earlier values of the inputs are needed."""
        return max(self.delays) + self.order - 1

    @property
    def taps(self) -> tuple[np.ndarray, np.ndarray]:
        """For each feature that is an input: how many steps ago it was given, and which input it is."""
        ages = np.add.outer(np.arange(self.order), self.delays).ravel()
        return ages, np.tile(np.arange(len(self.delays)), self.order)


class Weights(NamedTuple):
    linear: np.ndarray  # [features, outputs]
    inner: np.ndarray  # [features, hidden]
    outer: np.ndarray  # [hidden, outputs]


class Scales(NamedTuple):
    """In the plant's own units, for the outputs and then the inputs."""

    mean: np.ndarray
    std: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray


class Moments(NamedTuple):
    """Moments of the logs as each member explains them, from which episodes start. Arrays are [moments, ...]."""

    member: np.ndarray
    state: np.ndarray
    load: np.ndarray  # what is added to each output's change, and then to each input
    history: np.ndarray  # [moments, history + 1, inputs], the newest first
    reach: np.ndarray  # [moments, 2, outputs]: the lowest and the highest reading soon after, in its own unit


class FittedModel(NamedTuple):
    outputs: list[str]
    inputs: list[str]  # with the measured disturbances
    units: dict[str, str]
    step_seconds: float
    structure: Structure
    scales: Scales
    change_scale: np.ndarray  # [outputs]: the standardised size of a change of 1
    noise: np.ndarray  # [outputs]: each sensor's standard deviation, in its own unit
    members: Weights  # with the member first
    moments: Moments
    response_steps: int  # in which the logged plant answered a move
    findings: dict[str, Any]  # what `tfrl identify` reported

    def save(self, folder: Path) -> None:
        write_json(folder / MODEL, {"format_version": FORMAT_VERSION, **_as_json(self)})

    @staticmethod
    def load(folder: Path) -> "FittedModel":
        path = folder / MODEL
        stored = parse_versioned_json(read_bytes(path, 64 * MIB), FORMAT_VERSION, path)
        try:
            return _from_json(stored)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise InputError(f"{path} is damaged ({error!r}). Run tfrl identify again.") from error


def _as_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {name: _as_json(part) for name, part in value._asdict().items()}
    return value.tolist() if isinstance(value, np.ndarray) else value


def _from_json(stored: dict[str, Any]) -> FittedModel:
    def array(values: Any, *shape: int) -> np.ndarray:
        found = np.array(values, float)
        if found.shape != shape and not found.size == np.prod(shape) == 0:
            raise ValueError(f"an array has the shape {found.shape}, and not {shape}")
        if not (np.abs(found) < 1e30).all():
            raise ValueError("a number is not finite")
        return found.reshape(shape)

    outputs, inputs = list(map(str, stored["outputs"])), list(map(str, stored["inputs"]))
    count, weights, moments = len(outputs), stored["members"], stored["moments"]
    delays = array(stored["structure"]["delays"], len(inputs)).astype(int)
    structure = Structure(count, tuple(delays.tolist()), int(stored["structure"]["order"]))
    members, hidden, size = len(weights["linear"]), len(weights["outer"][0]), len(moments["member"])
    member = array(moments["member"], size).astype(int)
    scales = Scales(*(array(stored["scales"][name], count + len(inputs)) for name in Scales._fields))
    if delays.min() < 0 or scales.std.min() <= 0 or not 0 <= member.min() <= member.max() < members:
        raise ValueError("a delay, a scale or a member is out of range")
    return FittedModel(
        outputs,
        inputs,
        {str(name): str(unit) for name, unit in stored["units"].items()},
        float(stored["step_seconds"]),
        structure,
        scales,
        array(stored["change_scale"], count),
        array(stored["noise"], count),
        Weights(
            array(weights["linear"], members, structure.feature_count, count),
            array(weights["inner"], members, structure.feature_count, hidden),
            array(weights["outer"], members, hidden, count),
        ),
        Moments(
            member,
            array(moments["state"], size, structure.state_size),
            array(moments["load"], size, count + len(inputs)),
            array(moments["history"], size, structure.history + 1, len(inputs)),
            array(moments["reach"], size, 2, count),
        ),
        int(stored["response_steps"]),
        {"steps": int(stored["findings"]["steps"])}
        | {"errors": {name: float(stored["findings"]["errors"][name]) for name in outputs}},
    )
