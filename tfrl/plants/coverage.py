"""Whether a plant file asks only for what its fitted model knows."""

from pathlib import Path

from tfrl.plants.file import PlantFile
from tfrl.plants.model import FittedModel
from tfrl.specs.about import is_same_unit
from tfrl.support.errors import InputError

_BEYOND = 0.25  # of a signal's logged range, by which the task may go past it


def check_model_suits(model: FittedModel, file: PlantFile, path: Path) -> None:
    again = "Run tfrl identify again, or change the file back."
    if (list(file.outputs), list(file.driving)) != (model.outputs, model.inputs):
        raise InputError(
            f"The model in {file.model} leads from {', '.join(model.inputs)} to {', '.join(model.outputs)}, but {path} "
            f"has {', '.join(file.driving)} and {', '.join(file.outputs)}. {again}"
        )
    if abs(file.step_seconds / model.step_seconds - 1) > 1e-6:
        raise InputError(
            f"The model in {file.model} has a step of {model.step_seconds:g} s, and {path} one of "
            f"{file.step_seconds:g} s. {again}"
        )
    for name, unit in model.units.items():
        if not is_same_unit(file.units.get(name, unit), unit):
            raise InputError(f"The model has {name} in {unit}, and {path} in {file.units[name]}. {again}")
    check_within_logs(model, file)


def check_within_logs(model: FittedModel, file: PlantFile) -> None:
    for name, lowest, highest in zip(model.outputs + model.inputs, *model.scales[2:], strict=True):
        low, high = (file.set_points | file.disturbances).get(name, (lowest, highest))
        if max(lowest - low, high - highest) > _BEYOND * (highest - lowest):
            key = "set_points" if name in file.set_points else "disturbances"
            raise InputError(
                f"{key} has {name} from {low:g} to {high:g}, but in the logs it kept within {lowest:.4g} to "
                f"{highest:.4g}, and a model knows nothing else. Narrow that range, or log the plant while {name} "
                "moves over all of it."
            )
