"""Checkpoints: NumPy archives without pickle, each whole or absent."""

import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrl.support.errors import InputError, check_format_version, diverged
from tfrl.support.files import atomic_file
from tfrl.support.text import say

FORMAT_VERSION = 1
_KEPT = 2  # the one before the newest is the fallback if that is damaged

Groups = Mapping[str, Sequence[tf.Variable]]


def _named(groups: Groups) -> dict[str, tf.Variable]:
    return {f"{group}/{index}": variable for group, members in groups.items() for index, variable in enumerate(members)}


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._folder = run / "checkpoints"

    def paths(self) -> list[Path]:
        """Newest first."""
        found = [path for path in self._folder.glob("*.npz") if path.stem.isdecimal()]
        return sorted(found, key=lambda path: int(path.stem), reverse=True)

    def save(self, step: int, groups: Groups, loop_state: bytes) -> None:
        arrays = {name: variable.numpy() for name, variable in _named(groups).items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise diverged(name.partition("/")[0], step)
        self._folder.mkdir(exist_ok=True)
        with atomic_file(self._folder / f"{step}.npz") as file:
            np.savez(file, format_version=FORMAT_VERSION, loop=np.frombuffer(loop_state, np.uint8), **arrays)
        # A later step than this one is a damaged file that the resume passed over.
        kept = [path for path in self.paths() if int(path.stem) <= step][:_KEPT]
        for path in {*self.paths(), *self._folder.glob(".*.partial")} - set(kept):  # the latter, of killed processes
            path.unlink()

    def restore(self, groups: Groups, optional: Collection[str] = ()) -> tuple[int, bytes]:
        """Loads the newest whole checkpoint into the variables, and returns its step and the loop's state.

        An `optional` group that the checkpoint lacks keeps its values.
        """
        for path in self.paths():
            try:
                _check_sums(path)
                with np.load(path, allow_pickle=False) as archive:
                    check_format_version(archive["format_version"].item(), FORMAT_VERSION, path)
                    loop_state = archive["loop"].tobytes()
                    arrays = {name: archive[name] for name in archive if name.partition("/")[0] in groups}
            except InputError:
                raise
            except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
                say(f"warning: the checkpoint {path} is damaged ({error}); trying the one before it.")
                continue
            absent = set(optional) - {name.partition("/")[0] for name in arrays}
            variables = _named({group: members for group, members in groups.items() if group not in absent})
            for name in sorted(arrays.keys() | variables.keys()):
                stored, wanted = (tuple(side[name].shape) if name in side else None for side in (arrays, variables))
                if stored != wanted:
                    raise InputError(
                        f"{path} does not fit this agent: {name} has shape {stored} there and {wanted} here. "
                        "Use the network settings and the kind of environment that it was trained with."
                    )
            for name, variable in variables.items():
                variable.assign(arrays[name])
            return int(path.stem), loop_state
        raise InputError(f"{self._folder} holds no whole checkpoint. Restore one from a copy, or start a new run.")


def _check_sums(path: Path) -> None:
    """NumPy trusts an array's header before it reaches the checksum, and zipfile trusts a directory that ends early."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise ValueError(f"{damaged} fails its checksum")
        if any(entry.comment for entry in archive.infolist()):
            raise ValueError("its directory is cut short")
