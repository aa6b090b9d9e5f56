"""An export from start to end: write, verify, quantise, describe, audit, publish."""

from collections.abc import Collection, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tfrl
from tfrl.export.building import Build
from tfrl.export.checks import probes
from tfrl.export.checks.returns import Play
from tfrl.export.checks.verification import Verifier
from tfrl.export.formats.table import FORMATS, format_for
from tfrl.export.gate import SUCCESSION, Candidate, History, Trial, check_forced_names, pass_gate
from tfrl.export.options import ExportOptions
from tfrl.export.precision import full_float32
from tfrl.export.publishing import check_model_folder, publish, staging
from tfrl.export.report import verification_table
from tfrl.export.succession import PreviousVersion
from tfrl.policy.model import Policy
from tfrl.policy.tracing import TracedPolicy
from tfrl.runtime.local import in_batches_of
from tfrl.runtime.manifest import describe, newest_version
from tfrl.specs import ranges
from tfrl.specs.about import About
from tfrl.specs.contract import Contract
from tfrl.specs.failures import on_failure
from tfrl.specs.ranges import Ranges
from tfrl.specs.recording import Recorder
from tfrl.specs.safeguards import Safeguards
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError
from tfrl.support.text import say

_EPISODES_FOR_EXTREMES = 200


class Subject(NamedTuple):
    """A policy, and what is known about it."""

    policy: Policy
    about: About
    origin: Mapping[str, Any]  # for the manifest
    history: History = History()
    extremes: Arrays | None = None  # the most extreme inputs of training
    seen: Ranges | None = None  # the ranges of its readings
    trial: Trial | None = None  # where that differs from the plain environment
    stored: Arrays | None = None  # inputs from the run's episodes, for an export that plays none


@full_float32()
def export_policy(subject: Subject, play: Play | None, model_folder: Path, options: ExportOptions) -> Path:
    """Returns the new version. If any check fails, nothing is published."""
    check_forced_names(options)
    check_model_folder(model_folder)
    seen = ranges.union(subject.policy.contract.spec, subject.seen)
    policy, contract, description = _guarded(subject, seen, options)
    for name in options.formats:
        format_for(name, options.target).check_contract(contract)
    trial = (subject.trial or Trial(play)) if play else None
    candidate = Candidate(subject.history, options, contract, description, newest_version(model_folder), trial)
    pass_gate(candidate, "first")
    candidate.previous = _previous(candidate, subject.origin.get("critic_only", ()))

    say("Playing the policy, to record inputs for verification" if play else "Verifying on the run's stored inputs")
    verifier = _verifier(subject, policy, play, options)
    if not _covers(policy, seen, verifier):  # a short or an older run has not met all that normal running does
        unbounded = policy.guarded(policy.pipeline.safeguards._replace(valid_range=None))
        seen = ranges.union(contract.spec, seen, _verifier(subject, unbounded, play, options).ranges)
        policy, _, wider = _guarded(subject, seen, options)
        description |= wider
        verifier = _verifier(subject, policy, play, options)
    candidate.verifier = verifier
    pass_gate(candidate, "played")

    def check_successor_of(newest: Path) -> None:
        candidate.newest = newest
        pass_gate(candidate, "first", only=SUCCESSION)

    with staging(model_folder) as folder:
        build = Build(policy, folder, description, options, verifier)
        findings = {name: build.add(name) for name in options.formats}
        for name in (name for name in options.formats if options.quantize and FORMATS[name].quantize):
            findings[name] |= build.quantize(name)  # last, since the C comes from the float32 ONNX file
        candidate.quantized = build.quantized
        if candidate.previous:
            file = next(iter(build.quantized.values()), None) or build.open(options.formats[0])
            candidate.deployed = in_batches_of(options.batch_size, file)
        pass_gate(candidate, "written")
        manifest = description | {"verification": findings}
        build.seal(manifest)
        version = publish(folder, check_successor_of)
    say(verification_table(manifest))
    say(on_failure(contract.spec, policy.pipeline.safeguards))
    return version


def _guarded(subject: Subject, seen: Ranges, options: ExportOptions) -> tuple[Policy, Contract, dict[str, Any]]:
    """The policy with its safeguards, its contract with names and units, and the manifest so far."""
    spec = subject.policy.contract.spec.described(subject.about)
    limit = subject.policy.pipeline.safeguards.max_action_change
    check_bounds = True if options.check_bounds is None else options.check_bounds
    promised = Safeguards.of(spec, options.fallback, check_bounds, options.hold_steps, limit, seen)
    policy = subject.policy.guarded(promised)
    contract = Contract(spec, policy.contract.state_layout)
    libraries = {"tfrl": tfrl.__version__} | {name: metadata.version(name) for name in ("tensorflow", "tf2onnx")}
    facts = {"formats": list(options.formats), "quantization": options.quantize, "versions": libraries}
    facts |= {"target": options.target} if options.target else {}
    promises = promised.to_json() | {"trained_range": ranges.to_json(seen), "offline": options.offline}
    return policy, contract, describe(contract, options.batch_size, {**subject.origin, **facts, **promises})


def _previous(candidate: Candidate, critic_only: Collection[str]) -> PreviousVersion | None:
    if against := candidate.options.against:
        return PreviousVersion(against, candidate.contract, critic_only)
    if not candidate.newest:
        return None
    reason = "--offline plays none."
    if not candidate.options.offline:
        try:
            return PreviousVersion(candidate.newest, candidate.contract, critic_only)
        except InputError as error:
            reason = str(error).removesuffix(" Name a version for this task.")
    say(f"Not compared with {candidate.newest}, since the two cannot play the same episodes: {reason}")
    return None


def _verifier(subject: Subject, policy: Policy, play: Play | None, options: ExportOptions) -> Verifier:
    function, contract, extremes = TracedPolicy(policy), policy.contract, subject.extremes
    if extremes is None and options.quantize and play:  # training kept no record of its rare inputs
        play(recorder := Recorder(function, contract), contract, options.episodes or _EPISODES_FOR_EXTREMES)
        extremes = probes.most_extreme(contract, recorder.recording())
    return Verifier(
        function,
        contract,
        play,
        batch_size=options.batch_size,
        episodes=options.episodes,
        extremes=extremes,
        hidden_choices=policy.head.has_hidden_choices,
        promised=policy.pipeline.safeguards,
        stored=subject.stored and probes.for_contract(subject.stored, function, contract),
    )


def _covers(policy: Policy, seen: Ranges, verifier: Verifier) -> bool:
    """Whether training's ranges are known, and leave valid all that verification has met."""
    valid = ranges.from_json(policy.contract.spec, policy.pipeline.safeguards.valid_range or {})
    for name, (lowest, highest) in verifier.ranges.items():
        low, high = valid.get(name, (-np.inf, np.inf))
        if ((lowest <= highest) & ((seen[name][0] > seen[name][1]) | (lowest < low) | (highest > high))).any():
            return False
    return True
