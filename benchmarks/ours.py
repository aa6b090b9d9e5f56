"""tfrl's side of `benchmarks.speed`. Beside a peer, it uses the public interface, logs and checkpoints included."""

import compileall
import io
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import gymnasium as gym

import tfrl
from benchmarks import TRAIN
from benchmarks.peers import (
    MOST_STRETCHES,
    RACE_EPISODES,
    RACE_RETURN,
    RACE_STRETCH,
    SEED,
    SOLVED,
    SOLVING_EPISODES,
    STRETCH,
    arguments,
    rate,
)
from tfrl.config.resolution import Choices, resolve
from tfrl.specs import spaces, teams
from tfrl.specs.env import EnvSpec

PPO_WORKLOAD = {"num_envs": 16, "rollout_steps": 128, "epochs": 4, "minibatches": 4, "hidden": [64, 64]}
PPO_WORKLOAD |= {"recompute_advantages": False}  # no peer does that
_SOLVING = PPO_WORKLOAD | {"eval_every": STRETCH, "eval_episodes": SOLVING_EPISODES, "target_return": SOLVED}


def single_cartpole() -> gym.Env:
    """By a factory, so that Gymnasium's vector form is not used."""
    return gym.make("CartPole-v1")


def ppo(out: Path, env: str, iterations: int, backend: str = "auto") -> float:
    run = tfrl.fit("ppo", env, steps=2048 * iterations, backend=backend, out=out, eval_episodes=1, **PPO_WORKLOAD)
    return run.result["steps_per_second"]


def _train(out: Path, steps: int, settings: dict[str, object], *flags: str) -> None:
    sets = [f"--set={name}={value}" for name, value in settings.items()]
    train = [*TRAIN, *flags, *sets, f"--steps={steps}", f"--out={out}"]
    subprocess.run(train, check=True, capture_output=True)


def command(out: Path, iterations: int = 2000) -> float:
    """The real command's rate: a long run less a short one, on the clock of this process."""
    seconds = []
    for name, steps in {"short": 2048 * 100, "long": 2048 * (100 + iterations)}.items():
        started = time.perf_counter()
        _train(out / name, steps, PPO_WORKLOAD)
        seconds.append(time.perf_counter() - started)
    return 2048 * iterations / (seconds[1] - seconds[0])


def agreement(out: Path) -> float:
    """The rate from outside as a percentage of what the same run reports, which is how `ppo` measures."""
    return 100 * command(out, 6000) / tfrl.load_run(out / "long").result["steps_per_second"]


def solve(out: Path) -> None:
    _train(out, STRETCH * MOST_STRETCHES, _SOLVING, f"--seed={SEED}")
    assert tfrl.load_run(out).result["env_steps"] < STRETCH * MOST_STRETCHES


def solve_by_fit(out: Path) -> None:
    run = tfrl.fit("ppo", "CartPole-v1", steps=STRETCH * MOST_STRETCHES, seed=SEED, out=out, **_SOLVING)
    assert run.result["env_steps"] < run.config.steps


def readme(out: Path, commit: str = "HEAD") -> str:
    """The script in that commit's README, on that commit's code."""
    archive = subprocess.run(["git", "archive", commit], check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(out, filter="data")
    compileall.compile_dir(out, quiet=2)
    (out / "oven.py").write_text(re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)[0])
    started = time.perf_counter()
    subprocess.run([sys.executable, "oven.py"], cwd=out, check=True, capture_output=True)
    return f"seconds: {time.perf_counter() - started}"


def act(out: Path, frames: int = 1) -> float:
    """With several frames, the policy carries a state."""
    run = tfrl.fit(
        "ppo", "CartPole-v1", steps=2048, out=out / "run", eval_episodes=1, frame_stack=frames, **PPO_WORKLOAD
    )
    policy, calls = tfrl.load_policy(run.export(out / "model", formats=["onnx"])), 100_000
    observation, _ = gym.make("CartPole-v1").reset(seed=0)
    policy.act(observation)
    return rate(lambda: [policy.act(observation) for _ in range(calls)], calls)


def _ddpg_workload(width: int) -> tuple[int, dict[str, object]]:
    """Steps for ten seconds or more, and settings."""
    each_step = {"num_envs": 1, "rollout_steps": 1, "updates_per_step": 1, "batch_size": 256}
    return 2**27 // width**2 + 4096, each_step | {"hidden": [width, width], "warmup_steps": 0, "eval_episodes": 1}


def ddpg(out: Path, width: int) -> float:
    """By the command, which may choose TensorFlow's threads."""
    steps, settings = _ddpg_workload(width)
    _train(out, steps, settings, "--algo=ddpg", "--env=Pendulum-v1")
    return tfrl.load_run(out).result["steps_per_second"]


def ddpg_by_fit(out: Path, width: int) -> float:
    steps, settings = _ddpg_workload(width)
    return tfrl.fit("ddpg", "Pendulum-v1", steps=steps, out=out, **settings).result["steps_per_second"]


def sac(out: Path) -> float:
    _train(out, 8000, {"warmup_steps": 0, "rollout_steps": 1, "eval_episodes": 1}, "--algo=sac", "--env=Pendulum-v1")
    return tfrl.load_run(out).result["steps_per_second"]


def recurrent_ppo(out: Path) -> float:
    asked = PPO_WORKLOAD | {"recurrent": True, "minibatches": 16, "eval_episodes": 1}
    return tfrl.fit("ppo", single_cartpole, steps=2048 * 40, out=out, **asked).result["steps_per_second"]


def race(out: Path, algo: str) -> None:
    checks = {"eval_every": RACE_STRETCH[algo], "eval_episodes": RACE_EPISODES, "target_return": RACE_RETURN}
    run = tfrl.fit(algo, "HalfCheetah-v5", seed=SEED, out=out, **checks)
    assert run.result["env_steps"] < run.config.steps


def qmix(out: Path) -> float:
    """Updates alone, at the sizes of SMAX 3m, with each batch drawn from replay."""
    import tensorflow as tf

    from tfrl.agents.building import build_agent
    from tfrl.networks.builder import NetworkBuilder
    from tfrl.tensors import seeds

    member = EnvSpec(spaces.box(-1, 1, (75,)), spaces.discrete(8), masked=True)
    settings = resolve(Choices(algo="qmix", env="tfrl/SMAX-v0")).settings
    agent = build_agent(
        "qmix", teams.team_spec(dict.fromkeys("abc", member), 72), settings, NetworkBuilder(seed=0)
    ).agent
    agent.start_training()

    @tf.function(jit_compile=True, autograph=False)
    def update(seed):
        return agent.update(agent.replay.sample(settings.batch_size, seed), tf.constant(0.0))

    update(seeds.root(0, 0))
    return rate(lambda: [update(seeds.root(0, count)).numpy() for count in range(100)], 100)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(globals()[sys.argv[1]](Path(folder), *arguments()))
