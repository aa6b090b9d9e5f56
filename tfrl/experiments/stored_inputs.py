"""The inputs that a run's policy met when it was scored, with its outputs and the ranges of its readings.

An export checks that the policy still gives those outputs, and with `--offline` verifies its files on those inputs.
"""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.env import byte_size
from tfrl.specs.ranges import Ranges, boxes_of
from tfrl.specs.spaces import Arrays, row_count, rows_of
from tfrl.support.errors import InputError, check_format_version
from tfrl.support.files import MIB, atomic_file
from tfrl.support.text import resume_command

FORMAT_VERSION = 2
INPUTS = "inputs.npz"
_OUTPUTS, _RANGES = "outputs/", "ranges/"


class Sample(NamedTuple):
    """Format 1 had only the inputs."""

    inputs: Arrays
    outputs: Arrays
    ranges: Ranges


def room_for(contract: Contract) -> int:
    """How many rows are kept: fewer of large images."""
    return int(np.clip(4 * MIB // byte_size(contract.inputs), 32, 2048))


def write(run: Path, policy: PolicyFunction, contract: Contract, inputs: Arrays, ranges: Ranges) -> None:
    kept = rows_of(inputs, np.sort(np.random.default_rng(0).permutation(row_count(inputs))[: room_for(contract)]))
    kept |= {_OUTPUTS + name: values for name, values in policy(kept).items()}
    kept |= {_RANGES + name: ends for name, ends in ranges.items()}
    with atomic_file(run / INPUTS) as file:
        np.savez_compressed(file, allow_pickle=False, format_version=np.array(FORMAT_VERSION), **kept)


def cure(run: Path) -> str:
    return f"Where the environment runs, this finishes the run and stores them: {resume_command(run)}"


def read(run: Path, contract: Contract) -> Sample | None:
    if not (path := run / INPUTS).exists():
        return None
    try:
        with np.load(path, allow_pickle=False) as archive:
            check_format_version(version := archive["format_version"].item(), FORMAT_VERSION, path)
            inputs = {name: archive[name] for name in contract.inputs}
            outputs = {name: archive[_OUTPUTS + name] for name in contract.outputs if version > 1}
            ranges = {name: archive[_RANGES + name] for name in boxes_of(contract.spec) if version > 1}
        rows, infos = row_count(inputs), contract.inputs | contract.outputs
        for name, values in (inputs | outputs).items():
            if not rows or (values.shape, values.dtype) != ((rows, *infos[name].shape), infos[name].dtype):
                raise ValueError(f"{name} does not fit the policy")
        if any(ends.shape != (2, *infos[name].shape) for name, ends in ranges.items()):
            raise ValueError("its ranges do not fit the policy")
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"The stored inputs in {path} are damaged ({error}). {cure(run)}") from error
    return Sample(inputs, outputs, ranges)
