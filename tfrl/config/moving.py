"""Lets a config find the files that it names after their project has been moved or copied as a whole."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfrl.support.errors import InputError
from tfrl.support.text import say_once


def relative_paths(content: Any, folder: Path) -> dict[str, str]:
    """For each file that `content` names by an absolute path, the way there from `folder`."""
    ways = {}

    def note(path: str) -> str:
        with suppress(OSError, ValueError):  # text that no file could be called, or a file on another drive
            if Path(path).is_absolute() and Path(path).name and Path(path).exists():
                ways[path] = Path(os.path.relpath(Path(path).resolve(), folder.resolve())).as_posix()
        return path

    _with_paths(content, note)
    return ways


def digests(paths: Iterable[str]) -> dict[str, str]:
    return {path: digest for path in paths if (digest := _digest(Path(path)))}


def after_move(content: Any, ways: Mapping[str, str], saved_digests: Mapping[str, str], config: Path) -> Any:
    """`content` with each file replaced by the one that the same way leads to now, if there is one.

    So a copied project uses its own files, even while the original is still there. But a run that has moved alone may
    find another project's file at the end of that way.
    """

    def find(path: str) -> str:
        if path not in ways or not (found := (config.parent / ways[path]).resolve()).exists():
            return path
        if found == Path(path).resolve():
            return path
        known = {_digest(Path(path)), saved_digests.get(path)} - {None}
        if known and _digest(found) not in known:
            raise InputError(
                f"{config} names {path}, but has since moved beside {found}, which differs. To use the first, delete "
                "its line under relative_paths there. To use the second, put its path in place of the first."
            )
        say_once(f"note: {found} is used in place of {path}, since it moved with {config.parent}.")
        return str(found)

    return _with_paths(content, find)


def _digest(path: Path) -> str | None:
    """Of a file's bytes, or of the names in a folder."""
    with suppress(OSError):
        if path.is_dir():
            names = ascii(sorted(entry.name for entry in path.iterdir()))
            return f"names-{hashlib.sha256(names.encode()).hexdigest()[:16]}"
        if path.is_file():
            with path.open("rb") as file:
                return f"sha256-{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
    return None


def _with_paths(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_paths(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_with_paths(item, change) for item in value)
    if isinstance(value, Path):
        return Path(change(str(value)))
    if isinstance(value, str):
        file, _, name = value.rpartition(":")
        return f"{change(file)}:{name}" if file.endswith(".py") else change(value)
    return value
