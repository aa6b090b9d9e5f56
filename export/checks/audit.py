"""Checks a finished version from its own files alone: at the end of an export, and later on any machine."""

import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.export.checks.comparison import TOLERANCE, check_contract, compare
from tfrl.export.checks.probes import rows_of
from tfrl.export.checks.verification import latency
from tfrl.export.formats.table import FORMATS, open_format
from tfrl.runtime.manifest import FILES, MANIFEST, RUNTIMES, TEST_VECTORS, Manifest, file_hash
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, VerificationError

_INT8_TOLERANCE = 0.05  # integer kernels round differently from one processor to the next


def hashes_of(version: Path) -> dict[str, str]:
    files = sorted(path for path in version.rglob("*") if path.is_file() and path != version / MANIFEST)
    return {path.relative_to(version).as_posix(): file_hash(path) for path in files}


def read_test_vectors(version: Path, manifest: Manifest) -> Arrays:
    try:
        with np.load(version / TEST_VECTORS, allow_pickle=False) as archive:
            return {name: archive[name] for name in {*archive, *manifest.contract.inputs, *manifest.contract.outputs}}
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {version / TEST_VECTORS}: {error}. Copy the version again.") from error


def audit(version: Path, timed_calls: int = 0) -> dict[str, dict[str, Any]]:
    """Checks the hashes, and replays the test vectors in each installed runtime. Returns a finding for each format."""
    manifest = Manifest.of_version(version)
    found = hashes_of(version)
    if changed := [name for name, digest in manifest.content.get("hashes", {}).items() if found.get(name) != digest]:
        raise VerificationError(f"In {version}, these are missing or changed: {', '.join(changed)}. Copy it again.")
    vectors = read_test_vectors(version, manifest)
    inputs = {name: vectors[name] for name in manifest.contract.inputs}

    findings: dict[str, dict[str, Any]] = {}
    for name in manifest.formats:
        if not find_spec(RUNTIMES[name]):
            findings[name] = {"status": f"skipped: {RUNTIMES[name]} is not installed"}
            continue
        # A quantised file has its own expected outputs, beside the float policy's.
        expected = {output: vectors.get(f"{name}.{output}", vectors[output]) for output in manifest.contract.outputs}
        is_int8 = manifest.content.get("quantization") == "int8" and FORMATS[name].quantize is not None
        try:
            file = open_format(version, name)
            outputs = file(inputs)
            check_contract(manifest.contract, inputs, outputs)
            agreement = compare(manifest.contract, expected, outputs, _INT8_TOLERANCE if is_int8 else TOLERANCE)
        except (InputError, VerificationError) as error:
            raise VerificationError(f"{version / FILES[name]} does not reproduce its test vectors: {error}.") from error
        findings[name] = {"status": "ok", "max_error": agreement.error}
        if timed_calls:
            median, tail = latency(file, rows_of(inputs, slice(manifest.batch_size or 1)), timed_calls)
            findings[name] |= {"median_microseconds": median, "p99_microseconds": tail}
    if all(finding["status"] != "ok" for finding in findings.values()):
        needed = " or ".join(RUNTIMES[name].replace("_", "-") for name in manifest.formats)
        raise InputError(f"The hashes match, but no runtime here can replay {version}. Install {needed}.")
    return findings
