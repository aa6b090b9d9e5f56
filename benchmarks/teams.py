"""The learning results of QMIX and of PPO on teams, with default settings. No setting was tuned on these seeds."""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfrl
from benchmarks.exploration import exported_score
from benchmarks.learning import FIRST_EPISODE_SEED, bare_session, play_one_step
from tfrl.agents.qmix.agent import QMIX
from tfrl.envs import parallel_env
from tfrl.support.files import write_json

SEEDS, BATTLES = (1, 2, 3), 500
_EAST, _STOP = 1, 4  # SMAX's actions; those after _STOP are shots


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


def battles(folder: Path, algo: str, battle: str, episodes: int = BATTLES, **settings) -> None:
    """The ONNX file, on other episodes than the run's own evaluation."""
    for seed in SEEDS:
        started, asked = time.perf_counter(), {"env_args": {"map": battle}} | settings
        run = tfrl.fit(algo, "tfrl/SMAX-v0", seed=seed, out=folder / str(seed), **asked)
        seconds = time.perf_counter() - started
        wins = exported_score(run, episodes)["metrics"]["win_rate"]
        print(f"{algo} on {battle}, seed {seed}: wins {wins:.3f}, trained in {seconds:.0f} s", flush=True)


def focus_fire(folder: Path) -> None:
    """A rule: each unit shoots the first enemy in range, and otherwise walks east, towards the enemy, or waits."""
    wins = {}
    for battle, (name, otherwise) in itertools.product(("3m", "2s3z"), {"advance": _EAST, "wait": _STOP}.items()):
        env, won = parallel_env("tfrl/SMAX-v0", map=battle), 0.0
        for episode in range(BATTLES):
            _, infos = env.reset(seed=FIRST_EPISODE_SEED + episode)
            while env.agents:
                masks = {agent: infos[agent]["action_mask"] for agent in env.agents}
                preferred = [*range(_STOP + 1, len(masks[env.agents[0]])), otherwise, _STOP]
                actions = {agent: next(one for one in preferred if mask[one]) for agent, mask in masks.items()}
                *_, infos = env.step(actions)
            won += next(iter(infos.values()))["metrics"]["win_rate"]
        wins.setdefault(battle, {})[name] = float(won) / BATTLES
    write_json(folder / "wins.json", wins)
    print(wins)


def main() -> None:
    experiments = {
        "two_step": two_step,
        "spread": spread,
        "3m": partial(battles, algo="qmix", battle="3m"),
        "3m_frozen": partial(battles, algo="qmix", battle="3m", steps=200_000, freeze_agent=True),
        "2s3z": partial(battles, algo="qmix", battle="2s3z"),
        "focus_fire": focus_fire,
        "ppo_spread": partial(spread, algo="ppo", seeds=(4, 5, 6)),
        "ppo_2s3z": partial(battles, algo="ppo", battle="2s3z", episodes=200, steps=1_000_000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=list(experiments))
    parser.add_argument("--out", type=Path, default=Path("runs/teams"), help="the runs stay, for their curves")
    options = parser.parse_args()
    for name in options.experiments:
        (options.out / name).mkdir(parents=True)
        experiments[name](options.out / name)


if __name__ == "__main__":
    main()
