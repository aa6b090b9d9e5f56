"""An export from start to end: write, verify, quantise, describe, audit, publish."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfrl
from tfrl.export.checks import probes
from tfrl.export.checks.audit import audit, hashes_of
from tfrl.export.checks.verification import Play, Verifier
from tfrl.export.formats.job import Job
from tfrl.export.formats.table import FORMATS, open_format
from tfrl.export.guards import PreviousVersion, check_successor
from tfrl.export.options import ExportOptions
from tfrl.export.publishing import check_model_folder, publish, staging
from tfrl.export.quiet import quietly
from tfrl.export.report import verification_table
from tfrl.policy.model import Policy
from tfrl.policy.tracing import TracedPolicy
from tfrl.runtime.local import in_batches_of
from tfrl.runtime.manifest import MANIFEST, TEST_VECTORS, describe, versions
from tfrl.specs.contract import PolicyFunction
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import VerificationError
from tfrl.support.files import write_json
from tfrl.support.text import say
from tfrl.support.user_code import user_traceback

_TEST_ROWS = 32
_CALIBRATION_ROWS = 2048


def export_policy(
    policy: Policy, play: Play, model_folder: Path, origin: Mapping[str, Any], options: ExportOptions
) -> Path:
    """Returns the new version. If any check fails, nothing is published."""
    tf.config.experimental.enable_tensor_float_32_execution(False)  # a GPU would round the policy, and not the files
    libraries = {"tfrl": tfrl.__version__} | {name: metadata.version(name) for name in ("tensorflow", "tf2onnx")}
    facts = {"formats": list(options.formats), "quantization": options.quantize, "versions": libraries}
    description = describe(policy.contract, options.batch_size, {**origin, **facts})

    def check_successor_of(newest: Path) -> None:
        if not options.force:
            check_successor(newest, description)

    check_model_folder(model_folder)
    for name in options.formats:
        FORMATS[name].check_contract(policy.contract)
    if existing := versions(model_folder):  # before the slow part; `publish` checks again
        check_successor_of(existing[max(existing)])
    previous = PreviousVersion(options.against, policy.contract) if options.against else None
    verifier = Verifier(TracedPolicy(policy), policy.contract, play, options.batch_size, policy.head.has_hidden_choices)
    with staging(model_folder) as folder:
        build = _Build(policy, folder, description, options, verifier)
        findings = {name: build.add(name) for name in options.formats}
        manifest = description | {"verification": findings}
        if previous:  # the quantised file, where there is one, is what will be deployed
            deployed = open_format(folder, min(options.formats, key=lambda name: not FORMATS[name].quantize))
            file = in_batches_of(options.batch_size, deployed)
            manifest["against"] = previous.check_no_regression(verifier, file, policy.contract, options.tolerance)
        build.seal(manifest)
        version = publish(folder, check_successor_of)
    say(verification_table(manifest))
    return version


class _Build:
    """The files of one version, in its staging folder."""

    def __init__(
        self, policy: Policy, folder: Path, description: dict[str, Any], options: ExportOptions, verifier: Verifier
    ) -> None:
        self._policy, self._folder, self._options, self._verifier = policy, folder, options, verifier
        self._job = Job(folder, options.batch_size, options.formats, json.dumps(description), self._real_batch)
        self._rng = np.random.default_rng(0)
        self._test_inputs = self._real_batch(_TEST_ROWS)
        self._test_vectors = self._test_inputs | verifier.policy(self._test_inputs)

    def add(self, name: str) -> dict[str, Any]:
        """Writes and verifies one format. A quantised file is first verified in float32."""
        entry = FORMATS[name]
        with _failures_of(name):
            with quietly():
                facts = entry.write(self._policy, self._job)
            finding = self._verifier.check_exact(self._open(name)) | {"bytes": self._size(name)} | facts
        if self._options.quantize and entry.quantize:
            with _failures_of(f"{self._options.quantize} {name}"):
                with quietly():
                    entry.quantize(self._folder / entry.files[0], self._options.quantize, self._calibration())
                file = self._open(name)
                quantized = self._verifier.check_quantized(file, self._options.tolerance)
            finding["quantized"] = quantized | {"bytes": self._size(name)}
            self._test_vectors |= {f"{name}.{output}": values for output, values in file(self._test_inputs).items()}
        return finding

    def seal(self, manifest: dict[str, Any]) -> None:
        """Adds the manifest and test vectors, then checks the finished bytes as `tfrl verify` would."""
        for entry in (FORMATS[name] for name in self._options.formats):
            if entry.attach_manifest:
                entry.attach_manifest(self._folder / entry.files[0], json.dumps(manifest))
        np.savez_compressed(self._folder / TEST_VECTORS, allow_pickle=False, **self._test_vectors)
        write_json(self._folder / MANIFEST, manifest | {"hashes": hashes_of(self._folder)})
        audit(self._folder)

    def _open(self, name: str) -> PolicyFunction:
        return open_format(self._folder, name, self._policy.contract)

    def _calibration(self) -> list[Arrays]:
        return [self._real_batch(64) for _ in range(max(1, _CALIBRATION_ROWS // (self._options.batch_size or 64)))]

    def _real_batch(self, rows: int) -> Arrays:
        return probes.sample(self._verifier.visited, self._options.batch_size or rows, self._rng)

    def _size(self, name: str) -> int:
        return sum(path.stat().st_size for pattern in FORMATS[name].files for path in self._folder.glob(pattern))


@contextmanager
def _failures_of(subject: str) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # also a converter or a runtime that refuses the graph; they share no base class
        if user_traceback(error) and not isinstance(error, VerificationError):
            raise
        reason = str(error).rstrip(".")
        raise VerificationError(f"The {subject} file failed verification: {reason}. Nothing was published.") from error
