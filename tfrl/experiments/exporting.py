"""Hands a run's policy to the exporter, with all that the run knows about it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.config.values import plain
from tfrl.envs.conditions.source import CONDITIONS
from tfrl.experiments import folder, stored_inputs
from tfrl.experiments.evidence.violations import excess_rate, violations_text
from tfrl.experiments.final_report import comparable_with_training
from tfrl.experiments.origin import describe_env, note_wrappers
from tfrl.experiments.trained import Loaded, TrainedRun
from tfrl.export.options import ExportOptions
from tfrl.specs import ranges, teams
from tfrl.specs.about import About
from tfrl.specs.contract import STATE, Contract, PolicyFunction
from tfrl.support.errors import InputError
from tfrl.support.scores import Score
from tfrl.support.text import resume_command
from tfrl.training.evaluation import FINAL_SEED, STEP_CAP, Evaluation, evaluate

if TYPE_CHECKING:
    from tfrl.policy.model import Policy


def export_run(run: TrainedRun, out: Path | None, agent: str | None, options: ExportOptions) -> Path:
    if agent is not None:
        teams.member_index(run.spec, agent)
    origin = {"algo": run.config.algo, **_environment_facts(run, options), "agent": agent, "seed": run.config.seed}
    # An older run's `model` must go on acting as it did, so what it gains here goes into a copy.
    loaded, result, settings = run.loaded if run.spec.about else Loaded(run), run.result, run.config.settings
    if loaded.model.head.unexportable:
        raise InputError(loaded.model.head.unexportable)
    from tfrl.export.gate import History, Trial
    from tfrl.export.pipeline import Subject, export_policy

    def play(function: PolicyFunction, contract: Contract, episodes: int, is_judged: bool = False) -> Evaluation:
        if agent is not None:
            function, contract = teams.substitute(loaded.policy, loaded.model.contract, agent, function, contract)
        copies = run.env_source.copies_for_evaluation(settings.num_envs)
        longest = STEP_CAP if result.get("capped_episodes") else None  # they are known not to end
        source = run.conditioned_source if is_judged else run.env_source
        return evaluate(function, contract, source.make, episodes, FINAL_SEED, copies, longest=longest)

    def violations_of(player: tuple[PolicyFunction, Contract]) -> tuple[str | None, float]:
        if not (limits := run.conditioned_source.limits):
            return None, 0.0
        episodes = options.episodes or result.get("limits", {}).get("episodes") or settings.eval_episodes
        summary = limits.summary(play(*player, episodes, is_judged=True).episode_metrics)
        return None if summary["met"] else violations_text(summary), excess_rate(summary)

    if options.offline and not loaded.sample:
        raise InputError(
            f"{run.path} holds no sample of its inputs, which --offline needs. {stored_inputs.cure(run.path)}"
        )
    policy, final = loaded.model, Score.stored_in(result)
    policy.encoder.ignore_constants()
    history = History(
        resume_command=resume_command(run.path),
        is_finished=bool(result),
        is_untrained=loaded.is_untrained,
        final=final,
        first_returns=loaded.statistics.first_returns,
        last_returns=loaded.statistics.recent_returns,
        difference_from_scored=_difference_from_scored(loaded) if result and run.spec.about else None,
        change_of_meaning=None if options.offline else run.change_of_meaning(run.env_source),
        judged=comparable_with_training(result),
        violations=violations_text(result["limits"]) if excess_rate(result.get("limits")) else None,
        objection=result.get("objection"),
        wrappers=origin.get("wrappers", ()),
    )
    extremes, seen = loaded.extremes, loaded.seen
    stored = loaded.sample.inputs if options.offline and loaded.sample else None
    if agent is not None:
        team = policy.contract.spec
        extremes, stored = (rows and teams.member_inputs(team, rows, agent) for rows in (extremes, stored))
        policy, seen = policy.for_agent(agent), ranges.of_member(team, seen, agent)
        if stored and policy.contract.state_layout != loaded.model.contract.state_layout:
            del stored[STATE]  # a smaller member's has other widths, and its own policy fills that in

    origin |= {"env_steps": loaded.step, "final_evaluation": final and final._asdict()}
    origin |= {"critic_only": list(run.critic_only)} if run.critic_only else {}
    origin |= {"track": loops} if (loops := run.loops(policy.contract.spec)) else {}
    if agent and settings.has_one_policy_for_all and _members_act_alike(loaded.model):
        origin["for_any_agent"] = True
    origin |= {name: plain(getattr(settings, name)) for name in CONDITIONS} if settings.vary or settings.limits else {}
    origin |= result.get("for_manifest") or ({} if options.offline else run.env_source.for_manifest)
    origin |= {"caveat": result["caveat"]} if "caveat" in result else {}
    origin |= {"violations": result["limits"]} if "limits" in result else {}
    asked = {name: getattr(settings, name) for name in ("fallback", "check_bounds", "hold_steps")}
    options = replace(options, **{name: value for name, value in asked.items() if getattr(options, name) is None})
    trial = Trial(partial(play, is_judged=True), violations_of)
    subject = Subject(policy, _about(run, options), origin, history, extremes, seen, trial, stored)
    name = "-".join(filter(None, [run.path.resolve().name, agent]))
    return export_policy(subject, None if options.offline else play, out or Path("saved_models", name), options)


def _about(run: TrainedRun, options: ExportOptions) -> About:
    """An environment may have gained names or a safe action since the run was trained."""
    stored = run.spec.about or About()
    if options.offline or not run.has_own_env or not (now := run.env_source.spec.about):
        return stored
    names, units = {**now.names, **stored.names}, {**now.units, **stored.units}
    return About(now.safe_action or stored.safe_action, stored.step_seconds or now.step_seconds, names, units)


def _difference_from_scored(loaded: Loaded) -> str | None:
    from tfrl.export.checks.probes import difference_from
    from tfrl.training.checkpoints import weights_digest

    sample, model = loaded.sample, loaded.model
    if weights_digest(model) != loaded.digest:  # exact, where outputs must allow for another processor's rounding
        return "its weights have been changed since it was loaded"
    if not (sample and sample.outputs):
        return None
    hidden = model.head.has_hidden_choices
    difference = difference_from(loaded.policy, model.contract, sample.inputs, sample.outputs, hidden)
    return difference and f"on the inputs that it stored, {difference}"


def _members_act_alike(team: "Policy") -> bool:
    """Shared weights are not enough: the members need the same scales for their readings and their actions."""
    from tfrl.policy.stages.tracking import Tracking

    scales = [scale for layer in (team.encoder, team.pipeline.find(Tracking)) if layer for scale in layer.get_weights()]
    scales += [end for leaf in team.spec.action_leaves.values() if not leaf.discrete for end in (leaf.low, leaf.high)]
    return all((scale == scale[:1]).all() for scale in scales)


def _environment_facts(run: TrainedRun, options: ExportOptions) -> dict[str, Any]:
    """For the manifest: what the run was trained on, and what its files are verified on if that differs."""
    recorded, trained_on = folder.read_wrappers(run.path), describe_env(run.config.env, run.config.env_args)
    if options.offline:
        return trained_on | note_wrappers(recorded or ()) | {"num_envs": run.config.settings.num_envs}
    source = run.env_source
    trained_on |= note_wrappers(source.wrappers if recorded is None else recorded, source.stacked_frames)
    played_on = describe_env(source.name, source.args) | ({"wrappers": [*source.wrappers]} if source.wrappers else {})
    facts = trained_on | {"num_envs": run.config.settings.num_envs}
    return facts if played_on == trained_on else facts | {"verified_on": played_on}
