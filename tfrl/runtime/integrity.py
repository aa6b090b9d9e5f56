"""Tells whether exported files still have the bytes that were verified."""

import hashlib
from contextlib import suppress
from pathlib import Path

from tfrl.runtime.manifest import MANIFEST, Manifest
from tfrl.support.errors import InputError

# A file that can travel alone ends with this label and the SHA-256 of all that comes before the digits.
CHECKSUM_LABEL = "tfrl-sha256:"
_DIGITS = 64
BLANK_CHECKSUM = CHECKSUM_LABEL + "0" * _DIGITS


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hashes_of(version: Path) -> dict[str, str]:
    files = sorted(path for path in version.rglob("*") if path.is_file() and path != version / MANIFEST)
    return {path.relative_to(version).as_posix(): file_hash(path) for path in files}


def check_version(version: Path, manifest: Manifest) -> None:
    found = hashes_of(version)
    if changed := [name for name, digest in manifest.content.get("hashes", {}).items() if found.get(name) != digest]:
        raise InputError(f"In {version}, these are missing or changed: {', '.join(changed)}. Copy it again.")


def fill_in_checksum(path: Path) -> None:
    """For a file that ends with `BLANK_CHECKSUM`."""
    content = path.read_bytes()
    assert content.endswith(BLANK_CHECKSUM.encode())
    path.write_bytes(content[:-_DIGITS] + _checksum(content))


def check_file(path: Path) -> None:
    """Against its own checksum and the hash in a manifest beside it, whichever exist."""
    content = path.read_bytes()
    if content[:-_DIGITS].endswith(CHECKSUM_LABEL.encode()) and not content.endswith(_checksum(content)):
        raise InputError(
            f"{path} fails its checksum, so it is not the file that was verified. Copy or export it again."
        )
    if (listed := hash_beside(path)) and listed != file_hash(path):
        raise InputError(
            f"{path} does not have the hash that the {MANIFEST} beside it lists, so it is not the file that was "
            "verified there. Copy or export the version again."
        )


def hash_beside(path: Path) -> str | None:
    with suppress(InputError):  # there is none, or it is another program's
        return Manifest.of_version(path.parent).content.get("hashes", {}).get(path.name)
    return None


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content[:-_DIGITS]).hexdigest().encode()
