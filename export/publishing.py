"""Makes a version appear whole, by one rename, under a number that nobody else has."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfrl.runtime.integrity import check_version
from tfrl.runtime.manifest import FILES, MANIFEST, Manifest, find_version, versions
from tfrl.support.errors import InputError

_STAGING = ".staging-"  # not a number, so TF Serving ignores it
_ABANDONED_AFTER_SECONDS = 24 * 3600


def check_model_folder(model_folder: Path) -> None:
    if (model_folder / MANIFEST).exists():
        raise InputError(f"{model_folder} is a version. Name the model folder that holds it, {model_folder.parent}.")
    nearest = next(path for path in (model_folder, *model_folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(
            f"Cannot export to {model_folder}: {nearest} is not a folder that can be written. Choose another."
        )


@contextmanager
def staging(model_folder: Path) -> Iterator[Path]:
    """A folder beside the versions, hence on their file system. It is gone afterwards, published or not."""
    check_model_folder(model_folder)
    for leftover in model_folder.glob(f"{_STAGING}*"):
        with suppress(OSError):
            if time.time() - leftover.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                shutil.rmtree(leftover)
    folder = model_folder / f"{_STAGING}{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(staged: Path, check_successor_of: Callable[[Path], None]) -> Path:
    """Renames `staged` to the next number. The check runs again whenever another exporter gets there first."""
    _flush(staged)
    while True:
        existing = versions(staged.parent)
        if existing:
            check_successor_of(existing[max(existing)])
        version = staged.parent / str(max(existing, default=0) + 1)
        try:
            staged.rename(version)
        except OSError:
            if not version.exists():
                raise
        else:
            return version


def publish_again(version: Path) -> Path:
    """A copy under the next number. Removing the later versions instead would end the episodes that run on them."""
    if (found := find_version(version)) != version or not version.resolve().name.isdecimal():
        raise InputError(f"Name the version to go back to, in its model folder, as in {found.parent / '1'}.")
    check_version(version, Manifest.of_version(version))

    def check_can_be_served(newest: Path) -> None:
        if (newest / FILES["savedmodel"]).exists() and not (version / FILES["savedmodel"]).exists():
            raise InputError(f"{version} has no SavedModel, so a server could not load it. Choose another version.")

    with staging(version.resolve().parent) as staged:
        shutil.copytree(version, staged, dirs_exist_ok=True)
        return publish(staged, check_can_be_served)


def _flush(folder: Path) -> None:
    """Puts the files on disk first, so that a power cut cannot leave a numbered folder of empty files."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
