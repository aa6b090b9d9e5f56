"""Adapts a FRAP++ or MetaLight run to a new junction, and says whether that beat the baselines."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config import registry
from tfrl.config.resolution import request, resolve
from tfrl.envs.source import EnvSource
from tfrl.experiments import folder
from tfrl.experiments.stored import StoredRun
from tfrl.experiments.training import train_new
from tfrl.support.errors import InputError
from tfrl.support.text import table
from tfrl.training.cluster import Cluster
from tfrl.training.evaluation import FINAL_SEED, evaluate

_DEFAULT_EPISODES = 30


def adapt(
    parent: StoredRun,
    junction: Mapping[str, Any],
    episodes: int | None,
    seed: int,
    out: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
) -> Path:
    frap = registry.find("frap")
    if registry.find(parent.config.algo).family != frap.family:
        raise InputError(
            f"adapt takes a metalight or frap run, and {parent.path} is {parent.config.algo}. Train one first, with "
            "--algo metalight."
        )
    if not {"flow", "tasks", "net", "routes"} & junction.keys():
        raise InputError("Describe the junction's traffic: a flow, with a roadnet or phases; or SUMO's net and routes.")
    episodes = _DEFAULT_EPISODES if episodes is None else episodes
    if episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}.")
    env = "tfrl/Sumo-v0" if {"net", "routes"} & junction.keys() else "tfrl/Traffic-v0"
    asked = {"algo": "frap", "env": env, "env_args": junction, "seed": seed}
    config = resolve(request(asked | {"settings": {"warmup_steps": 0, **settings}}))
    if out is not None:
        folder.check_unused(Path(out))
    source = EnvSource(env, config.env_args)
    from tfrl.agents.building import build_agent
    from tfrl.networks.builder import NetworkBuilder
    from tfrl.policy.tracing import TracedPolicy

    start = build_agent("frap", source.spec, config.settings, NetworkBuilder(seed))
    parent.load_weights_into(start)
    policy, copies = TracedPolicy(start.policy), source.copies_for_evaluation(config.settings.num_envs)
    before = evaluate(policy, policy.contract, source.make, config.settings.eval_episodes, FINAL_SEED, copies)
    steps = episodes * config.settings.num_envs * (source.step_limit or 0)
    path = train_new(config._replace(steps=steps), source, parent, out, Cluster())
    folder.write_result(path, folder.read_result(path) | {"before": before.summary()})
    return path


def verdict(result: Mapping[str, Any]) -> str:
    rows = {"before": result["before"], "adapted": result} | result["baselines"]
    metrics = list(result["metrics"])
    shown = [[name, *(f"{one['metrics'][metric]:.1f}" for metric in metrics)] for name, one in rows.items()]
    times = {name: one["metrics"]["trip_time"] for name, one in rows.items()}
    rival = min(result["baselines"], key=times.__getitem__)
    lines = [table(["policy", *metrics], shown)]
    if times[rival] <= times["adapted"]:
        standing = "is still better" if times[rival] < times["adapted"] else "does as well"
        lines.append(f"{rival} {standing}: {times[rival]:.1f} s a trip against {times['adapted']:.1f} s.")
        lines.append("Adapt for more --episodes, or keep that controller.")
    else:
        lines.append(
            f"The adapted policy beats every baseline: {times['adapted']:.1f} s a trip against {times[rival]:.1f} s."
        )
    if times["before"] < times["adapted"]:
        lines.append("It was better before adapting, so consider the run that it started from.")
    return "\n".join(lines)
