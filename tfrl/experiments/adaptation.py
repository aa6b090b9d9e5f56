"""Adapts a FRAP++ or MetaLight run to new junctions, and says whether that beat the baselines."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config import registry
from tfrl.config.resolution import Request, request, resolve
from tfrl.envs.source import EnvSource
from tfrl.experiments import folder
from tfrl.experiments.final_report import Floor
from tfrl.experiments.stored import StoredRun
from tfrl.experiments.training import train_new
from tfrl.specs.junctions import is_by_movement
from tfrl.support.errors import InputError
from tfrl.support.text import say, table
from tfrl.training.cluster import Cluster
from tfrl.training.evaluation import FINAL_SEED, evaluate

SHIPPED_START = Path(__file__).with_name("traffic_start")  # a run with only its weights left
_NETWORK, _JUNCTION, _BUILT_IN = "tfrl/SumoNetwork-v0", "tfrl/Sumo-v0", "tfrl/Traffic-v0"
_DEFAULT_EPISODES = 30
_NETWORK_DECISIONS = 7200  # of each environment, which is ten hours
_CANDIDATES = 2  # besides the start
# That start already controls well, so it is changed gently.
_FINE_TUNING = {"num_envs": 2, "batch_size": 128, "learning_rate": 3e-4, "epsilon": 0.05, "warmup_steps": 360}


def adapt(
    parent: StoredRun | None,
    junction: Mapping[str, Any],
    episodes: int | None,
    seed: int,
    out: str | os.PathLike[str] | None,
    settings: Mapping[str, Any],
) -> Path:
    if episodes is not None and episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}.")
    parent, env = _start_and_env(parent, junction)
    settings = {"keep_best": True, **(_FINE_TUNING if env == _NETWORK else {"warmup_steps": 0}), **settings}
    asked = request({"algo": "frap", "env": env, "env_args": junction, "seed": seed, "settings": settings})
    config = resolve(asked)
    if out is not None:
        folder.check_unused(Path(out))
    source = EnvSource(env, config.env_args)
    assert source.step_limit
    episodes = episodes or (math.ceil(_NETWORK_DECISIONS / source.step_limit) if env == _NETWORK else _DEFAULT_EPISODES)
    steps = episodes * config.settings.num_envs * source.step_limit
    config = resolve(Request(steps=steps, settings={"eval_every": steps // _CANDIDATES}).under(asked), task=source)
    from tfrl.agents.building import build_agent
    from tfrl.networks.builder import NetworkBuilder
    from tfrl.policy.tracing import TracedPolicy

    start = build_agent("frap", source.spec, config.settings, NetworkBuilder(seed))
    parent.load_weights_into(start)
    policy, copies = TracedPolicy(start.policy), source.copies_for_evaluation(config.settings.num_envs)
    before = evaluate(policy, policy.contract, source.make, config.settings.eval_episodes, FINAL_SEED, copies)
    floor = Floor(before, _cost(before.metrics)) if config.settings.keep_best else None
    path = train_new(config, source, parent, out, Cluster(), floor=floor)
    folder.write_result(path, folder.read_result(path) | {"before": before.summary()})
    return path


def _start_and_env(parent: StoredRun | None, junction: Mapping[str, Any]) -> tuple[StoredRun, str]:
    """A run that observes lanes keeps to the simulators that show them, unless it is given what only movements fit."""
    if parent and registry.find(parent.config.algo).family != registry.find("frap").family:
        raise InputError(
            f"adapt takes a metalight or frap run, and {parent.path} is {parent.config.algo}. Train one first, with "
            "--algo metalight."
        )
    given = junction.keys()
    if not {"sumocfg", "net", "routes", "flow", "tasks"} & given:
        raise InputError("Describe the junction's traffic: SUMO's sumocfg, its net and routes, or counts as a flow.")
    if parent and not is_by_movement(parent.spec):
        if "sumocfg" not in given and not {"net", "flow"} <= given:
            return parent, _JUNCTION if {"net", "routes"} & given else _BUILT_IN
        say(f"note: {parent.path} observes lanes. This project is observed by movement, so tfrl's own start is used.")
        parent = None
    if {"roadnet", "phases", "tasks"} & given or str(junction.get("flow")).lower().endswith(".json"):
        raise InputError(
            "CityFlow's files and phases describe the built-in junction, and need a start that was trained there. "
            "Make one with: tfrl train --algo metalight --out runs/start, and name it: tfrl adapt runs/start ..."
        )
    return parent or StoredRun(SHIPPED_START), _NETWORK


def _cost(metrics: Mapping[str, float]) -> str:
    return "time_loss" if "time_loss" in metrics else "trip_time"


def verdict(result: Mapping[str, Any]) -> str:
    rows = {"before": result["before"], "adapted": result} | result["baselines"]
    metrics, cost = list(result["metrics"]), _cost(result["metrics"])
    shown = [[name, *(f"{one['metrics'][metric]:.1f}" for metric in metrics)] for name, one in rows.items()]
    times = {name: one["metrics"][cost] for name, one in rows.items()}
    rival = min(result["baselines"], key=times.__getitem__)
    unit = "s lost a trip" if cost == "time_loss" else "s a trip"
    lines = [table(["policy", *metrics], shown)]
    if result.get("best_step") == 0:
        lines.append("Adapting did not improve on the start, so the run's policy is the start itself.")
    elif times["before"] < times["adapted"]:
        lines.append("It was better before adapting, so consider the run that it started from.")
    if times[rival] <= times["adapted"]:
        standing = "is still better" if times[rival] < times["adapted"] else "does as well"
        lines.append(f"{rival} {standing}: {times[rival]:.1f} {unit} against {times['adapted']:.1f} s.")
        lines.append("Adapt for more --episodes, or keep that controller.")
    else:
        lines.append(
            f"The adapted policy beats every baseline: {times['adapted']:.1f} {unit} against {times[rival]:.1f} s."
        )
    return "\n".join(lines)
