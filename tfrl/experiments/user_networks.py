"""Finds the networks that a user names or gives, and keeps their architectures with the run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.config.groups import NETWORK_SETTINGS, network_names
from tfrl.config.settings import Settings
from tfrl.support.errors import InputError
from tfrl.support.files import parse_versioned_json, read_text, write_text
from tfrl.support.importing import import_attribute, import_location, importable_name

if TYPE_CHECKING:
    import keras

    from tfrl.networks.definitions import Definition

FORMAT_VERSION = 1
ARCHITECTURES = "networks.json"
UNNAMED = "<python network>"  # what a config records for a model, or a function that no other process could import


def split_off(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, "Definition"]]:
    """`fit`'s settings with names in place of any functions and models, and those functions and models."""
    given = {setting: settings[setting] for setting in NETWORK_SETTINGS if callable(settings.get(setting))}
    return {**settings, **{setting: importable_name(one) or UNNAMED for setting, one in given.items()}}, given


def define(settings: Settings, given: Mapping[str, "Definition"]) -> dict[str, "Definition"]:
    """For a new run. This imports the files and modules that the settings name."""
    return {
        setting: given[setting] if setting in given else _import(setting, name)
        for setting, name in network_names(settings).items()
    }


def write(run: Path, models: Mapping[str, "keras.Model"]) -> None:
    from tfrl.networks.definitions import architecture_of

    architectures = {setting: architecture_of(model) for setting, model in models.items()}
    # Not `write_json`, since a layer's argument may be infinite.
    write_text(run / ARCHITECTURES, json.dumps({"format_version": FORMAT_VERSION, "architectures": architectures}))


def read(run: Path, settings: Settings) -> dict[str, "Definition"]:
    """The networks as they were in training, whatever has since become of their code. Only custom layers need it."""
    if not (names := network_names(settings)):
        return {}
    from tfrl.networks.definitions import has_custom_code, unknown_classes

    path = run / ARCHITECTURES
    stored = parse_versioned_json(read_text(path), FORMAT_VERSION, path).get("architectures")
    if not isinstance(stored, dict) or not all(isinstance(stored.get(setting), dict) for setting in names):
        raise InputError(f"{path} is damaged: it lacks {' or '.join(names)}. Restore it from a good copy.")
    for setting, architecture in stored.items():
        location = (names.get(setting) or names.get("network", "")).rpartition(":")[0]
        is_gone = location.endswith(".py") and not Path(location).is_file()
        if location and not is_gone and has_custom_code(architecture):
            import_location(location)
        if custom := unknown_classes(architecture):
            raise InputError(
                f"The {setting} of {run} has the custom layer {custom[0]}, which is not defined here. Import its class "
                f"before opening the run, or in the run's config.yaml change the setting {setting} to file.py:name, "
                "with a file that defines it."
            )
    return stored


def _import(setting: str, name: str) -> "Definition":
    location, _, attribute = name.rpartition(":")
    if not location or not attribute.isidentifier():
        what = "was given from Python" if name == UNNAMED else f"is {name!r}"
        raise InputError(f"{setting} {what}. Name a file and the function in it, as in {setting}=my_network.py:trunk.")
    if not callable(found := import_attribute(name, setting)):
        raise InputError(f"{setting} is {name}, which is a {type(found).__name__}. Name a function or a Keras layer.")
    return found
