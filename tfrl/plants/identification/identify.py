"""`tfrl.identify`: reads a plant's logs, fits its model, and writes that where the plant file says."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.logs.episodes import LogOptions
from tfrl.logs.reading import read_logs
from tfrl.plants.coverage import check_within_logs
from tfrl.plants.file import PlantFile, read_plant_file
from tfrl.plants.identification import refusals
from tfrl.plants.identification.fitting import fit_model
from tfrl.plants.model import MODEL, PICTURE
from tfrl.specs import spaces
from tfrl.specs.about import About
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError

_Path = str | os.PathLike[str]


def identify(logs: _Path | Sequence[_Path], plant: _Path, *, seed: int = 0, **changes: Any) -> dict[str, Any]:
    """Fits a model of a plant to its logs, and writes it into the folder that the plant file names.

    Args:
        logs: CSV files, or folders of them.
        plant: The plant file.
        seed: For the members' starting weights.
        **changes: In place of keys of the plant file, such as `log_gaps="split"`.

    Returns:
        What `tfrl identify --json` prints: the paths `model` and `picture`, the `order`, the `delays`, and each of the
        `outputs` with its errors on held-out stretches.

    Raises:
        InputError: A file cannot be read, or the logs do not show the plant. The message names a test that would.

    Example:
        >>> tfrl.identify("examples/reactor_logs.csv", "plant.yaml")["delays"]  # doctest: +SKIP
    """
    return identify_with(logs, plant, seed, changes)


def identify_with(logs: _Path | Sequence[_Path], plant: _Path, seed: int, changes: Mapping[str, Any]) -> dict[str, Any]:
    names = [os.fspath(one) for one in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    if not names or not isinstance(seed, int) or seed < 0:
        raise InputError("identify needs at least one log, and a seed that is a whole number from 0 up.")
    file = read_plant_file(Path(plant), changes)
    folder = Path(file.model)
    _check_can_write(file, folder)
    model, runs = fit_model(_read(names, file), file, seed)
    errors, standing_still = runs.errors(), runs.errors_of_standing_still()
    refusals.check_predicts(runs.relative_errors(), file)
    refusals.check_members_agree(runs.disagreement(), runs.relative_errors(), file)
    check_within_logs(model, file)

    from tfrl.plants.identification.picture import draw_free_runs  # Matplotlib is slow to load

    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder)
    draw_free_runs(folder / PICTURE, runs, file)
    count = len(model.outputs)
    figures = [np.median(errors, 0), errors.max(0), np.median(standing_still, 0), model.noise]
    figures += [model.scales.lowest[:count], model.scales.highest[:count]]
    keys = "typical_error", "worst_error", "error_of_standing_still", "noise", "lowest", "highest"
    return {
        "model": str(folder),
        "picture": str(folder / PICTURE),
        "steps": model.findings["steps"],
        "step_seconds": file.step_seconds,
        "order": model.structure.order,
        "delays": dict(zip(model.inputs, model.structure.delays, strict=True)),
        "held_out_stretches": len(errors),
        "free_running_steps": len(runs.logged) - runs.lead_in,
        "outputs": {
            name: dict(zip(keys, own, strict=True)) | {"unit": file.units.get(name, "")}
            for name, own in zip(model.outputs, np.transpose(figures).tolist(), strict=True)
        },
    }


def _check_can_write(file: PlantFile, folder: Path) -> None:
    if file.is_fmu or folder.is_file():
        raise InputError(f"model names the file {folder}. Name a folder for the fitted model, as in model: fitted")
    others = sorted({entry.name for entry in folder.iterdir()} & {MODEL, PICTURE}) if folder.is_dir() else []
    if others and not _is_fitted_model(folder / MODEL):
        raise InputError(f"{folder} holds a {others[0]} that is not tfrl's. Name another folder as model.")
    if len(file.outputs | file.driving) > refusals.MOST_SIGNALS:
        raise InputError(
            f"A model is fitted to at most {refusals.MOST_SIGNALS} inputs, outputs and disturbances together. Keep "
            "those of one loop, or of a few that act on each other."
        )


def _is_fitted_model(path: Path) -> bool:
    """Perhaps a damaged one, which the user has been told to replace."""
    return path.is_file() and b'"change_scale"' in path.read_bytes()


def _read(names: Sequence[str], file: PlantFile) -> list[np.ndarray]:
    """For each unbroken log, [steps, signals]: the outputs, and then the inputs and the disturbances."""
    # A disturbance's range is that of training, which logs may well exceed.
    readings = file.outputs | dict.fromkeys(file.disturbances, (-np.inf, np.inf))
    sides = {"observation": readings, "action": file.inputs}
    elements = {name: f"{side}_{place}" for side, own in sides.items() for place, name in enumerate(own)}
    units = {elements[name]: unit for name, unit in file.units.items()}
    about = About(None, file.step_seconds, {element: name for name, element in elements.items()}, units)
    observation, action = map(_box, sides.values())
    recording = read_logs(
        names, EnvSpec(observation, action).described(about), LogOptions(file.log_columns, file.log_gaps)
    )
    count, logs = len(file.outputs), []
    for inputs, actions in recording.episodes:
        seen = inputs["observation"].astype(np.float64)
        logs.append(np.c_[seen[:, :count], actions["action"], seen[:, count:]])
    return logs


def _box(ranges: Mapping[str, tuple[float, float]]) -> spaces.Leaf:
    low, high = np.transpose(list(ranges.values()))
    return spaces.box(low, high, low.shape)
