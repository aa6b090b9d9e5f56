"""Plays whole episodes with a policy in any runtime. Needs no TensorFlow."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from tfrl.envs.host import MOST_COPIES, HostEnv
from tfrl.specs.contract import NEXT_STATE, STATE, VALID, Contract, PolicyFunction
from tfrl.specs.env import ALIVE, zeros
from tfrl.support.errors import TrainingError
from tfrl.support.text import Reminder, say, say_once

FINAL_SEED = 0  # of the evaluation that ends a run
STEP_CAP = 10_000  # for environments that declare no time limit
_LONGEST_LIMIT = 200_000  # a declared limit beyond this is a way to write "none"
_MOST_CAPPED = 8  # after so many capped episodes, no more start


class Evaluation(NamedTuple):
    returns: np.ndarray  # one for each episode, summed over a team
    metrics: Mapping[str, float]  # the environment's own, averaged over episodes
    capped: int  # episodes that were cut off
    repeats: int = 0  # episodes that began, ended and paid exactly as an earlier one did
    records: Sequence[Any] = ()  # of the episodes, where the environment keeps any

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
    policy: PolicyFunction,
    contract: Contract,
    make_env: Callable[[], HostEnv],
    episodes: int,
    seed: int,
    copies: int = MOST_COPIES,
    with_presence: bool = False,
) -> Evaluation:
    """Up to `copies` episodes are played side by side. `with_presence` adds `alive` to the policy's inputs."""
    envs, reminder = list[HostEnv](), Reminder()
    with ExitStack() as stack:
        while len(envs) < min(episodes, copies):
            envs.append(stack.enter_context(closing(make_env())))
            if reminder.is_due():
                say(f"Evaluating: {len(envs)} of {min(episodes, copies)} copies of the environment have started")
        evaluation = _play(policy, contract, envs, episode_seeds(seed, episodes), reminder, with_presence)
    if evaluation.capped:
        played = len(evaluation.returns)
        say(
            f"{evaluation.capped} of {played} episodes had not ended after {STEP_CAP:,} steps and were capped"
            f"{'' if played == episodes else ', so no more were started'}. To choose the limit, give the "
            "environment one: --env-arg max_episode_steps=N for a Gymnasium id, or a TimeLimit wrapper in a factory, "
            f"of at most {_LONGEST_LIMIT:,} steps."
        )
    if not np.isfinite(evaluation.returns).all():
        raise TrainingError(
            "The environment returned a non-finite reward in evaluation. Make it return finite numbers."
        )
    return evaluation


def _play(
    policy: PolicyFunction,
    contract: Contract,
    envs: list[HostEnv],
    seeds: list[int],
    reminder: Reminder,
    with_presence: bool,
) -> Evaluation:
    inputs = zeros(contract.inputs, (len(envs),))
    limit = envs[0].step_limit
    cap = limit if limit and limit <= _LONGEST_LIMIT else STEP_CAP
    returns: list[float] = []
    lengths: list[int] = []
    fingerprints: list[int] = []
    metrics: dict[str, list[float]] = {}
    records: list[Any] = []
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
        show(row, first := envs[row].reset(seeds[len(returns)]))
        fingerprints.append(_fingerprint(first))
        returns.append(0.0)
        lengths.append(0)
        if STATE in inputs:
            inputs[STATE][row] = 0
        remind(playing[row])

    def remind(episode: int) -> None:
        if reminder.is_due():
            done = len(returns) - len(playing)
            say(f"Evaluating: {done} of {len(seeds)} episodes done, one at step {lengths[episode]:,}")

    for row in range(len(envs)):
        start(row)
    while playing:
        outputs = policy(inputs | {ALIVE: present} if with_presence else inputs)
        if VALID in outputs and not outputs[VALID][present].all():
            say_once(
                "warning: an observation was not finite or was a code outside its space, or no action was legal, so a "
                "fallback action was taken."
            )
        for row, episode in list(playing.items()):
            outcome = envs[row].step({name: outputs[name][row] for name in contract.spec.action_leaves})
            returns[episode] += float(np.sum(outcome.reward) if contract.spec.members else outcome.reward)
            lengths[episode] += 1
            remind(episode)
            if not outcome.last and lengths[episode] < cap:
                if STATE in inputs:
                    np.copyto(inputs[STATE][row], outputs[NEXT_STATE][row], where=present[row, ..., None])
                show(row, outcome.inputs)
                continue
            capped += not outcome.last
            fingerprints[episode] = _fingerprint(outcome.inputs, fingerprints[episode], returns[episode])
            for name, value in outcome.metrics.items():
                metrics.setdefault(name, []).append(value)
            records += [outcome.record] if outcome.record else []
            del playing[row]
            if len(returns) < len(seeds) and capped < _MOST_CAPPED:
                start(row)
    means = {name: float(np.mean(values)) for name, values in metrics.items()}
    return Evaluation(np.array(returns), means, capped, len(fingerprints) - len(set(fingerprints)), records)


def _fingerprint(inputs: Mapping[str, np.ndarray], *numbers: float) -> int:
    return hash((*(values.tobytes() for values in inputs.values()), *numbers))
