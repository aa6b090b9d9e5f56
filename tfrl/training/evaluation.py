"""Plays whole episodes with a policy in any runtime. Needs no TensorFlow."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tfrl.envs.host import HostEnv
from tfrl.specs.contract import NEXT_STATE, STATE, VALID, Contract, PolicyFunction
from tfrl.specs.env import ALIVE, zeros
from tfrl.support.errors import TrainingError
from tfrl.support.text import say, say_once

FINAL_SEED = 0  # of the evaluation that ends a run
STEP_CAP = 10_000  # for environments that declare no time limit
_LONGEST_LIMIT = 200_000  # a declared limit beyond this is a way to write "none"
_SECONDS_BETWEEN_NOTICES = 30
_WIDTH = 16  # episodes played side by side


class Evaluation(NamedTuple):
    returns: np.ndarray  # one for each episode, summed over a team
    metrics: Mapping[str, float]  # the environment's own, averaged over episodes
    capped: int  # episodes that were cut off

    def summary(self) -> dict[str, object]:
        return {
            "mean_return": float(self.returns.mean()),
            "std_return": float(self.returns.std()),
            "episodes": len(self.returns),
            "capped_episodes": self.capped,
            "metrics": dict(self.metrics),
        }


def episode_seeds(seed: int, episodes: int) -> list[int]:
    """Episode i of a seed is the same however many are played, and different seeds share none."""
    return (np.random.SeedSequence(seed).generate_state(episodes) >> 1).tolist()


def evaluate(
    policy: PolicyFunction, contract: Contract, make_env: Callable[[], HostEnv], episodes: int, seed: int
) -> Evaluation:
    envs = [make_env() for _ in range(min(episodes, _WIDTH))]
    try:
        evaluation = _play(policy, contract, envs, episode_seeds(seed, episodes))
    finally:
        for env in envs:
            env.close()
    if evaluation.capped:
        played = len(evaluation.returns)
        say(
            f"{evaluation.capped} of {played} episodes had not ended after {STEP_CAP:,} steps and were capped"
            f"{'' if played == episodes else ', so no more were started'}. To choose the limit, give the "
            "environment one: --env-arg max_episode_steps=N for a Gymnasium id, or a TimeLimit wrapper in a factory."
        )
    if not np.isfinite(evaluation.returns).all():
        raise TrainingError(
            "The environment returned a non-finite reward in evaluation. Make it return finite numbers."
        )
    return evaluation


def _play(policy: PolicyFunction, contract: Contract, envs: list[HostEnv], seeds: list[int]) -> Evaluation:
    inputs = zeros(contract.inputs, (len(envs),))
    limit = envs[0].step_limit
    cap, notice_at = limit if limit and limit <= _LONGEST_LIMIT else STEP_CAP, time.monotonic()
    returns: list[float] = []
    lengths: list[int] = []
    metrics: dict[str, list[float]] = {}
    playing: dict[int, int] = {}  # the episode in each busy row
    present = np.ones((len(envs), *contract.spec.team_shape), bool)  # an absent agent's state waits for it
    capped = 0

    def show(row: int, values: Mapping[str, np.ndarray]) -> None:
        if ALIVE in values:
            present[row] = values[ALIVE]
        for name in contract.spec.policy_inputs:
            inputs[name][row] = values[name]

    def start(row: int) -> None:
        playing[row] = len(returns)
        show(row, envs[row].reset(seeds[len(returns)]))
        returns.append(0.0)
        lengths.append(0)
        if STATE in inputs:
            inputs[STATE][row] = 0

    for row in range(len(envs)):
        start(row)
    while playing:
        outputs = policy(inputs)
        if time.monotonic() - notice_at > _SECONDS_BETWEEN_NOTICES:
            notice_at, longest = time.monotonic(), max(lengths[episode] for episode in playing.values())
            say(f"Evaluating: {len(returns) - len(playing)} of {len(seeds)} episodes done, one at step {longest:,}")
        if VALID in outputs and not outputs[VALID][present].all():
            say_once(
                "warning: an observation was not finite or was a code outside its space, or no action was legal, so a "
                "fallback action was taken."
            )
        for row, episode in list(playing.items()):
            outcome = envs[row].step({name: outputs[name][row] for name in contract.spec.action_leaves})
            returns[episode] += float(np.sum(outcome.reward) if contract.spec.members else outcome.reward)
            lengths[episode] += 1
            if not outcome.last and lengths[episode] < cap:
                if STATE in inputs:
                    np.copyto(inputs[STATE][row], outputs[NEXT_STATE][row], where=present[row, ..., None])
                show(row, outcome.inputs)
                continue
            capped += not outcome.last
            for name, value in outcome.metrics.items():
                metrics.setdefault(name, []).append(value)
            del playing[row]
            if len(returns) < len(seeds) and capped < _WIDTH // 2:
                start(row)
    return Evaluation(np.array(returns), {name: float(np.mean(values)) for name, values in metrics.items()}, capped)
