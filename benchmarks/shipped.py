"""Trains each model in saved_models/ with the defaults, replaces its version, and scores it beside simple rules."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tfrl
from benchmarks.limits import REACTOR
from benchmarks.power import RECIPE
from benchmarks.scoreboard import TRAINING
from benchmarks.scoreboard.cells import Row, listed, markdown
from benchmarks.scoreboard.store import ROOT
from tfrl.experiments.comparing import Asked
from tfrl.experiments.folder import CONFIG
from tfrl.experiments.scoring import score
from tfrl.runtime.manifest import versions
from tfrl.support.files import write_json

FOLDER, SEED = ROOT / "saved_models", 2
EPISODES, EPISODE_SEED = 100, 1  # training ends on seed 0's episodes


class Model(NamedTuple):
    task: str
    env: str
    rules: list[str]  # a central controller is no fair one for a policy that each agent runs alone
    asked: Mapping[str, Any] = {}
    member: str | None = None  # a team's own file fits only that team, while one member's serves for any


MODELS = {
    "ppo-heater": Model(
        "A water heater",
        "examples.heater:Heater",
        ["examples.heater:PID", "benchmarks.rules:SearchedPID"],
        {"preset": "control", "track": [0, 1]},
    ),
    "ppo-reactor": Model(
        "[A reactor with a limit](../docs/control.md)",
        "examples.reactor:Reactor",
        ["examples.reactor:RobustCascade"],
        {"preset": "control", "track": [0, 2]} | REACTOR,
    ),
    "ppo-cartpole": Model("Balancing a pole", "CartPole-v1", ["benchmarks.rules:balance"]),
    "ppo-power": Model("Radio power, for any transmitter", "tfrl/Power-v0", ["quietest"], {"config": RECIPE}, "pair_0"),
    "options-nine-rooms": Model(
        "Nine rooms", "tfrl/FourRooms-v0", ["benchmarks.rules:walk_at_random"], {"env_args": {"layout": "nine"}}
    ),
    "qmix-spread": Model(
        "A team's landmarks",
        "tfrl/Spread-v0",
        ["nearest_free", "own_landmark"],
        {"steps": 1_500_000},
    ),
    "metalight-traffic": Model("Generated junctions, before adapting", "tfrl/Traffic-v0", ["max_pressure", "sotl"]),
}
CASES = [{"name": name} for name in MODELS]
CODE = (*TRAINING, "tfrl/agents", "tfrl/envs", "tfrl/simulators", "export")


def measure(folder: Path, name: str) -> dict[str, Any]:
    model, home = MODELS[name], FOLDER / name
    run = tfrl.fit(name.partition("-")[0], model.env, seed=SEED, out=folder / "run", **model.asked)
    exported = run.export(folder / "file", agent=model.member)
    summary = score(str(exported / "model.onnx"), model.env, {}, Asked(EPISODES, EPISODE_SEED, model.rules))
    rule, theirs = max(summary["baselines"].items(), key=lambda pair: pair[1]["mean_return"])
    stated = {key: summary[key] for key in ("mean_return", "std_return", "episodes", "metrics")}
    stated["baseline"] = {"name": rule} | {key: theirs[key] for key in ("mean_return", "metrics", "interval")}

    home.mkdir(exist_ok=True)
    number = max(superseded := versions(home), default=0) + 1
    shutil.move(exported, home / str(number))
    for version in superseded.values():
        shutil.rmtree(version)
    shutil.copy(run.path / CONFIG, home)
    write_json(home / "score.json", {str(number): stated})
    returns = {"return": round(summary["mean_return"], 2), "rule_return": round(theirs["mean_return"], 2)}
    return returns | {"version": number, "rule": rule.rpartition(":")[2], "verdict": theirs["verdict"]}


def table(rows: list[Row]) -> str:
    def line(row: Row) -> list[str]:
        ours, theirs = (listed([row], figure, ",.1f") for figure in ("return", "rule_return"))
        names = f"`{row['name']}`", str(row["version"]), MODELS[row["name"]].task
        return [*names, ours, f"`{row['rule']}`", theirs, row["verdict"]]

    return markdown(["Model", "Version", "Task", "Return", "Best rule", "Its return", "The model is"], map(line, rows))
