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
# Without a declared time limit, episodes wait here while one goes on alone, to learn whether they ever end.
STEP_CAP = 10_000
LONGEST_EPISODE = 200_000  # a declared limit beyond this is a way to write "none"
NO_ENDING = (
    "Give the environment a time limit: --env-arg max_episode_steps=N for a Gymnasium id, or else truncated=True, "
    f"within {LONGEST_EPISODE:,} steps."
)


class Evaluation(NamedTuple):
    returns: np.ndarray  # one for each episode, summed over a team. Of one that was cut off, up to there
    episode_metrics: Sequence[Mapping[str, float]]  # the environment's own, for each
    capped: int  # episodes that were cut off
    repeats: int = 0  # episodes that began, ended and paid exactly as an earlier one did
    records: Sequence[Any] = ()  # of the episodes, where the environment keeps any
    lengths: Sequence[int] = ()
    terminated: int = 0  # episodes that ended before their time ran out

    @property
    def metrics(self) -> dict[str, float]:
        """Averaged over the episodes."""
        return {name: float(np.mean(values)) for name, values in self._by_metric().items()}

    def _by_metric(self) -> dict[str, list[float]]:
        names = dict.fromkeys(name for episode in self.episode_metrics for name in episode)
        return {name: [episode[name] for episode in self.episode_metrics if name in episode] for name in names}

    def summary(self) -> dict[str, Any]:
        """An episode that was cut off has no return, since its bill may come at its end."""
        return {
            "mean_return": None if self.capped else float(self.returns.mean()),
            "std_return": None if self.capped else float(self.returns.std()),
            "episodes": len(self.returns),
            "capped_episodes": self.capped,
            "lowest_return": None if self.capped else float(self.returns.min()),
            "terminated_episodes": self.terminated,
            "metrics": self.metrics,
            "metric_ranges": {name: [min(values), max(values)] for name, values in self._by_metric().items()},
        }


def time_limit(declared: int | None) -> int | None:
    return declared if declared and declared <= LONGEST_EPISODE else None


def check_returns(evaluation: Evaluation) -> Evaluation:
    if not np.isfinite(evaluation.returns).all():
        raise TrainingError(
            "The environment returned a non-finite reward in evaluation. Make it return finite numbers."
        )
    return evaluation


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
    longest: int | None = None,
) -> Evaluation:
    """Up to `copies` episodes are played side by side. `with_presence` adds `alive` to the policy's inputs.

    Where the environment declares no time limit, an episode is cut off after `longest` steps.
    """
    envs, reminder = list[HostEnv](), Reminder()
    with ExitStack() as stack:
        while len(envs) < min(episodes, copies):
            envs.append(stack.enter_context(closing(make_env())))
            if reminder.is_due():
                say(f"Evaluating: {len(envs)} of {min(episodes, copies)} copies of the environment have started")
        cap = time_limit(envs[0].step_limit) or longest or LONGEST_EPISODE
        evaluation = _play(policy, contract, envs, episode_seeds(seed, episodes), reminder, with_presence, cap)
    if evaluation.capped and not longest:
        say(f"An episode had not ended after {cap:,} steps, so there is no return to report. {NO_ENDING}")
    return check_returns(evaluation)


def _play(
    policy: PolicyFunction,
    contract: Contract,
    envs: list[HostEnv],
    seeds: list[int],
    reminder: Reminder,
    with_presence: bool,
    cap: int,
) -> Evaluation:
    inputs = zeros(contract.inputs, (len(envs),))
    returns: list[float] = []
    lengths: list[int] = []
    fingerprints: list[int] = []
    metrics: list[Mapping[str, float]] = []
    records: list[Any] = []
    playing: dict[int, int] = {}  # the episode in each busy row
    present = np.ones((len(envs), *contract.spec.team_shape), bool)  # an absent agent's state waits for it
    long_ones_end, capped, terminated = bool(time_limit(envs[0].step_limit)), 0, 0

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
        metrics.append({})
        if STATE in inputs:
            inputs[STATE][row] = 0
        remind(playing[row])

    def remind(episode: int) -> None:
        if reminder.is_due():
            done = len(returns) - len(playing)
            say(f"Evaluating: {done} of {len(seeds)} episodes done, one at step {lengths[episode]:,}")

    for row in range(len(envs)):
        start(row)
    while playing and not capped:
        outputs = policy(inputs | {ALIVE: present} if with_presence else inputs)
        if VALID in outputs and not outputs[VALID][present].all():
            say_once("In some steps the input was unusable, so the policy gave its fallback there.")
        oldest = min(playing.values())
        rows = [row for row, one in playing.items() if lengths[one] < STEP_CAP or long_ones_end or one == oldest]
        actions = [{name: outputs[name][row] for name in contract.spec.action_leaves} for row in rows]
        for row, outcome in zip(rows, envs[0].step_each([envs[row] for row in rows], actions), strict=True):
            episode = playing[row]
            returns[episode] += float(np.sum(outcome.reward) if contract.spec.members else outcome.reward)
            lengths[episode] += 1
            remind(episode)
            if not outcome.last:
                if STATE in inputs:
                    np.copyto(inputs[STATE][row], outputs[NEXT_STATE][row], where=present[row, ..., None])
                show(row, outcome.inputs)
                capped = len(playing) if lengths[episode] >= cap else capped
                continue
            long_ones_end |= lengths[episode] > STEP_CAP
            fingerprints[episode] = _fingerprint(outcome.inputs, fingerprints[episode], returns[episode])
            metrics[episode], terminated = outcome.metrics, terminated + bool(np.all(outcome.terminated))
            records += [outcome.record] if outcome.record else []
            del playing[row]
            if len(returns) < len(seeds):
                start(row)
    repeats = len(fingerprints) - len(set(fingerprints))
    return Evaluation(np.array(returns), metrics, capped, repeats, records, lengths, terminated)


def _fingerprint(inputs: Mapping[str, np.ndarray], *numbers: float) -> int:
    return hash((*(values.tobytes() for values in inputs.values()), *numbers))
