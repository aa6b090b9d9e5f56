"""tfrl's side of `benchmarks.speed`. Beside a peer, it uses the public interface, logs and checkpoints included."""

import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym

import tfrl
from benchmarks.peers import (
    MOST_STRETCHES,
    SEED,
    SOLVED,
    SOLVING_EPISODES,
    STRETCH,
    arguments,
)

PPO_WORKLOAD = {"num_envs": 16, "rollout_steps": 128, "epochs": 4, "minibatches": 4, "hidden": [64, 64]}
PPO_WORKLOAD |= {"recompute_advantages": False}  # no peer does that
_SOLVING = PPO_WORKLOAD | {"eval_every": STRETCH, "eval_episodes": SOLVING_EPISODES, "target_return": SOLVED}


def single_cartpole() -> gym.Env:
    """By a factory, so that Gymnasium's vector form is not used."""
    return gym.make("CartPole-v1")


def ppo(out: Path, iterations: int, copies: str = "compiled") -> float:
    env = "benchmarks.ours:single_cartpole" if copies == "single" else "CartPole-v1"
    run = tfrl.fit("ppo", env, steps=2048 * iterations, out=out, eval_episodes=1, **PPO_WORKLOAD)
    return run.result["steps_per_second"]


def _train(out: Path, steps: int, settings: dict[str, object], *flags: str) -> None:
    sets = [f"--set={name}={value}" for name, value in settings.items()]
    train = [sys.executable, "-m", "tfrl.train", *flags, *sets, f"--steps={steps}", f"--out={out}"]
    subprocess.run(train, check=True, capture_output=True)


def solve(out: Path) -> None:
    _train(out, STRETCH * MOST_STRETCHES, _SOLVING, f"--seed={SEED}")
    assert tfrl.load_run(out).result["env_steps"] < STRETCH * MOST_STRETCHES


def sac(out: Path) -> float:
    _train(out, 8000, {"warmup_steps": 0, "rollout_steps": 1, "eval_episodes": 1}, "--algo=sac", "--env=Pendulum-v1")
    return tfrl.load_run(out).result["steps_per_second"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(globals()[sys.argv[1]](Path(folder), *arguments()))
