"""`tfrl check`: an environment's trial, and the algorithms that accept its spaces, and the one to start with."""

from datetime import timedelta
from typing import Any

import numpy as np

from tfrl.config import registry, yamlfile
from tfrl.config.resolution import Choices, resolve
from tfrl.envs.adapters.wrappers import wrapper_notice
from tfrl.envs.checking import global_state_fault, try_out
from tfrl.envs.probes import gradient_fault
from tfrl.envs.source import EnvSource
from tfrl.experiments.recommendation import recommend
from tfrl.specs import spaces
from tfrl.specs.elements import about_elements, element_names
from tfrl.support.errors import InputError
from tfrl.support.text import shell_line, table


def check(env: str, env_args: dict[str, Any], steps: int) -> dict[str, Any]:
    source = EnvSource(env, env_args, with_global_state=False)
    trial = try_out(source, steps)
    refusals = {} if trial.errors else {algo: _refusal(algo, source) for algo in registry.names()}
    with_state = EnvSource(env, env_args) if refusals and source.spec.members and not source.is_compiled else None
    if with_state and (fault := global_state_fault(with_state, trial.steps)):
        for algo in (algo for algo in refusals if not refusals[algo] and registry.find(algo).uses_global_state):
            hint = "Repair it or remove it, or train ppo with --set central_critic=false."
            refusals[algo] = f"They learn from state(), which fails: {fault}. {hint}"
    fitting, speed = [algo for algo, refusal in refusals.items() if not refusal], trial.steps_per_second
    recommended = recommend(source, fitting, speed)._asdict() if fitting and speed else None
    if recommended:
        arguments = [
            word for name, value in env_args.items() for word in ("--env-arg", f"{name}={yamlfile.inline(value)}")
        ]
        choice = "--algo", recommended["algo"], "--steps", recommended["steps"]
        recommended["command"] = shell_line("tfrl", "train", "--env", env, *arguments, *choice)
    about = about_elements(source.spec)
    return {
        "env": source.name,
        "usable": not all(refusals.values()),
        "spaces": (with_state or source).spec.to_json(),
        "steps": trial.steps,
        "steps_per_second": trial.steps_per_second,
        "episodes": {"terminated": trial.terminated, "truncated": trial.truncated, "time_limit": source.step_limit},
        "ranges": trial.ranges,
        "channels": {
            name: {"low": ends[0].tolist(), "high": ends[1].tolist()} for name, ends in trial.channels.items()
        },
        "labels": {element: about.label(element) for element in about.names},
        "deterministic": trial.deterministic,
        "compiled": not trial.errors and source.compiled is not None,
        "problems": [
            *trial.errors,
            *trial.warnings,
            *([wrapper_notice(source.wrappers, source.stacked_frames)] if source.wrappers else []),
        ],
        "algorithms": fitting,
        "recommended": recommended,
        "refusals": {algo: refusal for algo, refusal in refusals.items() if refusal},
    }


def _refusal(algo: str, source: EnvSource) -> str | None:
    """The agent's own verdict, since only it knows its needs."""
    from tfrl.agents.building import build_agent
    from tfrl.networks.builder import NetworkBuilder

    try:
        settings = resolve(Choices(algo=algo, env=source.name)).settings
        build_agent(algo, source.spec, settings, NetworkBuilder(seed=0))
    except InputError as error:
        return str(error)
    return gradient_fault(source, settings.rollout_steps) if registry.find(algo).differentiates else None


def describe(report: dict[str, Any]) -> str:
    stored, episodes = report["spaces"], report["episodes"]
    seen = {name: "{:.4g} to {:.4g}".format(*ends) for name, ends in report["ranges"].items()}
    rows = []
    for role in ("observation", "action"):
        for name, (_, leaf) in spaces.named_leaves(spaces.from_json(stored[role]), role).items():
            kind = f"{'discrete' if leaf.discrete else leaf.dtype.name}{list(leaf.shape)}"
            rows.append([name, kind, f"{leaf.low.min():g} to {leaf.high.max():g}", seen.pop(name, "")])
            if channels := report["channels"].get(name):
                labels = [report["labels"].get(element, "") for element in element_names({name: leaf})]
                rows += _channel_rows(leaf, labels, np.array(channels["low"]), np.array(channels["high"]))
    rows += [[name, "", "", text] for name, text in seen.items()]
    lines = [table(["tensor", "type", "declared", "seen"], rows), ""]
    if "agents" in stored:
        lines.append(f"Agents: {', '.join(agent['name'] for agent in stored['agents'])}")
    lines += [
        f"Trial: {report['steps']:,} random steps at {report['steps_per_second'] or 0:,.0f} a second; "
        f"{episodes['terminated']} episodes terminated and {episodes['truncated']} were truncated",
        f"Deterministic: { {True: 'yes', False: 'no', None: 'unknown'}[report['deterministic']] }",
        f"Driver: {'compiled' if report['compiled'] else 'host'}",
        "Problems:" if report["problems"] else "Problems: none",
        *(f"  - {problem}" for problem in report["problems"]),
        f"Algorithms that fit: {', '.join(report['algorithms']) or 'none'}",
    ]
    for refusal in dict.fromkeys(report["refusals"].values()):
        names = ", ".join(algo for algo, reason in report["refusals"].items() if reason == refusal)
        lines.append(f"  - not {names}: {refusal}")
    if recommended := report["recommended"]:
        lines += ["", "Recommended: {algo}, for {steps:,} steps. {reason}".format_map(recommended)]
        if seconds := recommended["simulation_seconds"]:
            lines.append(f"The environment alone will take about {timedelta(seconds=round(seconds))} on one core.")
        lines.append(f"  {recommended['command']}")
    return "\n".join(lines)


def _channel_rows(leaf: spaces.Leaf, labels: list[str], low: np.ndarray, high: np.ndarray) -> list[list[str]]:
    """A team's members share a row."""
    return [
        [
            f"  {list(at)} {label}",
            "",
            f"{leaf.low[..., *at].min():g} to {leaf.high[..., *at].max():g}",
            f"{low[at]:.4g} to {high[at]:.4g}",
        ]
        for at, label in zip(np.ndindex(low.shape), labels, strict=False)
    ]
