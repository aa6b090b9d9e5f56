"""The preset `control` and imitation, against tuned PIDs: the ONNX file, fed raw readings, on 100 fresh episodes.

python -m benchmarks.control learn heater tanks positioner neutralizer --algo ppo --seeds 1 2 3
python -m benchmarks.control imitate heater --algo ppo --seeds 1 2 3
python -m benchmarks.control clone heater --seeds 1 2 3
python -m benchmarks.control tune tanks positioner neutralizer
"""

import argparse
import pkgutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize

import tfrl
from tfrl.cli.parsing import assignments
from tfrl.experiments.comparing import Outputs
from tfrl.experiments.scoring import score, score_baseline
from tfrl.training.logs import read_metric

FRESH_SEED = 7  # of the episodes, which neither training nor tuning has played
PLANTS = {
    "heater": ("examples.heater:Heater", "examples.heater:PID", [[0, 1]]),
    "tanks": ("benchmarks.plants:FourTanks", "benchmarks.plants:TanksPID", [[0, 2], [1, 3]]),
    "positioner": ("benchmarks.plants:Positioner", "benchmarks.plants:PositionerPID", [[0, 1]]),
    "neutralizer": ("benchmarks.plants:Neutralizer", "benchmarks.plants:NeutralizerPID", [[0, 1]]),
}


def tune(plant: str) -> str:
    """Nelder and Mead's search on the logarithms of the gains, over 40 episodes."""
    env, kind = (pkgutil.resolve_name(name) for name in PLANTS[plant][:2])

    def cost(logs: np.ndarray) -> float:
        simulator, total = env(), 0.0
        for seed in range(40):
            controller, (observation, _) = kind(np.exp(logs).tolist()), simulator.reset(seed=seed)
            for _ in range(simulator.steps):
                observation, reward, *_ = simulator.step(controller.act(observation))
                total -= reward / 40
        return total

    start = np.log(kind.gains)
    options = {"initial_simplex": [start, *(start - 0.7 * np.eye(4))], "xatol": 0.02, "fatol": 0.002, "maxfev": 300}
    bounds = [(None, None)] * 3 + [(None, 0)]
    found = optimize.minimize(cost, start, method="Nelder-Mead", bounds=bounds, options=options)
    return f"{plant}: the gains {np.exp(found.x).round(3).tolist()} score {-found.fun:.2f}"


def measure(task: str, plant: str, algo: str, seed: int, settings: dict[str, Any]) -> str:
    env, pid, track = PLANTS[plant]
    with tempfile.TemporaryDirectory() as folder:
        if task == "clone":
            score_baseline(pid, env, {}, 100, seed, Outputs(trace=Path(folder, "logs.csv")))
            settings = {"imitate": f"{folder}/logs.csv", "steps": 0} | settings
        elif task == "imitate":
            settings = {"imitate": pid, "eval_every": 25_000, "eval_episodes": 32} | settings
        started = time.perf_counter()
        run = tfrl.fit(algo, env, preset="control", seed=seed, out=f"{folder}/run", **{"track": track} | settings)
        seconds = time.perf_counter() - started
        ours = score(str(run.export(f"{folder}/model", formats=["onnx"])), env, {}, 100, FRESH_SEED, baselines=[pid])
        periodic = read_metric(run.path, "eval_return")[1].tolist()
    theirs = ours["baselines"][pid]
    moves = [sum(element["mean_change"] for element in one["actions"].values()) for one in (ours, theirs)]
    line = (
        f"{task} {plant} {algo} seed {seed}: {ours['mean_return']:.2f} against the PID's {theirs['mean_return']:.2f}, "
        f"difference {np.round(theirs['interval'], 2).tolist()}, moves {moves[0] / moves[1]:.2f} times, {seconds:.0f} s"
    )
    return line + (
        f"; evaluations start at {periodic[0]:.2f}, and the worst is {min(periodic):.2f}" if periodic else ""
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["learn", "imitate", "clone", "tune"])
    parser.add_argument("plants", nargs="+", choices=PLANTS)
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    for plant in options.plants:
        for seed in [] if options.task == "tune" else options.seeds:
            print(measure(options.task, plant, options.algo, seed, assignments(options.set, "--set")), flush=True)
        if options.task == "tune":
            print(tune(plant), flush=True)
