"""The learning results of QMIX and of PPO on teams, with default settings. No setting was tuned on these seeds."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfrl
from benchmarks.learning import FIRST_EPISODE_SEED, bare_session, play_one_step
from tfrl.agents.qmix.agent import QMIX
from tfrl.experiments.scoring import score

SEEDS = (1, 2, 3)


def joint_values(agent: QMIX, inputs: dict) -> np.ndarray:
    """Q_tot in the two-step game for AA, AB, BA and BB, in the one state of `inputs`."""
    features = agent.encoder(inputs)
    first, second = agent.policy.head(features, None, None).scores[0]
    pairs = tf.stack([tf.repeat(first, 2), tf.tile(second, [2])], -1)
    return agent.mixer(pairs, tf.repeat(agent.global_state(inputs, features), 4, 0)).numpy()


def play_two_step(algo: str, seed: int, out: Path, **settings) -> tuple[float, np.ndarray]:
    run = tfrl.fit(algo, "tfrl/TwoStep-v0", seed=seed, out=out, **settings)
    return run.mean_return, joint_values(run.agent, run.env_source.compiled.observe(tf.constant([2])))


def two_step(folder: Path) -> None:
    for algo in ("qmix", "vdn"):
        scores, values = zip(
            *(play_two_step(algo, seed, folder / f"{algo}{seed}") for seed in range(1, 11)), strict=True
        )
        print(f"{algo}: scores {scores}; median Q_tot in 2B {np.median(values, 0).round(2)}")


def bare_spread_score(model: Path, episodes: int = 500) -> float:
    """By bare ONNX Runtime on mpe2's own environment, summed over agents."""
    from mpe2 import simple_spread_v4

    session, env, total = bare_session(model), simple_spread_v4.parallel_env(), 0.0
    for episode in range(episodes):
        (seen, _), state = env.reset(seed=FIRST_EPISODE_SEED + episode), None
        while env.agents:
            action, state = play_one_step(session, np.stack([seen[agent] for agent in env.possible_agents]), state)
            seen, rewards, *_ = env.step(dict(zip(env.possible_agents, action, strict=True)))
            total += sum(rewards.values())
    return total / episodes


def spread(folder: Path, algo: str = "qmix", seeds: tuple[int, ...] = SEEDS) -> None:
    for seed in seeds:
        started = time.perf_counter()
        run = tfrl.fit(algo, "tfrl/Spread-v0", seed=seed, out=folder / str(seed))
        seconds, version = time.perf_counter() - started, run.export(folder / f"model{seed}", formats=["onnx"])
        print(f"seed {seed}: {bare_spread_score(version / 'model.onnx'):.1f}, trained in {seconds:.0f} s", flush=True)


def _win_rates(folder: Path, battle: str, seeds: tuple[int, ...] = SEEDS, **settings) -> None:
    runs = (
        tfrl.fit("qmix", "tfrl/SMAX-v0", env_args={"map": battle}, seed=seed, out=folder / str(seed), **settings)
        for seed in seeds
    )
    rates = [run.result["metrics"]["win_rate"] for run in runs]
    print(f"{battle} {settings}: wins {rates}, median {statistics.median(rates)}")


def ppo_battles(folder: Path) -> None:
    """The ONNX file, on other episodes than the run's own evaluation."""
    for seed in SEEDS:
        started, asked = time.perf_counter(), {"env_args": {"map": "2s3z"}, "steps": 1_000_000, "eval_episodes": 1}
        run = tfrl.fit("ppo", "tfrl/SMAX-v0", seed=seed, out=folder / str(seed), **asked)
        seconds, version = (
            time.perf_counter() - started,
            run.export(folder / f"model{seed}", formats=["onnx"], episodes=2),
        )
        wins = score(str(version), None, {}, episodes=200, seed=1)["metrics"]["win_rate"]
        print(f"2s3z, seed {seed}: wins {wins:.3f}, trained in {seconds:.0f} s", flush=True)


def main() -> None:
    experiments = {
        "two_step": two_step,
        "spread": spread,
        "3m": lambda folder: _win_rates(folder, "3m"),
        "3m_frozen": lambda folder: _win_rates(folder, "3m", freeze_agent=True),
        "2s3z": lambda folder: _win_rates(folder, "2s3z", seeds=(1,)),
        "ppo_spread": lambda folder: spread(folder, "ppo", seeds=(4, 5, 6)),
        "ppo_2s3z": ppo_battles,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=list(experiments))
    for name in parser.parse_args().experiments:
        with tempfile.TemporaryDirectory() as folder:
            experiments[name](Path(folder))


if __name__ == "__main__":
    main()
