"""Options as a file: a NumPy archive without pickle. Every array but the scaling has one row for each option."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.migrations.options import upgrade
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.files import atomic_file, parse_versioned_json

FORMAT_VERSION = 2
FILE_NAME = "options.npz"

# The settings that give an option's weights their meaning.
ARCHITECTURE = (
    *("f_func", "f_key", "f_order", "f_hidden", "f_indices", "f_color"),
    *("low_method", "order", "hidden", "activation", "frame_stride", "convolutions"),
)
# Those that it was trained under, and goes on under unless the user says otherwise.
TRAINING_SETTINGS = ("option_gamma", "env_reward_weight", "initiation", "term_dist", "init_dist", "max_duration")


class SavedOptions(NamedTuple):
    count: int  # type: ignore[assignment]  # tuple.count is not needed
    spec: EnvSpec
    settings: dict[str, Any]
    arrays: Arrays


def write(path: Path, saved: SavedOptions) -> None:
    header = {"format_version": FORMAT_VERSION, "count": saved.count, "spaces": saved.spec.to_json()}
    text = json.dumps(header | {"settings": saved.settings})
    with atomic_file(path) as file:
        np.savez_compressed(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **saved.arrays)


def read(path: Path) -> SavedOptions:
    """`path` is the file, or a finished run that holds one."""
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no {path}. Name a finished run that discovered an option, or its {FILE_NAME}.")
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as archive:
            header = parse_versioned_json(archive["header"].tobytes(), FORMAT_VERSION, path)
            arrays = {name: archive[name] for name in archive if name != "header"}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("it holds numbers that are not finite")
        stored = upgrade(header)["settings"]
        settings = {name: stored[name] for name in (*ARCHITECTURE, *TRAINING_SETTINGS)}
        return SavedOptions(int(header["count"]), EnvSpec.from_json(header["spaces"]), settings, arrays)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a file of options, or is damaged ({error!r}). Copy it again.") from error
