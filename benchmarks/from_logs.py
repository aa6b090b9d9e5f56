"""From a day's logs to a controller, by the tutorial's commands. Its ONNX file and the PID play the true plant.

A seed chooses the logs, the fit and the training. The 200 episodes of the score are the same for all.
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tfrl
from benchmarks.logged_plants import PLANTS, Process, run, write_day
from benchmarks.scoreboard import TRAINING
from benchmarks.scoreboard.cells import Ratios, Row, listed, markdown, over_rival, pick
from benchmarks.scoreboard.one_case import cpu_seconds

EPISODES, FIRST_SEED = 200, 1000
HOLDS = {"reactor": 40, "heater": 100, "oven": 100, "neutralizer": 100, "tanks": 100}  # steps for each set point
PLAYERS = [{"rule": "PID"}, *({"seed": seed} for seed in (31, 32, 33))]
CASES = [{"plant": plant} | player for plant in HOLDS for player in PLAYERS]
CODE = (*TRAINING, "tfrl/plants", "tfrl/logs", "tfrl/agents/apg", "tfrl/envs", "benchmarks/logged_plants.py")
COMMANDS = (
    "identify logs.csv --plant plant.yaml --seed {seed}",
    "train --env plant.yaml --out run --export saved --format c --seed {seed}",
    "evaluate run --stress --report report.html",
)


def score(name: str, make_controller: Callable[[], Any]) -> tuple[float, int, float]:
    """The mean integral of the true absolute error, the episodes that break a limit, and the mean move in % of a range.

    An episode has three set points.
    """
    kind: type[Process] = PLANTS[name]
    outputs, errors, violations, moves = list(kind.file["outputs"]), [], 0, []
    for seed in range(FIRST_SEED, FIRST_SEED + EPISODES):
        steps = run(kind(), make_controller(), 3 * HOLDS[name], seed, HOLDS[name])
        _, targets, inputs, true = map(np.array, zip(*((*step[:3], [*step[3]]) for step in steps), strict=True))
        steered = true[:, [outputs.index(one) for one in kind.file["set_points"]]]
        errors.append(np.abs(steered - targets).sum() * kind.file["step_seconds"])
        limits = kind.file.get("limits", {}).items()
        violations += any(true[:, outputs.index(one)].max() > highest for one, (_, highest) in limits)
        moves.append(np.mean(np.abs(np.diff(inputs, axis=0)) / np.ptp(list(kind.file["inputs"].values()), 1)))
    return float(np.mean(errors)), violations, 100 * float(np.mean(moves))


def score_file(name: str, path: Path) -> tuple[float, int, float]:
    policy = tfrl.load_policy(path, on_invalid="ignore")

    def fresh() -> Any:
        policy.reset()
        return policy

    return score(name, fresh)


def measure(folder: Path, plant: str, rule: str = "", seed: int = 0) -> dict[str, Any]:
    if rule:
        return _named(score(plant, PLANTS[plant]().pid))
    write_day(PLANTS[plant], folder, seed)
    began = cpu_seconds()
    for command in COMMANDS:
        words = [sys.executable, "-m", "tfrl", *command.format(seed=seed).split()]
        if (done := subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)).returncode:
            return {"refused": done.stderr.partition("error: ")[2] or done.stderr}
    seconds = round(cpu_seconds() - began)
    return _named(score_file(plant, folder / "saved")) | {"seconds": seconds}


def _named(found: tuple[float, int, float]) -> dict[str, float]:
    return {name: round(value, 3) for name, value in zip(("error", "violations", "moves"), found, strict=True)}


def ratios(rows: list[Row]) -> Ratios:
    return {f"{plant.title()}, from logs": over_rival(rows, "error", plant=plant) for plant in HOLDS}


def table(rows: list[Row]) -> str:
    lines = []
    for plant in dict.fromkeys(row["plant"] for row in rows):
        pid, *seeds = pick(rows, plant=plant)
        gains = ", ".join(f"{1 - row['error'] / pid['error']:z.0%}" if "error" in row else "refused" for row in seeds)
        counts = f"{listed(seeds, 'violations', 'd')} against {pid['violations']}"
        moves = f"{listed(seeds, 'moves')} against {pid['moves']:.1f}"
        has_limit = "limits" in PLANTS[plant].file
        lines.append([plant.title(), gains, counts if has_limit else "No limit", moves, listed(seeds, "seconds", "d")])
    headings = ["Plant", "Less error than the PID", "Episodes over the limit", "Mean move, % of range", "CPU seconds"]
    return markdown(headings, lines)
