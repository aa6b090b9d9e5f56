"""An export from start to end: write, verify, quantise, describe, audit, publish."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import tfrl
from tfrl.export.checks import probes
from tfrl.export.checks.audit import archive_of, audit_file, audit_version
from tfrl.export.checks.returns import Play
from tfrl.export.checks.verification import Verifier
from tfrl.export.formats.job import Job
from tfrl.export.formats.table import FORMATS, format_for, open_format
from tfrl.export.guards import PreviousVersion, check_successor
from tfrl.export.options import ExportOptions
from tfrl.export.precision import full_float32
from tfrl.export.publishing import check_model_folder, publish, staging
from tfrl.export.quiet import quietly
from tfrl.export.report import verification_table
from tfrl.policy.model import Policy
from tfrl.policy.tracing import TracedPolicy
from tfrl.runtime.integrity import fill_in_checksum, hashes_of
from tfrl.runtime.local import in_batches_of
from tfrl.runtime.manifest import MANIFEST, TEST_VECTORS, describe, versions
from tfrl.specs.contract import PolicyFunction
from tfrl.specs.safeguards import check_has_bounds, checked_fallback
from tfrl.specs.spaces import Arrays, joined, row_count, rows_of
from tfrl.support.errors import VerificationError
from tfrl.support.files import write_json
from tfrl.support.scores import Score, warn_if_far
from tfrl.support.text import say
from tfrl.support.user_code import user_traceback

_TEST_ROWS, _ATTACHED_TEST_ROWS = 32, 4
_CALIBRATION_ROWS = 2048


@full_float32()
def export_policy(
    policy: Policy,
    play: Play | None,
    model_folder: Path,
    origin: Mapping[str, Any],
    options: ExportOptions,
    extremes: Arrays | None = None,
    stored: Arrays | None = None,
) -> Path:
    """Returns the new version. If any check fails, nothing is published.

    `extremes` are inputs from training. Offline, there is no `play`, and `stored` has inputs from the run's episodes.
    """
    if options.check_bounds:
        check_has_bounds(policy.contract.spec)
    if options.check_bounds or options.fallback is not None:
        fallback = checked_fallback(policy.contract.spec, options.fallback)
        policy = policy.behind(policy.pipeline.with_safeguards(fallback, options.check_bounds))
    if stored:
        stored = probes.for_contract(stored, TracedPolicy(policy), policy.contract)
    libraries = {"tfrl": tfrl.__version__} | {name: metadata.version(name) for name in ("tensorflow", "tf2onnx")}
    facts = {"formats": list(options.formats), "quantization": options.quantize, "versions": libraries}
    facts |= {"target": options.target} if options.target else {}
    promises = policy.pipeline.safeguards._asdict() | {"offline": options.offline}
    description = describe(policy.contract, options.batch_size, {**origin, **facts, **promises})

    def check_successor_of(newest: Path) -> None:
        if not options.force:
            check_successor(newest, description, options.prefix if "c" in options.formats else None)

    check_model_folder(model_folder)
    for name in options.formats:
        format_for(name, options.target).check_contract(policy.contract)
    if existing := versions(model_folder):  # before the slow part; `publish` checks again
        check_successor_of(existing[max(existing)])
    critic_only = origin.get("critic_only", ())
    previous = PreviousVersion(options.against, policy.contract, critic_only) if options.against else None
    say("Playing the policy, to record inputs for verification" if play else "Verifying on the run's stored inputs")
    verifier = Verifier(
        TracedPolicy(policy),
        policy.contract,
        play,
        batch_size=options.batch_size,
        episodes=options.episodes,
        extremes=extremes,
        hidden_choices=policy.head.has_hidden_choices,
        promised=policy.pipeline.safeguards,
        stored=stored,
    )
    if play:
        warn_if_far(Score.stored_in(origin.get("final_evaluation")), verifier.returns)
    if options.quantize == "int8" and extremes is None:
        say(
            "warning: there is no record of the inputs that training met, so int8 is calibrated on "
            f"{len(verifier.returns)} episodes alone, and may clip a rarer input. More --episodes cover more."
        )
    with staging(model_folder) as folder:
        build = _Build(policy, folder, description, options, verifier)
        findings = {name: build.add(name) for name in options.formats}
        for name in (name for name in options.formats if options.quantize and FORMATS[name].quantize):
            findings[name] |= build.quantize(name)  # last, since the C comes from the float32 ONNX file
        manifest = description | {"verification": findings}
        if previous and verifier.judge:  # the quantised file, where there is one, is what will be deployed
            deployed = open_format(folder, min(options.formats, key=lambda name: not FORMATS[name].quantize))
            file = in_batches_of(options.batch_size, deployed)
            say(f"Comparing with {options.against}")
            manifest["against"] = previous.check_no_regression(verifier.judge, file, policy.contract, options.tolerance)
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
        self._job = Job(
            folder, options.batch_size, options.formats, json.dumps(description), self._real_batch, options.prefix
        )
        self._rng = np.random.default_rng(0)
        self._finished: dict[str, PolicyFunction] = {}  # loaded files whose bytes will not change again
        self._test_inputs = self._real_batch(_TEST_ROWS)
        self._test_vectors = self._test_inputs | verifier.policy(self._test_inputs)

    def add(self, name: str) -> dict[str, Any]:
        """Writes and verifies one format, in float32."""
        say(f"Writing and verifying the {name} file")
        with _failures_of(name):
            with quietly():
                facts = format_for(name, self._options.target).write(self._policy, self._job)
            file = self._open(name)
            if not (FORMATS[name].attach or FORMATS[name].quantize):
                self._finished[name] = file
            return self._verifier.check_exact(file) | {"bytes": self._size(name)} | facts

    def quantize(self, name: str) -> dict[str, Any]:
        entry, kind = format_for(name, self._options.target), self._options.quantize
        assert entry.quantize and kind
        say(f"Writing and verifying the {kind} {name} file")
        with _failures_of(subject := f"{kind} {name}"):
            with quietly():
                facts = entry.quantize(self._folder / entry.files[0], kind, self._calibration())
            file = self._open(name)
            finding = self._verifier.check_quantized(file, self._options.tolerance, subject)
        self._test_vectors |= {f"{name}.{output}": values for output, values in file(self._test_inputs).items()}
        return {"quantized": finding | {"bytes": self._size(name)}, **(facts or {})}

    def seal(self, manifest: dict[str, Any]) -> None:
        """Adds the manifest and test vectors, then checks the finished bytes as `tfrl verify` would."""
        attached = archive_of(rows_of(self._test_vectors, slice(_ATTACHED_TEST_ROWS)))
        for entry in (FORMATS[name] for name in self._options.formats):
            if entry.attach:
                entry.attach(path := self._folder / entry.files[0], json.dumps(manifest), attached)
                fill_in_checksum(path)
                with quietly():
                    audit_file(path)
        (self._folder / TEST_VECTORS).write_bytes(archive_of(self._test_vectors))
        write_json(self._folder / MANIFEST, manifest | {"hashes": hashes_of(self._folder)})
        audit_version(self._folder, opened=self._finished)

    def _open(self, name: str) -> PolicyFunction:
        return open_format(self._folder, name, self._policy.contract, self._options.target)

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
