"""The few trials that every new run makes of a user's environment, for faults that training would not notice."""

import random
import time
from contextlib import closing, suppress
from itertools import islice

import gymnasium as gym
import numpy as np

from tfrl.envs.random_play import Walk, keeping_global_generators, play_at_random
from tfrl.envs.source import EnvSource
from tfrl.support.errors import InputError, gist

_STEPS, _FEWEST_STEPS, _SECONDS = 16, 3, 0.5  # of each replay
_TEAM_STEPS, _TEAM_EPISODES, _TEAM_SECONDS = 2000, 16, 2
_OWN_NORMALIZER = "Remove it. tfrl's normalize_observations, which is on by default, does that inside the export."
NO_GRADIENT = "It is stepped from Python, which gives no gradient. You could write it as a tfrl.Plant."
ONE_COPY = "Train with --set num_envs=1, which never opens a second one."


def check_before_training(source: EnvSource, copies: int, sums_rewards: bool) -> None:
    for kind in source.normalizers:
        if kind is gym.wrappers.NormalizeReward:
            raise InputError(
                "The environment is wrapped in NormalizeReward, so no score would be of its real rewards. Remove it. "
                "tfrl's normalize_rewards, which is on by default, does that inside the learner."
            )
        if kind is not gym.wrappers.vector.NormalizeReward:
            raise InputError(
                f"The environment is wrapped in {kind.__name__}, whose statistics no export holds. {_OWN_NORMALIZER}"
            )
    if not source.is_users or source.spaces_only:
        return
    with keeping_global_generators():
        if source.is_compiled and source.compiled:
            from tfrl.envs.compiled_checks import batch_faults

            for fault in batch_faults(source.compiled):
                raise InputError(f"{source.name} cannot be trained on. {fault}")
        if source.wrappers:
            _check_wrappers_keep_nothing(source)
        if copies > 1 and not (source.make_vector or source.is_compiled):
            _check_copies_are_apart(source)
        if sums_rewards and len(source.spec.members) > 1:
            _check_rewards_add_up(source)


def gradient_fault(source: EnvSource, window: int, has_limits: bool = False) -> str | None:
    """Why an algorithm that differentiates windows of so many steps could not learn here."""
    if not source.compiled:
        return NO_GRADIENT
    if not has_limits and source.has_silent_reward:  # a limit's penalty does depend on the state
        return "Its reward depends on the action alone until some goal is reached, so no gradient leads there."
    return source.gradients.verdict(window).fault


def _check_copies_are_apart(source: EnvSource) -> None:
    with closing(source.make()) as first:
        try:
            second = source.make()
        except InputError:
            raise
        except Exception as error:  # a licence, a port or a lock that the first copy holds
            raise InputError(f"A second copy of {source.name} cannot start ({gist(error)}). {ONE_COPY}") from error
        with closing(second):
            alone = _replay(play_at_random(first))
            beside = _replay(_in_turn(play_at_random(first), play_at_random(second, seed=1)), len(alone))
            if beside != alone[: len(beside)] and _replay(play_at_random(first), len(alone)) == alone:
                raise InputError(
                    f"Two copies of {source.name} disturb each other, through a global or class variable or a shared "
                    f"simulator. Keep all its state on self. If you cannot: {ONE_COPY}"
                )


def _check_wrappers_keep_nothing(source: EnvSource) -> None:
    """New copies and the bare environment repeat an episode's readings, and a wrapped copy that has run does not."""
    with closing(source.make()) as env:
        first = _replay(play_at_random(env), with_rewards=False)
        if _replay(play_at_random(env), len(first), with_rewards=False) == first:
            return
    with closing(source.make()) as env:
        if _replay(play_at_random(env), len(first), with_rewards=False) != first or not (bare := env.unwrapped()):
            return
        if (inside := _replay(play_at_random(bare))) and _replay(play_at_random(bare), len(inside)) == inside:
            raise InputError(
                f"A wrapper ({', '.join(source.wrappers)}) keeps something across resets, which no export would hold. "
                f"Clear that in its reset. If it keeps running statistics: {_OWN_NORMALIZER}"
            )


def _check_rewards_add_up(source: EnvSource) -> None:
    totals, deadline = [np.zeros(source.spec.team_shape)], time.perf_counter() + _TEAM_SECONDS
    largest_sum = largest = 0.0
    with closing(source.make()) as env, suppress(Exception):  # training reports a fault better
        for outcome in filter(None, (outcome for _, outcome in islice(play_at_random(env), _TEAM_STEPS))):
            totals[-1] += outcome.reward
            largest_sum = max(largest_sum, abs(float(np.sum(outcome.reward))))
            largest = max(largest, float(np.abs(outcome.reward).max()))
            if outcome.last:
                totals.append(np.zeros(source.spec.team_shape))
            if len(totals) > _TEAM_EPISODES or time.perf_counter() > deadline:
                break
    returns, rounding = np.array(totals[:-1]), 1e-5 * largest
    cancel = largest_sum < rounding
    if len(returns) == _TEAM_EPISODES:  # such as 1 for the winner, and 0 for the loser
        cancel |= np.ptp(returns.sum(1)) < rounding < np.ptp(returns, 0).max()
    if cancel:
        raise InputError(
            "What one agent gains the others lose, so the sum of their rewards teaches nothing. Use --algo ppo --set "
            "team_reward=own. If they are one team after all, say so with --set team_reward=sum."
        )


def _replay(walk: Walk, steps: int | None = None, with_rewards: bool = True) -> list[bytes]:
    """What the first steps show. Without a number of `steps`, a slow simulator takes fewer."""
    np.random.seed(0)
    random.seed(0)
    shown, deadline = [], time.perf_counter() + _SECONDS
    with suppress(Exception):  # training reports a fault better
        for inputs, outcome in islice(walk, _STEPS if steps is None else steps):
            reward = outcome.reward if outcome and with_rewards else 0
            shown.append(b"".join(np.asarray(part).tobytes() for part in (*inputs.values(), reward)))
            if steps is None and len(shown) >= _FEWEST_STEPS and time.perf_counter() > deadline:
                break
    return shown


def _in_turn(ours: Walk, theirs: Walk) -> Walk:
    """Copies that share only a global random generator still learn rightly, so that does not count."""
    for step in ours:
        yield step
        with keeping_global_generators():
            next(theirs)
