"""Reads what an FMU says of itself, and finds a plant file's names in it. None of its code is run."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tfrl.config import yamlfile
from tfrl.plants.file import PlantFile
from tfrl.specs.about import is_same_unit
from tfrl.support.errors import InputError, gist, import_extra, unknown
from tfrl.support.files import MIB, check_is_file, check_size

_MOST_BYTES, _MOST_DESCRIPTION_BYTES = 4096 * MIB, 256 * MIB  # unpacked
_FLOATS = ("Real", "Float64", "Float32")
_MOST_LISTED = 40


def read_description(path: Path) -> Any:
    """FMPy's `ModelDescription`, of an FMU that can run here."""
    fmpy = import_extra("fmpy", "An FMU", "fmu")
    check_is_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            check_size(sum(entry.file_size for entry in archive.infolist()), _MOST_BYTES, path)
            check_size(archive.getinfo("modelDescription.xml").file_size, _MOST_DESCRIPTION_BYTES, path)
        # Many tools' files break a rule of the schema, and run well all the same.
        description = fmpy.read_model_description(str(path), validate=False)
    except InputError:
        raise
    except Exception as error:  # zipfile's, lxml's, or FMPy's bare ones
        raise InputError(f"{path} is no FMU, or is damaged ({gist(error)}). Export it again.") from error
    if description.fmiVersion == "1.0" or description.coSimulation is None:
        kind = "of FMI 1" if description.fmiVersion == "1.0" else "not for co-simulation, and so has no solver"
        raise InputError(f"{path} is {kind}. Export it again, for co-simulation in FMI 2 or 3.")
    if fmpy.platform not in (platforms := fmpy.supported_platforms(str(path))):
        compiled = f", or compile its sources with: fmpy compile {path.name}" if "c-code" in platforms else ""
        raise InputError(
            f"{path} has no binary for {fmpy.platform}, but only {', '.join(platforms) or 'a description'}. Export it "
            f"again for this platform{compiled}"
        )
    return description


def numbers_of(description: Any, *causalities: str) -> dict[str, Any]:
    """The variables that hold one float, by name. Without `causalities`, all of them."""
    return {
        one.name: one
        for one in description.modelVariables
        if one.type in _FLOATS and not one.dimensions and (not causalities or one.causality in causalities)
    }


def variables_for(description: Any, file: PlantFile) -> dict[str, Any]:
    """The FMU's variable for each name in the file."""
    inputs, parameters = numbers_of(description, "input"), numbers_of(description, "parameter")
    tunable = {name: one for name, one in parameters.items() if one.variability == "tunable"}
    found = pick(description, "input", file.inputs, inputs)
    found |= pick(description, "input or tunable parameter", file.disturbances, inputs | tunable)
    found |= pick(description, "parameter", file.parameters, parameters)
    # Any variable can be read, but the declared outputs are what a misspelt name most likely meant.
    inner = {name: one for name, one in numbers_of(description, "local").items() if name in file.outputs}
    found |= pick(
        description, "output", file.outputs, (numbers_of(description, "output") | inner) or numbers_of(description)
    )
    for name, unit in units_of(found).items():
        if not is_same_unit(file.units.get(name, unit), unit):
            raise InputError(
                f"The FMU has {name} in {unit}, and the plant file in {file.units[name]}. Nothing is converted, so "
                f"write its unit and its range in {unit}."
            )
    for name, (low, high) in file.driving.items():
        start = float(found[name].start or 0)  # zero is often no more than a tool's default
        if start and max(low - start, start - high) > high - low:
            raise InputError(
                f"The FMU starts with {name} at {start:g}, far from its range of {low:g} to {high:g}. Give the range "
                "in the FMU's unit, or correct the FMU's start value."
            )
    return found


def pick(description: Any, kind: str, names: Collection[str], known: Mapping[str, Any]) -> dict[str, Any]:
    for name in (name for name in names if name not in known):
        for other in (one for one in description.modelVariables if one.name == name):
            form = f"an array of {other.type}" if other.dimensions else other.type
            raise InputError(
                f"In the FMU, {name} is {form} with the causality {other.causality}, and no {kind} that holds one "
                f"float. Those are: {', '.join(list(known)[:_MOST_LISTED]) or 'none'}."
            )
        lacking = "" if known else " It has none."
        raise InputError(f"{unknown(f'{kind} of the FMU:', name, known, _MOST_LISTED)}{lacking}")
    return {name: known[name] for name in names}


def units_of(variables: Mapping[str, Any]) -> dict[str, str]:
    units = {name: one.unit or (one.declaredType and one.declaredType.unit) for name, one in variables.items()}
    return {name: unit for name, unit in units.items() if unit}


def needs_plant_file(path: Path) -> InputError:
    description = read_description(path)
    inputs, outputs = (list(numbers_of(description, side))[:_MOST_LISTED] for side in ("input", "output"))
    ranges = {"inputs": inputs, "outputs": outputs, "set_points": outputs[:1]}
    lines = [
        f"{key}: {{{', '.join(f'{yamlfile.inline(name)}: [LOW, HIGH]' for name in names)}}}"
        for key, names in ranges.items()
    ]
    return InputError(
        "An FMU does not say what the task is. Write a plant.yaml beside it, and name that:\n  "
        + "\n  ".join([f"model: {path.name}", "step_seconds: SECONDS", *lines])
    )
