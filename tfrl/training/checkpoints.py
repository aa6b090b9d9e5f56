"""Checkpoints: NumPy archives without pickle, each whole or absent."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.migrations.checkpoint import upgrade
from tfrl.policy.model import Policy
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, check_format_version, diverged
from tfrl.support.files import atomic_file
from tfrl.support.text import say
from tfrl.tensors.variables import State, named_variables

FORMAT_VERSION = 3
_BEST = "best"  # the group that holds a `Best`
_KEPT = 2  # the one before the newest is the fallback if that is damaged


class Best(NamedTuple):
    """With `keep_best`, a copy of the model that has done best in periodic evaluations."""

    step: int
    mean_return: float
    arrays: Arrays
    excess_rate: float = 0.0  # of violations, over what is allowed. It counts before the return
    is_beaten: bool = False  # by the checkpoint's own weights, at which a signal stopped the run


_FACTS = [name for name in Best._fields if name != "arrays"]


class Checkpoint(NamedTuple):
    step: int
    loop_state: bytes
    best: Best | None


def snapshot(state: State) -> Arrays:
    return {name: np.array(variable.numpy()) for name, variable in named_variables(state).items()}


def assign(state: State, arrays: Arrays) -> None:
    for name, variable in named_variables(state).items():
        variable.assign(arrays[name])


def weights_digest(policy: Policy) -> int:
    """Tells whether the policy's own layers have changed."""
    weights = policy.head.trainable_weights or policy.head.weights
    return zlib.crc32(b"".join(weight.numpy().tobytes() for weight in weights))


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
        extras = {"format_version": np.array(FORMAT_VERSION), "loop": np.frombuffer(loop_state, np.uint8)}
        if best:
            copy = best.arrays | {name: np.array(getattr(best, name)) for name in _FACTS}
            extras |= {f"{_BEST}/{name}": array for name, array in copy.items()}
        self._folder.mkdir(exist_ok=True)
        with atomic_file(self._folder / f"{step}.npz") as file, zipfile.ZipFile(file, "w") as archive:
            for name, array in extras.items():
                _add(archive, name, array)
            for name, variable in named_variables(state).items():  # one at a time, since replay may fill the memory
                _add(archive, name, _finite(np.asarray(variable.numpy()), name, step))
        # A later step than this one is a damaged file that the resume passed over.
        kept = [path for path in self.paths() if int(path.stem) <= step][:_KEPT]
        for path in {*self.paths(), *self._folder.glob(".*.partial")} - set(kept):  # the latter, of killed processes
            path.unlink()
        return self._folder / f"{step}.npz"

    def restore(self, state: State, optional: Collection[str] = (), prefer_best: bool = False) -> Checkpoint:
        """Loads the newest whole checkpoint into `state`. An `optional` group that it lacks keeps its values.

        With `prefer_best`, the model in `state` takes the best weights where the checkpoint holds them.
        """
        for path in self.paths():
            try:
                _check_sums(path)
                with np.load(path, allow_pickle=False) as archive:
                    return self._load(archive, path, state, optional, prefer_best)
            except InputError:
                raise
            except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
                say(f"warning: the checkpoint {path} is damaged ({error}); trying the one before it.")
        raise InputError(f"{self._folder} holds no whole checkpoint. Restore one from a copy, or start a new run.")

    def _load(self, archive: Any, path: Path, state: State, optional: Collection[str], prefer_best: bool) -> Checkpoint:
        """Reads one array at a time, and only those of `state`, so that opening a policy does not load its replay."""
        check_format_version(version := archive["format_version"].item(), FORMAT_VERSION, path)
        keys = upgrade([key for key in archive if _group(key) in state], version, self._algo, named_variables(state))
        copy = {key.partition("/")[2]: archive[key] for key in archive if _group(key) == _BEST}
        facts = {name: copy.pop(name).item() for name in _FACTS if name in copy}
        best = Best(arrays=copy, **facts) if copy else None
        if prefer_best and best and best.is_beaten:
            best = None
        keys |= {name: f"{_BEST}/{name}" for name in copy if prefer_best and best}
        absent = set(optional) - set(map(_group, keys))
        variables = named_variables({group: members for group, members in state.items() if group not in absent})
        for name in sorted(keys.keys() | variables.keys()):
            if name not in variables or tuple(variables[name].shape)[:1] != (0,):  # replay that was left out
                _assign_stored(variables.get(name), archive[keys[name]] if name in keys else None, name, path)
        return Checkpoint(int(path.stem), archive["loop"].tobytes(), best)


def _add(archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
        np.lib.format.write_array(entry, array, allow_pickle=False)


def _finite(array: np.ndarray, name: str, step: int) -> np.ndarray:
    if not np.isfinite(array).all():
        raise diverged(_group(name), step)
    return array


def _assign_stored(variable: Any, array: np.ndarray | None, name: str, path: Path) -> None:
    stored, wanted = (None if side is None else tuple(side.shape) for side in (array, variable))
    if stored != wanted:
        raise InputError(
            f"{path} does not fit this agent: {name} has shape {stored} there and {wanted} here. "
            "Use the network settings and the kind of environment that it was trained with."
        )
    variable.assign(tf.raw_ops.Identity(input=array))  # the usual conversion makes two copies, and this one


def _check_sums(path: Path) -> None:
    """NumPy trusts an array's header before it reaches the checksum, and zipfile trusts a directory that ends early."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")
        if any(entry.comment for entry in archive.infolist()):
            raise ValueError("its directory is cut short")
