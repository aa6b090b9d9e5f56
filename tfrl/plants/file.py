"""Reads a plant file, and refuses what is wrong with it whatever its model is."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin

import msgspec
import numpy as np

from tfrl.config import yamlfile
from tfrl.config.conversion import by_lower_case, convert
from tfrl.config.settings import Finite, LimitRate, NonNegative, Positive
from tfrl.config.values import plain
from tfrl.envs.declarations import is_label
from tfrl.support.errors import InputError, check_format_version, unknown
from tfrl.support.files import MIB, read_text

FORMAT_VERSION = 1
MOST_SIGNALS = 100  # inputs, outputs and disturbances together
Range: TypeAlias = tuple[Finite, Finite]

_REQUIRED = {
    "model": "plant.fmu, or the folder that tfrl identify is to write",
    "step_seconds": "10",
    "inputs": "{valve: [0, 100]}",
    "outputs": "{level: [0, 2]}",
    "set_points": "{level: [0.5, 1.5]}",
}
_ENTRIES = {"safe_action": "0", "limits": "[null, 330]", "units": "K", "noise": "0.1", "log_columns": "TT101.PV"}


class PlantFile(msgspec.Struct, frozen=True, kw_only=True):
    """docs/plants.md says what each key means."""

    model: Annotated[str, msgspec.Meta(min_length=1)]
    step_seconds: Positive
    inputs: dict[str, Range]
    outputs: dict[str, Range]
    set_points: dict[str, Range]
    safe_action: dict[str, Finite] = {}
    limits: dict[str, tuple[Finite | None, Finite | None]] = {}
    limit_rate: LimitRate | None = None
    units: dict[str, str] = {}
    episode_steps: Annotated[int, msgspec.Meta(ge=12, le=10**6)] | None = None
    move_cost: NonNegative = 0.2
    reward: str | None = None
    disturbances: dict[str, Range] = {}
    noise: dict[str, NonNegative] = {}
    parameters: dict[str, Range] = {}
    substeps: Annotated[int, msgspec.Meta(ge=1, le=10**6)] | None = None
    log_columns: dict[str, str] = {}
    log_gaps: Literal["refuse", "split"] = "refuse"

    @property
    def is_fmu(self) -> bool:
        return self.model.lower().endswith(".fmu")

    @property
    def driving(self) -> dict[str, Range]:
        """All that a model is given in each step."""
        return self.inputs | self.disturbances


def set_point_name(output: str) -> str:
    return f"{output}_set_point"


def read_plant_file(path: Path, changes: Mapping[str, Any] = {}) -> PlantFile:
    """`changes` replace its keys. The paths in the result lead from any working directory."""
    content, origin = yamlfile.parse(read_text(path, MIB), path), f"{path}: "
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as 'step_seconds: 10', one to a line.")
    content = by_lower_case(content, origin) | by_lower_case(changes)
    check_format_version(content.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    if content.keys() & {"algo", "settings"}:
        raise InputError(f"{path} is a run's config, and no plant file. Give it with --config.")
    given = {key: value for key, value in content.items() if value is not None}
    for key in (key for key in given if key not in PlantFile.__struct_fields__):
        known = unknown("key", key, PlantFile.__struct_fields__)
        raise InputError(f"{origin}{known} The keys are {', '.join(PlantFile.__struct_fields__)}.")
    for key in (key for key in _REQUIRED if given.get(key) in (None, {})):
        raise InputError(f"{path} lacks {key}. Add a line such as {key}: {_REQUIRED[key]}")
    for key in ("set_points", "parameters"):
        if isinstance(ranges := given.get(key), dict):  # one number stands for a range without width
            given[key] = {name: one if isinstance(one, list) else [one, one] for name, one in ranges.items()}
    _check_entries(given, origin)
    file = convert(given, PlantFile, "key", origin)
    try:
        _check_names(file)
        _check_ranges(file)
    except InputError as error:
        raise InputError(f"{origin}{error}") from error
    location, _, function = (file.reward or "").rpartition(":")
    reward = f"{_beside(path, location)}:{function}" if location.endswith(".py") else file.reward
    return msgspec.structs.replace(file, model=_beside(path, file.model), reward=reward)


def _check_entries(given: Mapping[str, Any], origin: str) -> None:
    """Says which entry is wrong, where the conversion of the whole would only say under which key."""
    for field in msgspec.structs.fields(PlantFile):
        if field.name not in given or get_origin(field.type) is not dict:
            continue
        kind, entries = get_args(field.type)[1], given[field.name]
        example = _ENTRIES.get(field.name, "[0.5, 100]")
        if not isinstance(entries, dict):
            raise InputError(f"{origin}{field.name} cannot be {entries!r}. Give it by name, as in {{NAME: {example}}}")
        for name, value in entries.items():
            try:
                msgspec.convert(plain(value), kind, strict=False)
            except msgspec.ValidationError as error:
                raise InputError(
                    f"{origin}{name} under {field.name} cannot be {value!r}. Write it as in {example}."
                ) from error


def _beside(path: Path, name: str) -> str:
    return str(path.absolute().parent / Path(name).expanduser())


def _check_names(file: PlantFile) -> None:
    signals = [*file.inputs, *file.outputs, *file.disturbances]
    if len(signals) > MOST_SIGNALS:
        raise InputError(f"It has more than {MOST_SIGNALS} signals. Keep those that the controller needs.")
    names = [*signals, *map(set_point_name, file.set_points), *file.parameters]
    for name in names:
        if not is_label(name) or name.isdecimal():
            raise InputError(f"{name!r} cannot be a name. Give up to 80 letters, and not only digits.")
        if names.count(name) > 1:
            raise InputError(f"{name} stands for two things. List it under one key.")
    _check_among("set_points", file.set_points, file.outputs, "output")
    _check_among("limits", file.limits, file.outputs, "output")
    _check_among("noise", file.noise, file.outputs, "output")
    _check_among("safe_action", file.safe_action, file.inputs, "input")
    _check_among("units", file.units, [*signals, *file.parameters], "name")
    for key in (key for key in ("parameters", "substeps") if getattr(file, key) and not file.is_fmu):
        raise InputError(f"Only an FMU has {key}, and model names a fitted one. Leave that key out.")
    if file.reward is not None and not file.reward.rpartition(":")[0]:
        raise InputError(f"reward cannot be {file.reward!r}. Name a function, as in reward: costs.py:reward")


def _check_among(key: str, given: Collection[str], known: Collection[str], kind: str) -> None:
    for name in given:
        if name not in known:
            raise unknown(f"{kind} under {key}:", name, known, most_listed=MOST_SIGNALS)


def _check_ranges(file: PlantFile) -> None:
    for name, (low, high) in (file.driving | file.outputs).items():
        if not np.float32(low) < np.float32(high) or high - low > 1e17:
            raise InputError(f"{name} cannot be [{low:g}, {high:g}]. Give its real range, as [lowest, highest].")
    for name, (low, high) in (file.set_points | file.parameters).items():
        if low > high:
            raise InputError(f"{name} cannot be [{low:g}, {high:g}]. Give [lowest, highest], or one number.")
    for name, (least, most) in file.limits.items():
        if least is not None and most is not None and least >= most:
            raise InputError(f"The limits of {name} cannot be [{least:g}, {most:g}]. Give [lowest, highest].")
    inner = [("set_points", name, end) for name, ends in file.set_points.items() for end in ends]
    inner += [("safe_action", name, value) for name, value in file.safe_action.items()]
    inner += [("limits", name, end) for name, ends in file.limits.items() for end in ends if end is not None]
    for key, name, value in inner:
        low, high = (file.inputs | file.outputs)[name]
        if not low <= value <= high:
            raise InputError(
                f"{key} has {value:g} for {name}, whose range is {low:g} to {high:g}. Give both in the same unit."
            )
    for name, (low, high) in file.inputs.items():
        if name not in file.safe_action and not low <= 0 <= high:
            raise InputError(
                f"{name} cannot be zero, so a failed sensor has no action to fall back on. Say which is safe, as in "
                f"safe_action: {{{name}: {low:g}}}"
            )
