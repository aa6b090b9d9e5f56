"""From a plant file's name to the function that makes its environment."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl.plants.coverage import check_model_suits
from tfrl.plants.file import read_plant_file
from tfrl.plants.model import MODEL, FittedModel
from tfrl.support.errors import InputError, import_extra
from tfrl.support.text import shell_line


def factory_for(name: str) -> Callable[..., Any]:
    path = Path(name)
    if path.suffix.lower() == ".fmu":
        from tfrl.plants.fmu.description import needs_plant_file

        raise needs_plant_file(path)
    file = read_plant_file(path)
    if file.is_fmu:
        import_extra("fmpy", "An FMU", "fmu")
        from tfrl.plants.fmu.plant import fmu_factory

        return fmu_factory(file, path)
    if not Path(file.model, MODEL).is_file():
        command = shell_line("tfrl", "identify", "LOGS.csv", "--plant", path)
        raise InputError(f"{file.model} is no FMU, and holds no fitted model. To fit one to logs, run: {command}")
    model = FittedModel.load(Path(file.model))
    check_model_suits(model, file, path)
    from tfrl.plants.fitted import FittedPlant  # loads TensorFlow

    return lambda: FittedPlant(file, model)
