"""What options add where the reward is hard to find, by the final ONNX file. No setting was tuned on these seeds.

Pinball needs TFRL_DATA, a folder with pinball/pinball_medium_gp1.cfg.
"""

import argparse
import math
import os
import statistics
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np

import tfrl
from benchmarks.rooms import replay_of
from tfrl.agents.options import covering
from tfrl.experiments.comparing import Asked
from tfrl.experiments.run import Run
from tfrl.experiments.scoring import score

SMOOTHING_ROUNDS = 20
ROOM_ARMS = {
    "options": {},
    "smoothed": {},
    "ez-greedy": {"num_options": 1, "exploration": "ez"},
    "ez-throughout": {"num_options": 1, "exploration": "ez", "epsilon": 1},
    "epsilon-greedy": {"num_options": 1},
}
PAPER_REWARDS = {"goal_reward": 10, "thrust_reward": -0.001, "idle_reward": -0.001}
TASK_ARMS = {
    "options": {},
    "epsilon-greedy": {"num_options": 1},
    "linear": {"low_method": "linear"},
    "hierarchy": {"mode": "hierarchy"},
    "original": {"preset": "original"},
}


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
    asked = {"env_args": {"layout": "nine"}, "pictures": False, "log_every": 2000} | ROOM_ARMS[arm] | settings
    with mock.patch.object(covering, "slowest_modes", smoothed_random_modes) if arm == "smoothed" else nullcontext():
        run = tfrl.fit("options", "tfrl/FourRooms-v0", seed=seed, out=out, **asked)
    replay = replay_of(out)
    rewarded = np.flatnonzero(replay.contents()["step"]["reward"])
    forgotten = max(int(replay.added) - replay.capacity, 0)
    return run, forgotten + rewarded[0] + 1 if len(rewarded) else math.inf


def exported_score(run: Run, episodes: int) -> dict:
    version = run.export(run.path / "model", formats=["onnx"], episodes=2)
    return score(str(version), None, {}, Asked(episodes, seed=1))


def nine_rooms(arm: str, seeds: list[int], out: Path) -> None:
    found = []
    for seed in seeds:
        run, first_reward = nine_rooms_run(arm, seed, out / str(seed))
        found.append((first_reward, exported_score(run, 1)["mean_return"]))
    firsts, returns = zip(*found, strict=True)
    print(f"nine rooms, {arm}: first rewards {[f'{one:.0f}' for one in firsts]}")
    print(f"median {statistics.median(firsts):.0f}; {sum(returns):.0f} of {len(seeds)} reach the goal", flush=True)


def task(name: str, arm: str, seeds: list[int], out: Path) -> None:
    pinball = {"map": Path(os.environ.get("TFRL_DATA", ""), "pinball", "pinball_medium_gp1.cfg")}
    env, env_args, episodes = {
        "pinball": ("tfrl/Pinball-v0", pinball, 1),  # nothing in it is random
        "pinball_paper": ("tfrl/Pinball-v0", pinball | PAPER_REWARDS, 1),
        "maze": ("PointMaze_UMaze-v3", {}, 100),
        "mountain_car": ("MountainCar-v0", {}, 100),
    }[name]
    for seed in seeds:
        asked = {"env_args": env_args, "pictures": False, "eval_episodes": 1} | TASK_ARMS[arm]
        run = tfrl.fit("options", env, seed=seed, out=out / str(seed), **asked)
        summary = exported_score(run, episodes)
        reached = summary.get("metrics", {}).get("success_rate")
        if name == "maze":  # each step at the goal pays 1, so an episode that ends there shows it
            version = str(run.path / "model")
            reached = score(version, None, {"continuing_task": False}, Asked(episodes, seed=1))["mean_return"]
        print(f"{name}, {arm}, seed {seed}: return {summary['mean_return']:.2f}, goals {reached}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["nine_rooms", "pinball", "pinball_paper", "maze", "mountain_car"])
    parser.add_argument("arms", nargs="+", choices=list(ROOM_ARMS | TASK_ARMS))
    parser.add_argument("--seeds", type=int, nargs="+", help="by default 1 to 10 in nine rooms, and 1 to 5 elsewhere")
    parser.add_argument("--out", type=Path, default=Path("runs/exploration"), help="the runs stay, for their curves")
    options = parser.parse_args()
    for arm in options.arms:
        out = options.out / options.task / arm
        if options.task == "nine_rooms" and arm in ROOM_ARMS:
            nine_rooms(arm, options.seeds or list(range(1, 11)), out)
        elif options.task != "nine_rooms" and arm in TASK_ARMS:
            task(options.task, arm, options.seeds or list(range(1, 6)), out)
        else:
            parser.error(f"{options.task} has no arm {arm}")


if __name__ == "__main__":
    main()
