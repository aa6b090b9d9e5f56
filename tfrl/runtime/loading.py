"""`load_policy`."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tfrl.runtime.integrity import check_file, hash_beside
from tfrl.runtime.local import LiteRTFile, OnnxFile
from tfrl.runtime.manifest import FILES, RUNTIMES, Manifest, find_version
from tfrl.runtime.policy import DeployedPolicy, OnInvalid
from tfrl.support.errors import InputError, unknown

_LOCAL_FORMATS = ("onnx", "litert")


def load_policy(
    source: str | os.PathLike[str],
    *,
    format: str | None = None,
    providers: Sequence[Any] | None = None,
    on_invalid: OnInvalid = "warn",
    timeout: float = 5.0,
    retries: int = 2,
    any_thread: bool = False,
) -> DeployedPolicy:
    """Opens an exported or served policy. It needs no TensorFlow, and runs no code that the file names.

    Args:
        source: A version, a model folder for its newest version, a lone `.onnx` or `.tflite` file, or an address such
            as `http://HOST:8501/v1/models/NAME` or `grpc://HOST:8500/NAME`.
        format: `"onnx"` or `"litert"`. The default is the first that the version has and the machine can run.
        providers: ONNX Runtime's. One that cannot start is an error, and no silent fallback to the CPU.
        on_invalid: What `act` does besides giving the safe action when a sensor has failed: `"warn"`, `"raise"` or
            `"ignore"`. Python shows a repeated warning once, so check `valid` in a control loop.
        timeout: In seconds, for each request to a server.
        retries: How often a request is repeated after a time-out, a broken connection or "unavailable".
        any_thread: Lets the calls of one episode come from different threads, as from a pool.

    Returns:
        The policy.

    Raises:
        InputError: The file is missing, is in a newer format, or differs from its checksum.
        ServerError: The server did not answer, or refused.

    Example:
        >>> policy = tfrl.load_policy("saved_models/pole")
    """
    if is_address(source):
        if providers:
            raise InputError(f"{source} runs on the server, which chooses the device. Leave out providers.")
        from tfrl.runtime.remote import ServedModel

        model = ServedModel(str(source), timeout, retries)
        return DeployedPolicy(model, model.manifest, on_invalid, model.release_version, any_thread)
    path = Path(source)
    if not path.is_file():
        path = _file_in(find_version(path), format)
    return DeployedPolicy(*open_checked(path, providers), on_invalid, any_thread=any_thread)


def is_address(source: object) -> bool:
    return isinstance(source, str) and "://" in source


def open_checked(path: Path, providers: Sequence[Any] | None = None) -> tuple[OnnxFile | LiteRTFile, Manifest]:
    """A finished file and its manifest, unless it has changed since its export."""
    file = open_file(path, providers)
    manifest = file.manifest()  # first, since a newer format may have another checksum
    check_file(path)
    return file, Manifest.of_version(path.parent) if hash_beside(path) else manifest  # which has the private part too


def open_file(path: Path, providers: Sequence[Any] | None = None) -> OnnxFile | LiteRTFile:
    if path.suffix.lower() == ".onnx":
        return OnnxFile(path, providers)
    if path.suffix.lower() != ".tflite":
        raise InputError(f"{path} is neither an .onnx nor a .tflite file. Name one of those, or the version's folder.")
    if providers:
        raise InputError(f"Providers are ONNX Runtime's, but {path} runs in LiteRT. Load the ONNX file instead.")
    return LiteRTFile(path)


def _file_in(version: Path, wanted: str | None) -> Path:
    if wanted is not None and wanted not in _LOCAL_FORMATS:
        raise unknown("format", wanted, _LOCAL_FORMATS)
    manifest = Manifest.of_version(version)
    present = [name for name in _LOCAL_FORMATS if name in manifest.formats and wanted in (None, name)]
    if not present:
        needed = " ".join([*manifest.content["formats"], wanted or "onnx"])
        raise InputError(f"{version} has only {', '.join(manifest.formats)}. Export it again with --format {needed}.")
    name = next((name for name in present if find_spec(RUNTIMES[name])), present[0])
    path = version / FILES[name]
    if not path.is_file() or path.name not in manifest.content.get("hashes", {}):
        raise InputError(f"{path} is missing or is not the file that was verified. Copy or export the version again.")
    return path
