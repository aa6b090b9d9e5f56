"""Trains with default settings, exports, and plays the ONNX file with bare ONNX Runtime on Gymnasium's own task.

No preset or default was tuned on the seeds used here, and no part of tfrl takes part in the scoring.
"""

import argparse
import pkgutil
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

import tfrl
from tfrl.cli.parsing import assignments

FIRST_EPISODE_SEED = 5_000_000


def bare_session(model: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def play_one_step(session: onnxruntime.InferenceSession, observation: np.ndarray, state: np.ndarray | None):
    """The action and the next state. None starts an episode, and is all the state of a policy without memory."""
    inputs = {"observation": np.float32(observation)[None]}
    if not (shapes := [tensor.shape[1:] for tensor in session.get_inputs() if tensor.name == "state"]):
        return session.run(["action"], inputs)[0][0], None
    state = np.zeros((1, *shapes[0]), np.float32) if state is None else state
    action, state = session.run(["action", "next_state"], inputs | {"state": state})
    return action[0], state


def bare_score(model: Path, env_id: str, episodes: int = 100) -> float:
    env = pkgutil.resolve_name(env_id)() if ":" in env_id else gym.make(env_id)
    session, total = bare_session(model), 0.0
    for episode in range(episodes):
        (observation, _), state, over = env.reset(seed=FIRST_EPISODE_SEED + episode), None, False
        while not over:
            action, state = play_one_step(session, observation, state)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algo")
    parser.add_argument("envs", nargs="+", metavar="ENV", help="a Gymnasium id, or module:factory")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--preset", help="'default' passes over the environment's own")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_args()
    asked = {"steps": options.steps, "preset": options.preset, **assignments(options.set, "--set")}
    for env_id in options.envs:
        scores, seconds = [], []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                started = time.perf_counter()
                run = tfrl.fit(options.algo, env_id, seed=seed, out=Path(folder, "run"), **asked)
                seconds.append(time.perf_counter() - started)
                version = run.export(Path(folder, "model"), formats=["onnx"], episodes=2)
                scores.append(bare_score(version / "model.onnx", env_id, options.episodes))
        listed = ", ".join(f"{score:.2f}" for score in scores)
        print(
            f"{' '.join([options.algo, *options.set])} {env_id}, {run.config.steps:,} steps, seeds {options.seeds}: "
            f"{listed}; median {statistics.median(scores):.2f}; {statistics.median(seconds):.0f} s a run",
            flush=True,
        )


if __name__ == "__main__":
    main()
