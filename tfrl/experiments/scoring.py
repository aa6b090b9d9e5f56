"""Evaluates whatever a user names: a run, an exported policy, a served one, or a baseline."""

from functools import partial
from pathlib import Path
from typing import Any

from tfrl.envs.source import EnvSource, env_flag, public_name, runs_code
from tfrl.experiments.comparing import POLICY, Asked, check_changeable, compare, rival
from tfrl.experiments.evidence.trials import Player
from tfrl.experiments.folder import is_run
from tfrl.experiments.origin import env_args_of, wrapper_mismatch
from tfrl.experiments.policies import load_exported
from tfrl.experiments.run import load_run
from tfrl.runtime.loading import is_address
from tfrl.runtime.policy import DeployedPolicy
from tfrl.specs import teams
from tfrl.specs.entries import without_entries
from tfrl.specs.env import EnvSpec, check_same_interface
from tfrl.specs.failures import on_failure
from tfrl.specs.safeguards import Safeguards
from tfrl.support.errors import InputError
from tfrl.support.scores import Score, warn_if_far
from tfrl.support.text import say
from tfrl.training.evaluation import evaluate


def score(
    source: str, env: str | None, env_args: dict[str, Any], asked: Asked, sampled: bool = False
) -> dict[str, Any]:
    if not is_address(source) and is_run(Path(source)):
        options = {"sampled": sampled, "baselines": asked.baselines, "stress": asked.stress, **asked.outputs._asdict()}
        check_changeable(asked.settings)
        return load_run(source, env, env_args).evaluate(asked.episodes, asked.seed, **options, **asked.settings)
    policy = load_exported(source)
    if sampled:
        raise InputError(f"{source} is an exported policy, which never explores. Name its run, or drop --sampled.")
    env_source, manifest = _environment_for(policy, source, env, env_args), policy.manifest
    function, contract = policy.function, policy.contract
    if env_source.spec.members and not contract.spec.members:
        function, contract = teams.copy_for_each(_shown_spec(env_source, manifest), function, contract)
    copies = env_source.copies_for_evaluation(manifest.get("num_envs", 1))
    ours = Player(POLICY, partial(evaluate, function, contract, seed=asked.seed, copies=copies))
    name = "a served model" if is_address(source) else "/".join(Path(source).resolve().parts[-2:])
    facts = [f"The policy is the exported {name}.", on_failure(policy.contract.spec, Safeguards.from_json(manifest))]
    evaluation, summary = compare(ours, env_source, asked, manifest, manifest.get("track", ()), facts)
    warn_if_far(Score.stored_in(manifest.get("final_evaluation")), evaluation.returns)
    return summary


def _environment_for(policy: DeployedPolicy, source: str, env: str | None, env_args: dict[str, Any]) -> EnvSource:
    env_source = _environment_of(policy.manifest, env, env_args)
    shown = _shown_spec(env_source, policy.manifest)
    agent = policy.manifest.get("agent") if shown.members else None
    if agent and not policy.manifest.get("for_any_agent"):
        raise InputError(
            f"{source} holds only {agent}, which cannot play alone. Evaluate the team's export or the run."
        )
    for played in shown.members.values() if agent else [shown]:
        check_same_interface(policy.contract.spec, played, source, "Name the right one with --env.")
    trained_with = policy.manifest.get("wrappers", []) if "env" in policy.manifest else None
    if mismatch := wrapper_mismatch(trained_with, env_source.wrappers):
        say(f"warning: {mismatch}")
    return env_source


def _shown_spec(env_source: EnvSource, manifest: dict[str, Any]) -> EnvSpec:
    return without_entries(env_source.spec, manifest.get("critic_only", ()))


def score_baseline(env: str, env_args: dict[str, Any], asked: Asked) -> dict[str, Any]:
    """The first of the baselines takes the policy's place."""
    source = EnvSource(env, env_args)
    return compare(
        rival(asked.baselines[0], source, asked.seed), source, asked._replace(baselines=asked.baselines[1:])
    )[1]


def _environment_of(manifest: dict[str, Any], env: str | None, env_args: dict[str, Any]) -> EnvSource:
    recorded = manifest.get("env")
    if env is None:
        if not isinstance(recorded, str):
            raise InputError("This policy does not say what it was trained on. Name the environment with --env.")
        if runs_code(recorded):
            raise InputError(
                f"This policy was trained on {recorded}. An exported file may not choose code to run, so name "
                f"the environment yourself, as in {env_flag(recorded)}, with the path to any file."
            )
    name = recorded if env is None else env
    is_own = public_name(str(name)) == recorded
    if is_own and manifest.get("has_env_args") and not env_args:
        raise InputError(
            f"This policy was trained with arguments of {recorded}, which only its version's manifest.json holds. Name "
            "the version's folder, or give them with --env-arg."
        )
    recorded_args = env_args_of(manifest) if is_own else {}
    return EnvSource(str(name), recorded_args | env_args, with_global_state=False)
