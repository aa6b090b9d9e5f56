"""Plays an environment's own baselines on the episodes that evaluation gives a policy."""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from tfrl.envs.compiled import CompiledEnv, episode_key
from tfrl.envs.host import HostEnv
from tfrl.envs.scoring import Played
from tfrl.envs.source import EnvSource
from tfrl.support.text import Reminder, say, table
from tfrl.training.evaluation import FINAL_SEED, Evaluation, episode_seeds

# From a seed to a return, metrics and a record.
_Player: TypeAlias = Callable[[int], tuple[float, Mapping[str, float], Any]]


def evaluate_baseline(env: CompiledEnv | EnvSource, name: str, episodes: int, seed: int) -> Evaluation:
    if not isinstance(env, EnvSource):
        return _evaluation(_compiled_player(env, name), name, episodes, seed)
    if env.compiled:
        return evaluate_baseline(env.compiled, name, episodes, seed)
    return play_baseline(name, seed, env.make, episodes)


def play_baseline(name: str, seed: int, make_env: Callable[[], HostEnv], episodes: int) -> Evaluation:
    """Step by step, from Python."""
    with closing(make_env()) as env:
        return _evaluation(partial(_episode, env, name), name, episodes, seed)


def _evaluation(play: _Player, name: str, episodes: int, seed: int) -> Evaluation:
    played, reminder = [], Reminder()
    for episode_seed in episode_seeds(seed, episodes):
        played.append(play(episode_seed))
        if reminder.is_due():
            say(f"Playing {name}: {len(played)} of {episodes} episodes done")
    returns, metrics, records = zip(*played, strict=True)
    each = [{name: float(value) for name, value in own.items()} for own in metrics]
    return Evaluation(np.array([float(total) for total in returns]), each, 0, records=list(filter(None, records)))


def compare_with_baselines(source: EnvSource, label: str, final: Evaluation, run: Path) -> dict[str, Any]:
    """Shows a run's final evaluation beside every baseline's on the same episodes, and returns theirs."""
    episodes = len(final.returns)
    say(f"Playing the baselines on the same {episodes} held-out episodes")
    theirs = {name: evaluate_baseline(source, name, episodes, FINAL_SEED) for name in source.baselines}
    everyone = {label: final} | theirs
    rows = [
        [name, f"{one.returns.mean():.1f}", *(f"{one.metrics[metric]:.2f}" for metric in final.metrics)]
        for name, one in everyone.items()
    ]
    say(table(["policy", "return", *final.metrics], rows))
    source.write_report(run, label, {name: Played(one.metrics, one.records) for name, one in everyone.items()})
    return {name: one.summary() for name, one in theirs.items()}


def _compiled_player(env: CompiledEnv, name: str) -> _Player:
    play = env.baseline_episode(name)
    return lambda seed: (*play(episode_key(np.random.default_rng(seed))), None)


def _episode(env: HostEnv, name: str, seed: int) -> tuple[float, Mapping[str, float], Any]:
    env.reset(seed)
    outcomes = [env.baseline_step(name)]
    while not outcomes[-1].last:
        outcomes.append(env.baseline_step(name))
    return sum(float(np.sum(outcome.reward)) for outcome in outcomes), outcomes[-1].metrics, outcomes[-1].record
