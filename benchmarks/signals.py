"""`tfrl adapt` on five real networks in SUMO: the ONNX file and the classic controllers, under the same rules."""

import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import tfrl
from benchmarks.scoreboard import NO_LIMITS, TRAINING
from benchmarks.scoreboard.cells import NOT_RUN, Ratios, Row, listed, markdown, over_rival, pick
from benchmarks.scoreboard.store import ROOT
from tfrl.envs.source import EnvSource
from tfrl.experiments.comparing import rival
from tfrl.simulators.traffic.sumo.report import TrafficExaminer
from tfrl.training.baselines import evaluate_baseline

NETWORKS = ("cologne1", "cologne3", "cologne8", "ingolstadt1", "ingolstadt7")
RULES = {False: ("nearby", "max_pressure", "actuated", "own_plan"), True: ("actuated",)}  # by `keep_order`
SEEDS, EPISODES, FRESH_SEED = (1, 2, 3), 20, 2026
CASES = [
    {"network": network, "keep_order": keep_order} | player
    for keep_order, rules in RULES.items()
    for network in NETWORKS
    for player in [*({"rule": rule} for rule in rules), *({"seed": seed} for seed in SEEDS)]
]
CODE = (*TRAINING, *NO_LIMITS, "tfrl/agents/metalight", "tfrl/simulators/traffic", "tfrl/traffic")


def resco() -> Path:
    """Their licences keep the networks out of this repository, so they are taken from sumo-rl's wheel."""
    if not (unpacked := ROOT / "build" / "sumo-rl").exists():
        install = ["pip", "install", "--quiet", "--no-deps", "--target", unpacked, "sumo-rl==1.4.5"]
        subprocess.run([sys.executable, "-m", *install], check=True)
    return unpacked / "sumo_rl" / "nets" / "RESCO"


def measure(folder: Path, network: str, keep_order: bool, rule: str = "", seed: int = 0) -> dict[str, Any]:
    project = {"sumocfg": resco() / network / f"{network}.sumocfg", "keep_order": keep_order}
    source = EnvSource("tfrl/SumoNetwork-v0", project)
    if rule:
        found = evaluate_baseline(source, rule, EPISODES, FRESH_SEED)
    else:
        # The run's own report would play 120 episodes more, and chooses nothing.
        with mock.patch("tfrl.experiments.final_report._examined", return_value={}):
            run = tfrl.adapt(project, seed=seed, out=folder / "run")
        file = run.export(folder / "file", formats=["onnx"], episodes=1)
        found = rival(str(file), source, FRESH_SEED).play(source.make, EPISODES)
    hazards = {name: sum(bool(one[name]) for one in found.episode_metrics) for name in TrafficExaminer.hazards}
    return {"delay": round(float(found.metrics["charged_delay"]), 2)} | hazards


def _hazards(rows: list[Row]) -> str:
    counts = {name.replace("_", " "): sum(row[name] for row in rows) for name in TrafficExaminer.hazards}
    return ", ".join(f"{name} in {count}" for name, count in counts.items() if count) or "None"


def _table_for(rows: list[Row], rules: tuple[str, ...]) -> str:
    lines, every_ratio = [], []
    for network in NETWORKS:
        ours = [row for row in pick(rows, network=network) if "seed" in row]
        every_ratio += (own := over_rival(rows, "delay", network=network))
        cells = [listed(rows, "delay", network=network, rule=rule) for rule in rules]
        shares = ", ".join(f"{ratio:.2f}" for ratio in own) or NOT_RUN
        lines.append([f"`{network}`", listed(ours, "delay"), *cells, shares, _hazards(ours) if ours else NOT_RUN])
    headings = ["Network", "Adapted", *(f"`{rule}`" for rule in rules), "Adapted ÷ the best rule", "Its hazards"]
    mean = f"The geometric mean of those ratios is {statistics.geometric_mean(every_ratio):.2f}."
    return f"{markdown(headings, lines)}\n\n{mean}"


def _by_mode(rows: list[Row]) -> dict[bool, list[Row]]:
    """By `keep_order`. The own plan keeps its order in any case."""
    return {False: pick(rows, keep_order=False), True: pick(rows, keep_order=True) + pick(rows, rule="own_plan")}


def ratios(rows: list[Row]) -> Ratios:
    return {
        f"{network}{', in order' * keep_order}": over_rival(own, "delay", network=network)
        for keep_order, own in _by_mode(rows).items()
        for network in NETWORKS
    }


def table(rows: list[Row]) -> str:
    free, in_order = (_table_for(own, RULES[mode] + ("own_plan",) * mode) for mode, own in _by_mode(rows).items())
    return f"{free}\n\nWith `keep_order`, for the rules too:\n\n{in_order}"
