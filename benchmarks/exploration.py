"""What options add in nine rooms, where the reward is hard to find. No setting was tuned on these seeds."""

import math
import statistics
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import tfrl
from benchmarks.rivals import FRESH_SEED
from benchmarks.scoreboard import NO_LIMITS, TRAINING
from benchmarks.scoreboard.cells import Row, markdown, pick
from tfrl.agents.options import covering
from tfrl.experiments.comparing import Asked
from tfrl.experiments.run import Run
from tfrl.experiments.scoring import score
from tfrl.training.checkpoints import Checkpoints

SMOOTHING_ROUNDS = 20
ARMS: dict[str, tuple[str, dict[str, Any]]] = {
    "options": ("Options, with the preset", {}),
    "smoothed": ("Options from smoothed random functions", {}),
    "ez-greedy": ("εz-greedy, with ε = 1 throughout", {"num_options": 1, "exploration": "ez", "epsilon": 1}),
    "epsilon-greedy": ("ε-greedy", {"num_options": 1}),
}
CASES = [{"arm": arm, "seed": seed} for seed in range(1, 6) for arm in ARMS]
CODE = (*TRAINING, *NO_LIMITS, "tfrl/agents/options", "tfrl/simulators/four_rooms.py")


def smoothed_random_modes(batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """In place of eigenfunctions: a random value for each state seen, averaged with its neighbours' a few times."""
    features = np.concatenate([np.stack(pair) for pair in batches], 1).astype(np.float64)
    names = features @ np.random.default_rng(0).normal(size=features.shape[-1])
    _, first, state = np.unique(names.round(4), return_index=True, return_inverse=True)
    neighbours = np.eye(len(first))
    neighbours[tuple(state.reshape(2, -1))] = neighbours[tuple(state.reshape(2, -1)[::-1])] = 1
    averaging = np.linalg.matrix_power(neighbours / neighbours.sum(1, keepdims=True), SMOOTHING_ROUNDS)
    values = averaging @ np.random.default_rng(state).normal(size=(len(first), 32))
    distinct = features.reshape(-1, features.shape[-1])[first]
    centred = distinct - distinct.mean(0)
    return np.linalg.solve(centred.T @ centred + 1e-3 * np.eye(centred.shape[1]), centred.T @ values)


def nine_rooms_run(arm: str, seed: int, out: Path, **settings) -> tuple[Run, float]:
    """The run, and its steps up to the first reward, which are infinite if there was none."""
    asked = {"env_args": {"layout": "nine"}, "pictures": False, "log_every": 2000} | ARMS[arm][1] | settings
    with mock.patch.object(covering, "slowest_modes", smoothed_random_modes) if arm == "smoothed" else nullcontext():
        run = tfrl.fit("options", "tfrl/FourRooms-v0", seed=seed, out=out, **asked)
    agent = tfrl.load_run(out).agent
    agent.start_training()
    Checkpoints(out, "options").restore(agent.training_state())
    replay = agent.memory.steps
    rewarded = np.flatnonzero(replay.contents()["step"]["reward"])
    forgotten = max(int(replay.added) - replay.capacity, 0)
    return run, forgotten + rewarded[0] + 1 if len(rewarded) else math.inf


def measure(folder: Path, arm: str, seed: int) -> dict[str, Any]:
    run, first_reward = nine_rooms_run(arm, seed, folder / "run")
    # A policy that has found nothing is to be scored too.
    file = run.export(folder / "file", formats=["onnx"], episodes=2, force=["exploration", "untrained"])
    reached = bool(score(str(file), None, {}, Asked(1, FRESH_SEED))["mean_return"])
    return {"reached": reached} | ({"first_reward": int(first_reward)} if first_reward < math.inf else {})


def table(rows: list[Row]) -> str:
    lines = []
    for arm, (label, _) in ARMS.items():
        if own := pick(rows, arm=arm):
            median = statistics.median(row.get("first_reward", math.inf) for row in own)
            reached = f"{sum(row['reached'] for row in own)} of {len(own)}"
            lines.append([label, f"{median:,.0f}" if median < math.inf else "None found", reached])
    return markdown(["Exploration", "Steps to the first reward, median", "ONNX files that reach the goal"], lines)
