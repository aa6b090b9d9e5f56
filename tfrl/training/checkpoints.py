"""Checkpoints: NumPy archives without pickle, each whole or absent."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.agents import checkpoint_v1
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, check_format_version, diverged
from tfrl.support.files import atomic_file
from tfrl.support.text import say
from tfrl.tensors.variables import State, named_variables

FORMAT_VERSION = 2
_BEST = "best"  # the group that holds a `Best`
_KEPT = 2  # the one before the newest is the fallback if that is damaged


class Best(NamedTuple):
    """With `keep_best`, a copy of the model that has done best in periodic evaluations."""

    step: int
    mean_return: float
    arrays: Arrays


class Checkpoint(NamedTuple):
    step: int
    loop_state: bytes
    best: Best | None


def snapshot(state: State) -> Arrays:
    return {name: np.array(variable.numpy()) for name, variable in named_variables(state).items()}


def assign(state: State, arrays: Arrays) -> None:
    for name, variable in named_variables(state).items():
        variable.assign(arrays[name])


def _group(name: str) -> str:
    return name.partition("/")[0]


class Checkpoints:
    """An array's name is its variable's path in a `State`, whose first part is its group."""

    def __init__(self, run: Path, algo: str) -> None:
        self._folder, self._algo = run / "checkpoints", algo

    def paths(self) -> list[Path]:
        """Newest first."""
        found = [path for path in self._folder.glob("*.npz") if path.stem.isdecimal()]
        return sorted(found, key=lambda path: int(path.stem), reverse=True)

    def save(self, step: int, state: State, loop_state: bytes, best: Best | None = None) -> Path:
        arrays = snapshot(state)
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise diverged(_group(name), step)
        if best:
            copy = best.arrays | {"step": np.array(best.step), "mean_return": np.array(best.mean_return)}
            arrays |= {f"{_BEST}/{name}": array for name, array in copy.items()}
        self._folder.mkdir(exist_ok=True)
        with atomic_file(self._folder / f"{step}.npz") as file:
            header = {"format_version": np.array(FORMAT_VERSION), "loop": np.frombuffer(loop_state, np.uint8)}
            np.savez(file, allow_pickle=False, **header, **arrays)
        # A later step than this one is a damaged file that the resume passed over.
        kept = [path for path in self.paths() if int(path.stem) <= step][:_KEPT]
        for path in {*self.paths(), *self._folder.glob(".*.partial")} - set(kept):  # the latter, of killed processes
            path.unlink()
        return self._folder / f"{step}.npz"

    def restore(self, state: State, optional: Collection[str] = (), prefer_best: bool = False) -> Checkpoint:
        """Loads the newest whole checkpoint into `state`. An `optional` group that it lacks keeps its values.

        With `prefer_best`, `state` is a model's, and takes the best model where the checkpoint holds one.
        """
        for path in self.paths():
            try:
                arrays, loop_state = self._read(path, state)
            except InputError:
                raise
            except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
                say(f"warning: the checkpoint {path} is damaged ({error}); trying the one before it.")
                continue
            copy = {name.partition("/")[2]: arrays.pop(name) for name in list(arrays) if _group(name) == _BEST}
            best = Best(int(copy.pop("step")), float(copy.pop("mean_return")), copy) if copy else None
            arrays = best.arrays if prefer_best and best else arrays
            absent = set(optional) - set(map(_group, arrays))
            state = {group: members for group, members in state.items() if group not in absent}
            _check_fit(arrays, state, path)
            assign(state, arrays)
            return Checkpoint(int(path.stem), loop_state, best)
        raise InputError(f"{self._folder} holds no whole checkpoint. Restore one from a copy, or start a new run.")

    def _read(self, path: Path, state: State) -> tuple[Arrays, bytes]:
        """Only the groups that `state` has, so that opening a policy does not load its replay."""
        _check_sums(path)
        with np.load(path, allow_pickle=False) as archive:
            check_format_version(version := archive["format_version"].item(), FORMAT_VERSION, path)
            arrays = {name: archive[name] for name in archive if _group(name) in (*state, _BEST)}
            loop_state = archive["loop"].tobytes()
        if version == 1:
            table = checkpoint_v1.table_for(self._algo, named_variables(state))
            names = {f"{group}/{index}": name for group in table for index, name in enumerate(table[group])}
            arrays = {names.get(number, number): array for number, array in arrays.items()}
        return arrays, loop_state


def _check_fit(arrays: Arrays, state: State, path: Path) -> None:
    variables = named_variables(state)
    for name in sorted(arrays.keys() | variables.keys()):
        stored, wanted = (tuple(side[name].shape) if name in side else None for side in (arrays, variables))
        if stored != wanted:
            raise InputError(
                f"{path} does not fit this agent: {name} has shape {stored} there and {wanted} here. "
                "Use the network settings and the kind of environment that it was trained with."
            )


def _check_sums(path: Path) -> None:
    """NumPy trusts an array's header before it reaches the checksum, and zipfile trusts a directory that ends early."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")
        if any(entry.comment for entry in archive.infolist()):
            raise ValueError("its directory is cut short")
