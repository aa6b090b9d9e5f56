"""What the hierarchy of options adds to return: on MountainCar, by the ONNX file, and on the paper's Pinball map.

No setting was tuned on these seeds. Pinball needs TFRL_DATA, a folder with pinball/pinball_medium_gp1.cfg.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

import tfrl
from benchmarks.exploration import PAPER_REWARDS
from benchmarks.learning import FIRST_EPISODE_SEED
from tfrl.support.text import say, table

CAR_ARMS = {
    "learned options": {},
    "random f": {"f_solver": "gradient", "f_steps": 0},
    "no f (f_func=rand)": {"f_func": "rand"},
    "no options": {"num_options": 1},
    "no options, whole replay": {"num_options": 1, "recent_steps": None, "batch_size": 4, "updates_per_step": 0.5},
}
TASK_STEPS, OFFLINE_STEPS = 200_000, 100_000
PAPER_LEARNER = {
    **{"num_envs": 1, "rollout_steps": 16, "high_method": "linear", "low_method": "linear", "term_dist": 0.3},
    **{"batch_size": 1, "recent_steps": 16, "updates_per_step": 1, "high_updates_per_step": 0.25},
    **{"pretrain_updates": 100_000, "buffer_size": 300_000, "pictures": False, "eval_episodes": 1},
}


def drive(model: Path, episodes: int = 100) -> tuple[float, float]:
    """The mean return under bare ONNX Runtime, and the share of steps that options took."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, env, chosen = onnxruntime.InferenceSession(model, options), gym.make("MountainCar-v0"), []
    total = 0.0
    for episode in range(episodes):
        (observation, _), over, state = env.reset(seed=FIRST_EPISODE_SEED + episode), False, np.zeros((1, 2), "f4")
        while not over:
            action, state = session.run(["action", "next_state"], {"observation": observation[None], "state": state})
            observation, reward, terminated, truncated, _ = env.step(action[0])
            total, over = total + float(reward), terminated or truncated
            chosen.append(state[0, 0])
    return total / episodes, float(np.mean(np.array(chosen) > 0))


def mountain_car(folder: Path) -> str:
    rows = []
    for number, (arm, settings) in enumerate(CAR_ARMS.items()):
        found = []
        for seed in range(1, 11):
            out = folder / f"{number}-{seed}"
            asked = {"mode": "hierarchy", "pictures": False, "eval_episodes": 1} | settings
            run = tfrl.fit("options", "MountainCar-v0", seed=seed, out=out, **asked)
            found.append(drive(run.export(out / "model", formats=["onnx"]) / "model.onnx"))
        scores, shares = np.transpose(found)
        rows.append([arm, f"{scores.mean():.1f}", f"{shares.mean():.0%}", " ".join(f"{one:.0f}" for one in scores)])
        say(str(rows[-1]))
    return table(["arm", "mean return", "steps in options", "every seed"], rows)


def pinball(folder: Path) -> str:
    env_args = {"map": Path(os.environ["TFRL_DATA"], "pinball", "pinball_medium_gp1.cfg"), **PAPER_REWARDS}
    rows = []
    for discovery, count in [("online", 0), *((kind, n) for kind in ("offline", "online") for n in (1, 2, 3))]:
        period = OFFLINE_STEPS if discovery == "offline" else 2000
        discovering_offline = count * period if discovery == "offline" else 0
        settings = {"discovery": discovery, "num_options": 1 + count, "option_min_steps": period, "option_freq": period}
        found = []
        for seed in (1, 2, 3):
            out, steps = folder / f"{discovery}-{count}-{seed}", discovering_offline + TASK_STEPS
            given = {"env_args": env_args, "steps": steps, "seed": seed, "log_every": 1000, "preset": "default"}
            run = tfrl.fit("options", "tfrl/Pinball-v0", out=out, **given, **PAPER_LEARNER, **settings)
            found.append([run.mean_return, run.result["metrics"]["success_rate"], _late_return(out, steps)])
        final, arrived, late = np.transpose(found)
        listed = " ".join(f"{one:.1f}" for one in late)
        rows.append(
            [discovery, count, f"{final.mean():.1f}", f"{arrived.sum():.0f} of 3", f"{late.mean():.1f}", listed]
        )
        say(str(rows[-1]))
    return table(["discovery", "options", "final return", "goals", "late training return", "every seed"], rows)


def _late_return(run: Path, steps: int) -> float:
    """The mean return of the exploring episodes that end in the task's last quarter."""
    with (run / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    counts = np.diff([0, *(int(row["episodes"]) for row in rows)])
    weights = counts * [int(row["step"]) > steps - TASK_STEPS // 4 for row in rows]
    return float(np.average([float(row["rew"] or 0) for row in rows], weights=weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["mountain_car", "pinball"])
    experiment = globals()[parser.parse_args().experiment]
    with tempfile.TemporaryDirectory() as folder:
        print(experiment(Path(folder)))


if __name__ == "__main__":
    main()
