"""Plays an environment's own baselines on the episodes that evaluation gives a policy."""

from pathlib import Path
from typing import Any

import numpy as np

from tfrl.envs.pure import PureEnv, episode_key
from tfrl.text import say, table
from tfrl.training.evaluation import FINAL_SEED, Evaluation, episode_seeds


def evaluate_baseline(env: PureEnv, name: str, episodes: int, seed: int) -> Evaluation:
    play = env.baseline_episode(name)
    returns, metrics = zip(
        *(play(episode_key(np.random.default_rng(one))) for one in episode_seeds(seed, episodes)), strict=True
    )
    means = {name: float(np.mean([float(one[name]) for one in metrics])) for name in metrics[0]}
    return Evaluation(np.array([float(total) for total in returns]), means, capped=0)


def compare_with_baselines(env: PureEnv, label: str, final: Evaluation, run: Path) -> dict[str, Any]:
    """Shows a run's final evaluation beside every baseline's on the same episodes, and returns theirs."""
    episodes = len(final.returns)
    say(f"Playing the baselines on the same {episodes} held-out episodes")
    theirs = {name: evaluate_baseline(env, name, episodes, FINAL_SEED) for name in env.baselines}
    rows = [
        [name, f"{one.returns.mean():.1f}", *(f"{one.metrics[metric]:.2f}" for metric in final.metrics)]
        for name, one in ({label: final} | theirs).items()
    ]
    say(table(["policy", "return", *final.metrics], rows))
    summaries = {name: one.summary() for name, one in theirs.items()}
    env.write_comparison(run, final.summary(), summaries)
    return summaries
