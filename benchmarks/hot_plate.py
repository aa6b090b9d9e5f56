"""The README's job: its ONNX file and its PID, on the model and on varied plates.

`python -m benchmarks.hot_plate` searches for the PID's gains.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.rivals import onnx_file, played, searched, violations
from benchmarks.scoreboard import TRAINING
from benchmarks.scoreboard.cells import Ratios, Row, listed, markdown, over_rival
from benchmarks.scoreboard.store import ROOT
from tfrl.config.settings import MISMATCH
from tfrl.envs.conditions.limits import PASSED
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.tensors import seeds

EPISODES, SEARCH_EPISODES, RATE = 1000, 2000, 0.01
LIMITS = {"limits": {"overshoot": [None, 5]}}
PLATES = {"varied": MISMATCH, "model": None}
CASES = [{"player": "PID"}, *({"player": "apg", "seed": seed} for seed in (1, 2, 3))]
CODE = (*TRAINING, "tfrl/agents/apg", "tfrl/envs")

exec((ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0], script := {"__name__": "plate"})
HotPlate, PID = script["HotPlate"], script["PID"]


def search() -> list[float]:
    """For the best return on varied plates that keeps to the limit's rate. One PID plays all the episodes at once."""
    env = under_conditions(EnvSource(HotPlate, {}), LIMITS | {"vary": MISMATCH}).compiled
    start = env.reset(seeds.root(0, 0), SEARCH_EPISODES)

    @tf.function(jit_compile=True, autograph=False)
    def step(state, power, time):
        state, reward, _ = env.step(state, {"action": tf.clip_by_value(power, 0, 1000)}, seeds.fold(time, 0))
        return state, reward, env.observe(state)["observation"]

    def cost(gains: np.ndarray) -> float:
        pid, state, readings, total = PID(), start, env.observe(start)["observation"], 0.0
        pid.gains = gains
        for time in np.arange(env.step_limit):
            state, reward, readings = step(state, np.float32(pid.act(readings.numpy().T)).T, time)
            total += reward.numpy().mean()
        return -total + 10_000 * max(env.metrics(state)[PASSED].numpy().mean() - RATE, 0)

    return searched(cost, PID.gains, evaluations=200)


def measure(folder: Path, player: str, seed: int = 0) -> dict[str, float]:
    asked = LIMITS | {"preset": "control", "track": ["temperature", "set_point"]}
    controller, figures = PID if player == "PID" else onnx_file(folder, player, HotPlate, seed=seed, **asked), {}
    for name, vary in PLATES.items():
        found = played(controller, HotPlate, EPISODES, vary=vary, **LIMITS)
        figures |= {name: round(found.returns.mean(), 1), f"{name}_over": violations(found)}
    return figures


def ratios(rows: list[Row]) -> Ratios:
    return {"Hot plate, varied": over_rival(rows, "varied")}


def table(rows: list[Row]) -> str:
    columns = [(f"{name}{figure}", style) for name in PLATES for figure, style in (("", ".0f"), ("_over", "d"))]
    lines = [
        [label, *(listed(rows, *column, player=player) for column in columns)]
        for player, label in (("apg", "`apg`"), ("PID", "The PID"))
    ]
    over = f"Over the limit, of {EPISODES:,}"
    return markdown(["Controller", "Return on varied plates", over, "Return on the model", over], lines)


if __name__ == "__main__":
    print(search())
