"""The one gate before publishing: all that tfrl can know to be wrong with a version, beyond a file that miscalculates.

Each check says what is wrong and what to do, or nothing. `--force NAME` overrides that check and no other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tfrl.export import succession
from tfrl.export.checks.returns import Play, Player, ReturnJudge
from tfrl.export.checks.verification import Verifier
from tfrl.export.options import ExportOptions
from tfrl.runtime.local import in_batches_of
from tfrl.specs.contract import Contract, PolicyFunction
from tfrl.specs.failures import missing_safe_action
from tfrl.specs.safeguards import Safeguards
from tfrl.support.errors import VerificationError, unknown
from tfrl.support.scores import Score, gap_to_training
from tfrl.support.text import say

Moment = Literal["first", "played", "written"]  # when a check has what it needs


class History(NamedTuple):
    """What a run knows about its policy. One that was converted from another library has none of it."""

    resume_command: str = ""
    is_finished: bool = True
    is_untrained: bool = False
    final: Score | None = None
    first_returns: Sequence[float] = ()  # of training's episodes
    last_returns: Sequence[float] = ()
    difference_from_scored: str | None = None
    change_of_meaning: str | None = None  # in the environment that it is verified on
    wrappers: Sequence[str] = ()
    judged: Score | None = None  # like `final`, on the plants that it trained on
    violations: str | None = None  # if it broke its limits too often there
    objection: str | None = None  # of the environment's own, with its cure


class Trial(NamedTuple):
    """The plants that the run trained on, on which a new version is compared with an older one."""

    play: Play
    # Says how often a policy broke the limits, if that was too often, and the share of the episodes.
    violations_of: Callable[[Player], tuple[str | None, float]] = lambda _: (None, 0.0)


@dataclass
class Candidate:
    """The version in the making. The fields with defaults are filled in as it goes."""

    history: History
    options: ExportOptions
    contract: Contract
    manifest: dict[str, Any]
    newest: Path | None  # the model folder's newest version
    trial: Trial | None  # None for an export that plays nothing
    previous: succession.PreviousVersion | None = None
    verifier: Verifier | None = None
    deployed: PolicyFunction | None = None  # the quantised file, where there is one
    quantized: dict[str, PolicyFunction] = field(default_factory=dict)


def _has_safe_action(candidate: Candidate) -> str | None:
    return missing_safe_action(candidate.contract.spec, Safeguards.from_json(candidate.manifest))


def _is_finished(candidate: Candidate) -> str | None:
    if candidate.history.is_finished:
        return None
    return f"The run is unfinished, so its policy has no score. Finish it: {candidate.history.resume_command}"


def _made_updates(candidate: Candidate) -> str | None:
    if not candidate.history.is_untrained:
        return None
    return (
        "The run made no update, so the policy has its random first weights. Train it for longer than its warm-up: "
        f"{candidate.history.resume_command} --steps N"
    )


def _is_the_scored_policy(candidate: Candidate) -> str | None:
    if not (difference := candidate.history.difference_from_scored):
        return None
    return (
        f"This is not the policy that the run scored: {difference}. Restore the weights "
        f"and the code of your own layers. Or, to score it with their new code: {candidate.history.resume_command}"
    )


def _does_without_exploration(candidate: Candidate) -> str | None:
    history = candidate.history
    return gap_to_training(history.judged, history.first_returns, history.last_returns) if history.judged else None


def _keeps_limits(candidate: Candidate) -> str | None:
    violations = candidate.history.violations
    return violations and f"{violations} Train for longer, or raise limit_rate if the plant allows that."


def _meets_no_hazard(candidate: Candidate) -> str | None:
    return candidate.history.objection


def _quantized_keeps_limits(candidate: Candidate) -> str | None:
    for name, file in candidate.quantized.items() if candidate.trial else ():
        assert candidate.trial
        batched = in_batches_of(candidate.options.batch_size, file)
        if violations := candidate.trial.violations_of((batched, candidate.contract))[0]:
            return f"With the {candidate.options.quantize} {name} file, {violations} Drop --quantize."
    return None


def _has_its_environment(candidate: Candidate) -> str | None:
    change = candidate.history.change_of_meaning
    return change and f"{change} Verify on the environment of training."


def _takes_raw_readings(candidate: Candidate) -> str | None:
    if "NormalizeObservation" not in candidate.history.wrappers:
        return None
    return (
        "The policy was trained under NormalizeObservation, whose statistics no export holds, so it would be wrong on "
        "raw readings. Train again without that wrapper: normalize_observations does its work inside the export."
    )


def _keeps_signature(candidate: Candidate) -> str | None:
    prefix = candidate.options.prefix if "c" in candidate.options.formats else None
    return succession.change_of_signature(candidate.newest, candidate.manifest, prefix) if candidate.newest else None


def _keeps_safeguards(candidate: Candidate) -> str | None:
    return succession.change_of_safeguards(candidate.newest, candidate.manifest) if candidate.newest else None


def _keeps_meaning(candidate: Candidate) -> str | None:
    return succession.change_of_meaning(candidate.newest, candidate.manifest) if candidate.newest else None


def _scores_as_the_run_did(candidate: Candidate) -> str | None:
    assert candidate.verifier
    final, returns = candidate.history.final, candidate.verifier.returns
    if not (final and len(returns) and max(final.episodes, len(returns)) > 1 and Score.of(returns).is_far_below(final)):
        return None
    return (
        f"The policy scores {returns.mean():.6g} here, but {final.mean_return:.6g} at the end of its training. Check "
        "the environment's code, arguments and wrappers."
    )


def _is_right_on_rare_inputs(candidate: Candidate) -> str | None:
    assert candidate.verifier
    kind = candidate.options.quantize
    for name, file in candidate.quantized.items():
        if difference := candidate.verifier.difference_on_rare_inputs(file):
            cure = "Use --quantize float16, or drop the flag." if kind == "int8" else "Drop --quantize."
            return f"The {kind} {name} file is wrong on rare inputs: {difference}. {cure}"
    return None


def _is_no_worse(candidate: Candidate) -> str | None:
    """Limits come before the return, so a version that breaks them too often need not be outscored."""
    previous, trial, options = candidate.previous, candidate.trial, candidate.options
    if not (previous and trial and candidate.verifier and candidate.deployed):
        return None
    player = candidate.deployed, candidate.contract
    judge = ReturnJudge(trial.play, candidate.verifier.visited, candidate.contract, options.episodes)
    candidate.manifest["against"], problem = previous.compare(judge, player, options.tolerance)
    (their_violations, their_rate), (violations, rate) = (trial.violations_of(one) for one in (previous.player, player))
    if rate > their_rate:
        return f"This policy breaks its limits more often than the version before it: {violations} Train it further."
    if problem and rate < their_rate:
        say(f"The version before it scores more, but there {their_violations}")
        return None
    return problem


class Check(NamedTuple):
    name: str
    moment: Moment
    problem_of: Callable[[Candidate], str | None]
    can_be_forced: bool = True


GATE = [
    Check("fallback", "first", _has_safe_action, can_be_forced=False),  # its override is --fallback
    Check("unfinished", "first", _is_finished),
    Check("untrained", "first", _made_updates),
    Check("edited", "first", _is_the_scored_policy),
    Check("exploration", "first", _does_without_exploration),
    Check("limits", "first", _keeps_limits),
    Check("hazards", "first", _meets_no_hazard),
    Check("environment", "first", _has_its_environment),
    Check("normalizer", "first", _takes_raw_readings),
    Check("signature", "first", _keeps_signature),
    Check("safeguards", "first", _keeps_safeguards),
    Check("meaning", "first", _keeps_meaning),
    Check("return", "played", _scores_as_the_run_did),
    Check("rare", "written", _is_right_on_rare_inputs),
    Check("limits", "written", _quantized_keeps_limits),
    Check("worse", "written", _is_no_worse),
]
SUCCESSION = ("signature", "safeguards", "meaning")  # these run again if another exporter publishes first


def check_forced_names(options: ExportOptions) -> None:
    names = [check.name for check in GATE if check.can_be_forced]
    for name in options.force - set(names):
        raise unknown("check to force:", name, names)


def pass_gate(candidate: Candidate, moment: Moment, only: Sequence[str] | None = None) -> None:
    """Raises with every refusal of this moment. The manifest records those that were forced."""
    refusals, forced = [], candidate.manifest.setdefault("forced", [])
    for check in GATE:
        if check.moment == moment and (only is None or check.name in only) and (problem := check.problem_of(candidate)):
            if check.name not in candidate.options.force:
                override = f"\n  To publish it anyway, add --force {check.name}." if check.can_be_forced else ""
                refusals.append(problem + override)
            elif check.name not in forced:
                say(f"Forced past the check {check.name}: {problem}")
                forced.append(check.name)
    if refusals:
        raise VerificationError("\n".join([*refusals, "Nothing was published."]))
