"""The preset `control` against PIDs that a search has tuned: the ONNX file, fed raw readings, on fresh episodes.

`python -m benchmarks.control` searches for the PIDs' gains.
"""

import pkgutil
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rivals import onnx_file, played, searched
from benchmarks.scoreboard import NO_LIMITS, TRAINING
from benchmarks.scoreboard.cells import Ratios, Row, listed, markdown, over_rival, pick
from benchmarks.scoreboard.one_case import cpu_seconds
from tfrl.config.settings import MISMATCH
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource

EPISODES, SEARCH_EPISODES = 200, 32
TRIALS = {"varied": MISMATCH, "model": None}


class Case(NamedTuple):
    """The gains are those that `search` found, on the model and over the preset's variations. It starts from them."""

    env: str
    pid: str
    track: list[list[int]]
    nominal_gains: tuple[float, ...]
    robust_gains: tuple[float, ...]

    def gains(self, vary: Any) -> tuple[float, ...]:
        return self.robust_gains if vary else self.nominal_gains

    def controller(self, gains: Any) -> Any:
        return pkgutil.resolve_name(self.pid)(*map(float, gains))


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
COMPILED = {"heater": "examples.compiled_heater:Heater", "oven": "examples.compiled_plants:Oven"}  # for apg
CASES = [{"plant": plant, "player": "PID"} for plant in PLANTS] + [
    {"plant": plant, "player": algo, "seed": seed}
    for algo, plants in (("ppo", PLANTS), ("apg", COMPILED))
    for plant in plants
    for seed in (1, 2, 3)
]
CODE = (*TRAINING, *NO_LIMITS, "tfrl/agents/ppo", "tfrl/agents/apg", "tfrl/envs", "benchmarks/plants.py")


def search(case: Case, vary: Any) -> list[float]:
    env = under_conditions(EnvSource(case.env, {}), {"vary": vary}).make()
    low, high = env.spec.action_leaves["action"].low, env.spec.action_leaves["action"].high

    def cost(gains: np.ndarray) -> float:
        total = 0.0
        for seed in range(SEARCH_EPISODES):
            controller, inputs, is_over = case.controller(gains), env.reset(seed), False
            while not is_over:
                outcome = env.step({"action": np.clip(np.float32(controller.act(inputs["observation"])), low, high)})
                inputs, total, is_over = outcome.inputs, total - outcome.reward, outcome.last
        return total / SEARCH_EPISODES

    return searched(cost, case.gains(vary))


def measure(folder: Path, plant: str, player: str, seed: int = 0) -> dict[str, float]:
    """All are scored on the plant's Python form. In each trial, the PID is the one that was tuned for it."""
    case, figures = PLANTS[plant], {}
    if player != "PID":
        env = COMPILED[plant] if player == "apg" else case.env
        file = onnx_file(folder, player, env, preset="control", track=case.track, seed=seed)
        figures["seconds"] = round(cpu_seconds())
    for trial, vary in TRIALS.items():
        controller = partial(case.controller, case.gains(vary)) if player == "PID" else file
        figures[trial] = round(played(controller, case.env, EPISODES, vary=vary).returns.mean(), 2)
    return figures


def _by_learner(rows: list[Row]) -> dict[str, list[Row]]:
    """Its seeds on a plant, and that plant's PID."""
    return {
        f"{plant.title()}, {name}": own + pick(rows, plant=plant, player="PID")
        for plant in PLANTS
        for algo, name in (("ppo", "PPO"), ("apg", "apg"))
        if (own := pick(rows, plant=plant, player=algo))
    }


def ratios(rows: list[Row]) -> Ratios:
    return {f"{label}, varied": over_rival(own, "varied") for label, own in _by_learner(rows).items()}


def table(rows: list[Row]) -> str:
    lines = []
    for label, own in _by_learner(rows).items():
        sides = [row for row in own if "seed" in row], pick(own, player="PID")
        lines.append([label, *(listed(side, trial) for trial in TRIALS for side in sides), listed(own, "seconds", "d")])
    return markdown(["Plant and agent", "Return on varied plants", "PID", "On the model", "PID", "CPU seconds"], lines)


if __name__ == "__main__":
    for name, plant in PLANTS.items():
        print(name, {trial: search(plant, vary) for trial, vary in TRIALS.items()}, flush=True)
