"""Reading text as people save it, and writing files that are whole or absent."""

import json
import os
import re
import select
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any, BinaryIO

from tfrl.support.errors import InputError, check_format_version

MIB = 2**20
MOST_BYTES = 256 * MIB
MOST_LEVELS = 100  # of nesting, in JSON, YAML and XML
TOO_DEEP = f"nested more than {MOST_LEVELS} levels deep"
_PIPE_SECONDS = 10
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_OFFICE_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

# What stands at the place where the parser stopped, and the likely hint.
_JSON_HINTS = {
    r"\s*$": "The file is empty or cut short. Copy it again.",
    r"(?<=\d,)\d": "Write decimals with a point, not a comma.",
    r",?\s*[\]}]": "Remove the comma before the closing bracket, or add what is missing.",
    r"[/#]": "JSON has no comments. Remove them.",
    "['\u2018\u2019\u201c\u201d]": 'Use straight double quotes (").',
    "\xa0": "Use plain spaces, not no-break spaces.",
}


def check_size(size: int, most_bytes: int, origin: object) -> None:
    if size > most_bytes:
        raise InputError(
            f"{origin} is larger than {most_bytes // MIB} MiB, the limit for its kind. "
            "Check that it is the right file, or cut it down."
        )


def check_is_file(path: Path, or_pipe: bool = False) -> os.stat_result:
    if "\0" in str(path):
        raise InputError(f"The path {str(path)!r} holds a NUL character. In YAML, put a Windows path in single quotes.")
    with _reading(path):
        status = path.stat()
    if not (stat.S_ISREG(status.st_mode) or (or_pipe and stat.S_ISFIFO(status.st_mode))):
        kind = "folder" if path.is_dir() else "pipe" if path.is_fifo() else "device or socket"
        raise InputError(f"{path} is a {kind}. Name a file.")
    return status


def read_bytes(path: Path, most_bytes: int = MOST_BYTES) -> bytes:
    """Reads a file or a pipe, and never waits long: opening a pipe that has no writer would block for ever."""
    status = check_is_file(path, or_pipe=True)
    with _reading(path):
        if stat.S_ISFIFO(status.st_mode):
            return _read_pipe(path, most_bytes)
        check_size(status.st_size, most_bytes, path)
        return path.read_bytes()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeEncodeError) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path.") from error


def _read_pipe(path: Path, most_bytes: int) -> bytes:
    data = bytearray()
    with FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as pipe:
        while (chunk := pipe.read(MIB)) != b"":
            if chunk is None and not select.select([pipe], [], [], _PIPE_SECONDS)[0]:
                raise InputError(f"{path} is a pipe that was silent for {_PIPE_SECONDS} s. Save its text to a file.")
            data += chunk or b""
            check_size(len(data), most_bytes, path)
    if not data:
        raise InputError(f"{path} is a pipe that is empty or has been read already. Save its text to a file.")
    return bytes(data)


def read_text(path: Path, most_bytes: int = MOST_BYTES) -> str:
    import chardet  # a device has only the runtime, which reads no such file

    data = read_bytes(path, most_bytes)
    if data.startswith(_OFFICE_SIGNATURES):
        raise InputError(f"{path} is a workbook, document or archive. Save it as CSV or plain text.")
    try:
        return data.decode(chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=most_bytes)["encoding"] or "")
    except (LookupError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.") from error


def parse_json(text: str | bytes, origin: object, respell: Callable[[str], str] | None = None, hint: str = "") -> Any:
    """JSON in which no key is repeated, once `respell` has given each key its usual spelling."""

    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if respell:
            pairs = [(respell(key), value) for key, value in pairs]
        if len(entries := dict(pairs)) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise InputError(f"{origin}: {repeated!r} is given twice in one object. {hint or 'Keep one.'}")
        return entries

    try:
        content = json.loads(text, object_pairs_hook=as_dict)
        if any(depth > MOST_LEVELS for depth, _ in enumerate(levels(content), 1)):
            raise RecursionError
    except InputError:
        raise
    except RecursionError as error:
        raise InputError(f"{origin} is {TOO_DEEP}. Check that it is the right file.") from error
    except ValueError as error:
        raise InputError(f"{origin} is not valid JSON ({error}). {hint or _json_hint(error)}") from error
    return content


def _json_hint(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        if error.msg == "Extra data" and error.doc[error.pos] in "]}":
            return "Remove that bracket, which closes nothing."
        for pattern, hint in _JSON_HINTS.items():
            if re.compile(pattern).match(error.doc, error.pos):
                return hint
    return "Correct it there."


def levels(content: Any) -> Iterator[list[Any]]:
    """The lists and dicts at each depth of parsed JSON."""
    values = [content]
    while level := [value for value in values if type(value) in (list, dict)]:
        yield level
        values = [value for holder in level for value in (holder.values() if type(holder) is dict else holder)]


def parse_versioned_json(text: str | bytes, supported: int, origin: object) -> dict[str, Any]:
    content = parse_json(text, origin, hint="Restore it from a good copy.")
    check_format_version(content.get("format_version") if isinstance(content, dict) else None, supported, origin)
    return content


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that takes the name `path` only once it is complete and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")
