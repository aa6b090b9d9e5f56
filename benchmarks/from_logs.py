"""From a day's logs to a controller, by the tutorial's commands. Its ONNX file and the PID play the true plant.

python -m benchmarks.from_logs reactor heater oven neutralizer tanks --seeds 11 12 13

A seed chooses the logs, the fit and the training. The 200 episodes of the score are the same for all.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tfrl
from benchmarks.logged_plants import PLANTS, Process, run, write_day

EPISODES, FIRST_SEED = 200, 1000
HOLDS = {"reactor": 40, "heater": 100, "oven": 100, "neutralizer": 100, "tanks": 100}  # steps for each set point
COMMANDS = (
    "identify logs.csv --plant plant.yaml --seed {seed}",
    "train --env plant.yaml --out run --export saved --format c --seed {seed}",
    "evaluate run --stress --report report.html",
)


def score(name: str, make_controller: Callable[[], Any]) -> tuple[float, int, float]:
    """The mean integral of the true absolute error, the episodes that pass a limit, and the mean move in % of a range.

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


def measure(name: str, seed: int, folder: Path) -> str:
    write_day(PLANTS[name], folder, seed)
    seconds = []
    for command in COMMANDS:
        began = time.perf_counter()
        words = [sys.executable, "-m", "tfrl", *command.format(seed=seed).split()]
        if (done := subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)).returncode:
            return f"refused: {done.stderr.partition('error: ')[2] or done.stderr}"
        seconds.append(f"{time.perf_counter() - began:.0f}")
    return f"{describe(score_file(name, folder / 'saved'))}; the commands took {' + '.join(seconds)} s"


def describe(found: tuple[float, int, float]) -> str:
    return "integral error {:.4g}, {} violations, moves of {:.1f}%".format(*found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plants", nargs="+", choices=PLANTS)
    parser.add_argument("--seeds", type=int, nargs="*", default=[11, 12, 13])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the logs, runs and reports here")
    parser.add_argument("--limit-rate", type=float, help="in place of the reactor's own")
    options = parser.parse_args()
    PLANTS["reactor"].file.update({"limit_rate": options.limit_rate} if options.limit_rate else {})
    for name in options.plants:
        print(f"{name}, the PID: {describe(score(name, PLANTS[name]().pid))}", flush=True)
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                found = measure(name, seed, (options.keep or Path(scratch)) / f"{name}-{seed}")
            print(f"{name} seed {seed}: {found}", flush=True)
