"""A sample of the inputs that a run's policy met, on which `export --offline` verifies its files."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from tfrl.specs.contract import Contract
from tfrl.specs.env import byte_size
from tfrl.specs.spaces import Arrays, row_count, rows_of
from tfrl.support.errors import InputError, check_format_version
from tfrl.support.files import MIB, atomic_file
from tfrl.support.text import resume_command

FORMAT_VERSION = 1
INPUTS = "inputs.npz"


def room_for(contract: Contract) -> int:
    """How many rows are kept: fewer of large images."""
    return int(np.clip(4 * MIB // byte_size(contract.inputs), 32, 2048))


def write(run: Path, contract: Contract, inputs: Arrays) -> None:
    kept = rows_of(inputs, np.sort(np.random.default_rng(0).permutation(row_count(inputs))[: room_for(contract)]))
    with atomic_file(run / INPUTS) as file:
        np.savez_compressed(file, allow_pickle=False, format_version=np.array(FORMAT_VERSION), **kept)


def read(run: Path, contract: Contract) -> Arrays:
    path, hint = (
        run / INPUTS,
        f"Where the environment runs, this finishes the run and stores them: {resume_command(run)}",
    )
    if not path.exists():
        raise InputError(f"{run} holds no sample of its inputs, which --offline needs. {hint}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            check_format_version(archive["format_version"].item(), FORMAT_VERSION, path)
            inputs = {name: archive[name] for name in contract.inputs}
        for name, info in contract.inputs.items():
            if not row_count(inputs) or (inputs[name].shape, inputs[name].dtype) != (
                (row_count(inputs), *info.shape),
                info.dtype,
            ):
                raise ValueError(f"{name} does not fit the policy")
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"The stored inputs in {path} are damaged ({error}). {hint}") from error
    return inputs
