"""Checks a finished version or a lone file from its own bytes: at the end of an export, and later on any machine."""

import io
import zipfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tfrl.export.checks.comparison import TOLERANCE, check_contract, compare
from tfrl.export.checks.timing import latency
from tfrl.export.formats.table import FORMATS, open_format
from tfrl.export.precision import full_float32
from tfrl.runtime.integrity import check_file, check_version, hash_beside
from tfrl.runtime.loading import open_file
from tfrl.runtime.local import OnnxFile, in_batches_of
from tfrl.runtime.manifest import FILES, RUNTIMES, TEST_VECTORS, Manifest
from tfrl.specs.contract import PolicyFunction
from tfrl.specs.spaces import Arrays, rows_of
from tfrl.support.errors import InputError, VerificationError

_INT8_TOLERANCE = 0.05  # integer kernels round differently from one processor to the next
# To replay these would run code that came with the version.
_CODE = {"c": "build c/selftest.c for the device", "fmu": "it is code, so only its hash was checked"}
Findings: TypeAlias = dict[str, dict[str, Any]]  # for each format


def archive_of(vectors: Arrays) -> bytes:
    np.savez_compressed(archive := io.BytesIO(), allow_pickle=False, **vectors)
    return archive.getvalue()


def read_test_vectors(path: Path, manifest: Manifest, attached: bytes = b"") -> Arrays:
    """From the archive at `path`, or from the one that was `attached` to that file."""
    try:
        with np.load(io.BytesIO(attached) if attached else path, allow_pickle=False) as archive:
            return {name: archive[name] for name in {*archive, *manifest.contract.inputs, *manifest.contract.outputs}}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the test vectors in {path}: {error}. Copy the version again.") from error


def audit_version(version: Path, timed_calls: int = 0, opened: Mapping[str, PolicyFunction] = {}) -> Findings:
    """Checks the hashes, and replays the test vectors in each installed runtime. `opened` files need no loading."""
    manifest = Manifest.of_version(version)
    _as_verification(check_version, version, manifest)
    vectors, findings = read_test_vectors(version / TEST_VECTORS, manifest), Findings()
    for name in manifest.formats:
        if not find_spec(RUNTIMES[name]):
            findings[name] = {"status": f"skipped: {RUNTIMES[name]} is not installed"}
            continue
        with full_float32() if RUNTIMES[name] == "tensorflow" else nullcontext():
            file = opened.get(name) or _as_verification(open_format, version, name)
            findings[name] = _replay(file, version / FILES[name], name, manifest, vectors, timed_calls)
    findings |= {
        name: {"status": f"skipped: {why}"} for name, why in _CODE.items() if name in manifest.content["formats"]
    }
    if all(finding["status"] != "ok" for finding in findings.values()):
        needed = " or ".join(RUNTIMES[name].replace("_", "-") for name in manifest.formats)
        raise InputError(f"The hashes match, but no runtime here can replay {version}. Install {needed}.")
    return findings


def audit_file(path: Path, timed_calls: int = 0) -> Findings:
    """The same for one ONNX or LiteRT file, which carries a checksum and a few test vectors of its own."""
    _as_verification(check_file, path)
    file = open_file(path)
    manifest, name = file.manifest(), "onnx" if isinstance(file, OnnxFile) else "litert"
    if attached := file.test_vectors():
        vectors = read_test_vectors(path, manifest, attached)
    elif hash_beside(path):
        vectors = read_test_vectors(path.with_name(TEST_VECTORS), manifest)
    else:
        raise InputError(f"{path} carries no test vectors. Verify its version's folder, or export it again.")
    return {name: _replay(file, path, name, manifest, vectors, timed_calls)}


def _replay(
    file: PolicyFunction, path: Path, name: str, manifest: Manifest, vectors: Arrays, timed_calls: int
) -> dict[str, Any]:
    contract = manifest.contract
    inputs = {tensor: vectors[tensor] for tensor in contract.inputs}
    # A quantised file has its own expected outputs, beside the float policy's.
    expected = {output: vectors.get(f"{name}.{output}", vectors[output]) for output in contract.outputs}
    is_int8 = manifest.content.get("quantization") == "int8" and FORMATS[name].quantize is not None
    try:
        outputs = in_batches_of(manifest.batch_size, file)(inputs)
        check_contract(contract, inputs, outputs)
        agreement = compare(contract, expected, outputs, _INT8_TOLERANCE if is_int8 else TOLERANCE)
    except VerificationError as error:
        raise VerificationError(f"{path} does not reproduce its test vectors: {error}.") from error
    finding: dict[str, Any] = {"status": "ok", "max_error": agreement.error}
    if timed_calls:
        median, tail = latency(file, rows_of(inputs, np.zeros(manifest.batch_size or 1, int)), timed_calls)
        finding |= {"median_microseconds": median, "p99_microseconds": tail}
    return finding


def _as_verification(function: Callable[..., Any], *arguments: Any) -> Any:
    """Here a damaged file is a finding, and not bad input."""
    try:
        return function(*arguments)
    except InputError as error:
        raise VerificationError(str(error)) from error
