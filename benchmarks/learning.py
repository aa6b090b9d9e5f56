"""Trains with default settings, exports, and plays the ONNX file with bare ONNX Runtime on Gymnasium's own task.

No preset was tuned on the seeds used here, and no part of tfrl takes part in the scoring.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

import tfrl

FIRST_EPISODE_SEED = 5_000_000


def bare_score(model: Path, env_id: str, episodes: int = 100) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, env, total = onnxruntime.InferenceSession(model, options), gym.make(env_id), 0.0
    for episode in range(episodes):
        (observation, _), over = env.reset(seed=FIRST_EPISODE_SEED + episode), False
        while not over:
            (action,) = session.run(["action"], {"observation": np.float32(observation)[None]})
            observation, reward, terminated, truncated, _ = env.step(action[0])
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algo")
    parser.add_argument("envs", nargs="+", metavar="ENV")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    options = parser.parse_args()
    for env_id in options.envs:
        scores, seconds = [], []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                started = time.perf_counter()
                run = tfrl.fit(options.algo, env_id, seed=seed, out=Path(folder, "run"), eval_episodes=1)
                seconds.append(time.perf_counter() - started)
                scores.append(bare_score(run.export(Path(folder, "model"), formats=["onnx"]) / "model.onnx", env_id))
        listed = ", ".join(f"{score:.1f}" for score in scores)
        print(
            f"{options.algo} {env_id}, {run.config.steps:,} steps, seeds {options.seeds}: {listed}; "
            f"median {statistics.median(scores):.1f}; {statistics.median(seconds):.0f} s a run"
        )


if __name__ == "__main__":
    main()
