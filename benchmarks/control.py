"""The preset `control` and imitation, against tuned PIDs: the ONNX file, fed raw readings, on 200 fresh episodes.

python -m benchmarks.control learn heater tanks positioner neutralizer oven --algo ppo --seeds 1 2 3
python -m benchmarks.control imitate heater --algo ppo --seeds 1 2 3
python -m benchmarks.control clone heater --seeds 1 2 3
python -m benchmarks.control tune heater tanks positioner neutralizer oven
"""

import argparse
import functools
import pkgutil
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

import tfrl
from tfrl.cli.parsing import assignments
from tfrl.config.settings import MISMATCH
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments.comparing import Asked, Outputs, rival
from tfrl.experiments.scoring import score_baseline

EPISODES, FRESH_SEED = 200, 7  # neither training nor tuning has played these
TUNING_EPISODES = 32
TRIALS = {"nominal": None, "varied": MISMATCH, "gain 1.3, delay 1": {"gain": 1.3, "delay": 1}}


class Case(NamedTuple):
    """The gains are those that `tune` found, on the model and over the preset's variations. It starts from them."""

    env: str
    pid: str
    track: list[list[int]]
    nominal_gains: tuple[float, ...]
    robust_gains: tuple[float, ...]


_OWN = "benchmarks.plants:"
PLANTS = {
    "heater": Case(
        "examples.heater:Heater", "examples.heater:PID", [[0, 1]], (1138, 60.68, 3.382), (1117, 44.55, 4.536)
    ),
    "tanks": Case(
        f"{_OWN}FourTanks",
        f"{_OWN}TanksPID",
        [[0, 2], [1, 3]],
        (3.48, 0.982, 0.047, 0.136),
        (1.677, 0.2763, 0.9504, 0.9947),
    ),
    "positioner": Case(
        f"{_OWN}Positioner", f"{_OWN}PositionerPID", [[0, 1]], (1145, 10.76, 5914, 0.895), (449.2, 8.929, 3220, 1)
    ),
    "neutralizer": Case(
        f"{_OWN}Neutralizer", f"{_OWN}NeutralizerPID", [[0, 1]], (7.736, 0.5631, 9.026, 1), (7.331, 0.5227, 10.52, 1)
    ),
    "oven": Case(
        f"{_OWN}Oven",
        f"{_OWN}OvenPID",
        [[0, 1]],
        (0.068, 0.002085, 0.34, 0.2722, 0.5164),
        (0.04466, 0.001088, 0.1812, 0.4019, 0.3821),
    ),
}


def pid_of(case: Case, gains: Any) -> Any:
    return pkgutil.resolve_name(case.pid)(*map(float, gains))


def tune(plant: str, is_varied: bool) -> str:
    """Nelder and Mead's search on the logarithms of the gains."""
    case = PLANTS[plant]
    env = under_conditions(EnvSource(case.env, {}), {"vary": MISMATCH if is_varied else None}).make()

    def cost(logs: np.ndarray) -> float:
        total = 0.0
        for seed in range(TUNING_EPISODES):
            controller, inputs, is_over = pid_of(case, np.exp(logs)), env.reset(seed), False
            while not is_over:
                outcome = env.step({"action": np.clip(np.float32(controller.act(inputs["observation"])), low, high)})
                inputs, total, is_over = outcome.inputs, total - outcome.reward, outcome.last
        return total / TUNING_EPISODES

    low, high = env.spec.action_leaves["action"].low, env.spec.action_leaves["action"].high
    start = np.log(case.robust_gains if is_varied else case.nominal_gains)
    options = {"initial_simplex": [start, *(start - 0.5 * np.eye(len(start)))], "xatol": 0.05, "fatol": 0.05}
    found = optimize.minimize(cost, start, method="Nelder-Mead", options=options | {"maxfev": 150})
    where = "varied" if is_varied else "nominal"
    return f"{plant}, {where}: the gains {[float(f'{one:.4g}') for one in np.exp(found.x)]} score {-found.fun:.2f}"


def returns_on(case: Case, player: Any, vary: Any) -> np.ndarray:
    source = under_conditions(EnvSource(case.env, {}), {"vary": vary})
    return rival(player, source.plain, FRESH_SEED).play(source.make, EPISODES).returns


@functools.cache
def pid_returns(plant: str, trial: str) -> np.ndarray:
    case = PLANTS[plant]
    gains = case.nominal_gains if trial == "nominal" else case.robust_gains
    return returns_on(case, lambda: pid_of(case, gains), TRIALS[trial])


def measure(task: str, plant: str, algo: str, seed: int, settings: dict[str, Any]) -> str:
    """On the model the rival is the PID that was tuned there, and elsewhere the one tuned over the variations."""
    case = PLANTS[plant]
    with tempfile.TemporaryDirectory() as folder:
        if task == "clone":
            score_baseline(case.env, {}, Asked(100, seed, [case.pid], Outputs(trace=Path(folder, "logs.csv"))))
            settings = {"imitate": f"{folder}/logs.csv", "steps": 0} | settings
        elif task == "imitate":
            settings = {"imitate": case.pid} | settings
        started, settings = time.perf_counter(), {"track": case.track} | settings
        run = tfrl.fit(algo, case.env, preset="control", seed=seed, out=f"{folder}/run", **settings)
        parts = [f"{task} {plant} {algo} seed {seed}: {time.perf_counter() - started:.0f} s"]
        file = str(run.export(f"{folder}/model", formats=["onnx"], fallback="hold"))
        for trial, vary in TRIALS.items():
            ours, theirs = returns_on(case, file, vary), pid_returns(plant, trial)
            margin = 1.97 * np.std(ours - theirs, ddof=1) / np.sqrt(EPISODES)
            parts.append(f"{trial} {ours.mean():.2f} against {theirs.mean():.2f} ± {margin:.2f}")
    return "; ".join(parts)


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
        for is_varied in (False, True) if options.task == "tune" else ():
            print(tune(plant, is_varied), flush=True)
