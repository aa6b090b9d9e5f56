"""Writes, verifies and seals the files of one version."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.export.checks import probes
from tfrl.export.checks.audit import archive_of, audit_file, audit_version
from tfrl.export.checks.verification import Verifier
from tfrl.export.formats.job import Job
from tfrl.export.formats.table import FORMATS, format_for, open_format
from tfrl.export.options import ExportOptions
from tfrl.export.quiet import quietly
from tfrl.policy.model import Policy
from tfrl.runtime.integrity import fill_in_checksum, hashes_of
from tfrl.runtime.manifest import MANIFEST, TEST_VECTORS, contract_of, public_part
from tfrl.specs.contract import PolicyFunction
from tfrl.specs.spaces import Arrays, joined, row_count, rows_of
from tfrl.support.errors import VerificationError
from tfrl.support.files import write_json
from tfrl.support.text import say
from tfrl.support.user_code import user_traceback

_TEST_ROWS, _ATTACHED_TEST_ROWS = 32, 4
_CALIBRATION_ROWS = 2048


class Build:
    """The files of one version, in its staging folder."""

    def __init__(
        self, policy: Policy, folder: Path, description: dict[str, Any], options: ExportOptions, verifier: Verifier
    ) -> None:
        self._contract = contract_of(description)  # with names and units
        self._policy, self._folder, self._options, self._verifier = policy, folder, options, verifier
        self._job = Job(
            folder,
            options.batch_size,
            options.formats,
            json.dumps(public_part(description)),
            self._real_batch,
            options.prefix,
        )
        self._rng = np.random.default_rng(0)
        self._finished: dict[str, PolicyFunction] = {}  # loaded files whose bytes will not change again
        self.quantized: dict[str, PolicyFunction] = {}
        self._test_inputs = self._real_batch(_TEST_ROWS)
        self._test_vectors = self._test_inputs | verifier.policy(self._test_inputs)

    def add(self, name: str) -> dict[str, Any]:
        """Writes and verifies one format, in float32."""
        say(f"Writing and verifying the {name} file")
        with _failures_of(name):
            with quietly():
                facts = format_for(name, self._options.target).write(self._policy, self._job)
            file = self.open(name)
            if not (FORMATS[name].attach or FORMATS[name].quantize):
                self._finished[name] = file
            return self._verifier.check_exact(file) | {"bytes": self._size(name)} | facts

    def quantize(self, name: str) -> dict[str, Any]:
        entry, kind = format_for(name, self._options.target), self._options.quantize
        assert entry.quantize and kind
        say(f"Writing and verifying the {kind} {name} file")
        with _failures_of(f"{kind} {name}"):
            with quietly():
                facts = entry.quantize(self._folder / entry.files[0], kind, self._calibration())
            file = self.quantized[name] = self.open(name)
            finding = self._verifier.check_quantized(file, self._options.tolerance)
        self._test_vectors |= {f"{name}.{output}": values for output, values in file(self._test_inputs).items()}
        return {"quantized": finding | {"bytes": self._size(name)}, **(facts or {})}

    def seal(self, manifest: dict[str, Any]) -> None:
        """Adds the manifest and test vectors, then checks the finished bytes as `tfrl verify` would."""
        attached = archive_of(rows_of(self._test_vectors, slice(_ATTACHED_TEST_ROWS)))
        for entry in (FORMATS[name] for name in self._options.formats):
            if entry.attach:
                entry.attach(path := self._folder / entry.files[0], json.dumps(public_part(manifest)), attached)
                fill_in_checksum(path)
                with quietly():
                    audit_file(path)
        (self._folder / TEST_VECTORS).write_bytes(archive_of(self._test_vectors))
        write_json(self._folder / MANIFEST, manifest | {"hashes": hashes_of(self._folder)})
        audit_version(self._folder, opened=self._finished)

    def open(self, name: str) -> PolicyFunction:
        return open_format(self._folder, name, self._contract, self._options.target)

    def _calibration(self) -> list[Arrays]:
        """Whole batches of usual rows and of all the rare ones, since int8 clips what lies beyond them."""
        rows = joined([self._verifier.rare, probes.sample(self._verifier.visited, _CALIBRATION_ROWS, self._rng)])
        size = self._options.batch_size or 64
        return [rows_of(rows, np.arange(at, at + size) % row_count(rows)) for at in range(0, row_count(rows), size)]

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
