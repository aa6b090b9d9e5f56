"""The evaluations during training: how many episodes they can afford, and in which copies those are played."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import msgspec

from tfrl.agents.building import StagedAgent
from tfrl.config.settings import Settings
from tfrl.envs.conditions.source import Conditioned
from tfrl.envs.stepping.compiled_batch import CompiledBatch
from tfrl.policy.tracing import TracedPolicy
from tfrl.training.batch_evaluation import evaluate_together
from tfrl.training.driver import Driver
from tfrl.training.evaluation import STEP_CAP, Evaluation, evaluate, time_limit
from tfrl.training.penalty import MEASUREMENTS, Budget
from tfrl.training.sampling import SampledPolicy
from tfrl.training.statistics import Statistics

EVALUATIONS = 10  # that `keep_best` makes of itself, at most
_SHARE = 0.1  # of the run's steps, which those may take together
_FEWEST_EPISODES = 5
_FEWEST_MEASURED = 16  # episodes
_STEERING_GAIN = 12  # shared out over a run's measurements
# Not the final evaluation's episodes, which must choose neither when to stop nor what to keep.
_SEED = 1_000_003


class Account(msgspec.Struct):
    """Plain data, which checkpoints hold."""

    episodes: int = 0  # in each evaluation. Once set it stays, so that all candidates play the same ones
    spent: int = 0  # steps
    longest: int = 0  # of those episodes
    episodes_at_loan: int = 0  # that training had finished when it last lent its copies
    measured: int = 0  # steps that measuring the rate of violations has taken
    rates: list[tuple[int, float]] = []  # each such measurement's step, and what it found


class PeriodicEvaluator:
    def __init__(
        self, staged: StagedAgent, driver: Driver, source: Conditioned, settings: Settings, policy: TracedPolicy
    ) -> None:
        self._driver, self._source, self._settings = driver, source, settings
        self._exported, self._policy = policy, SampledPolicy(staged) if settings.eval_sampled else policy
        self._batches: dict[int, CompiledBatch] = {}
        self.is_asked_for = bool(settings.eval_every) or settings.target_return is not None
        # A simulator may have no licence to spare. But a loan ends training's episodes, so it must not come too often.
        self._borrows = driver.can_lend and source.is_users and not (source.is_compiled or source.scales_rewards)
        self._borrows &= settings.num_envs == 1 or not self.is_asked_for

    def is_possible(self, account: Account, statistics: Statistics, done: int, total: int) -> bool:
        """Whether an evaluation that is due after `done` of the `total` steps can take place."""
        if self.is_asked_for:
            return not self._borrows or statistics.episodes > account.episodes_at_loan or done == total
        if not (length := self._length(account, statistics)):
            return False
        cost = self._in_whole_rounds(account.episodes or self._affordable(total, length)) * length
        return account.spent + cost <= _SHARE * done and account.spent + 2 * cost <= _SHARE * total  # one for the last

    def evaluate(self, account: Account, statistics: Statistics, seed: int, done: int, total: int) -> Evaluation:
        if isinstance(self._policy, SampledPolicy):
            self._policy.reseed(seed, done // self._settings.iteration_steps)
        if not (account.episodes or self.is_asked_for):
            if not self._length(account, statistics):
                self._judge(1, account, statistics)  # to learn how long an episode is
            account.episodes = self._affordable(total, self._length(account, statistics))
        return self._judge(account.episodes or self._settings.eval_episodes, account, statistics)

    def steer_penalty(
        self, account: Account, statistics: Statistics, done: int, total: int
    ) -> Sequence[Mapping[str, float]]:
        """Measures the rate of violations on fresh episodes, if that can be afforded now, and returns their metrics."""
        limits, penalty, length = self._source.limits, self._driver.penalty, self._length(account, statistics)
        if not (limits and penalty and length) or (self._borrows and statistics.episodes == account.episodes_at_loan):
            return []
        budget, copies = Budget.of(self._source.is_compiled), self._in_whole_rounds(1)
        affordable = budget.episodes(total / length, limits.rate)
        episodes = self._in_whole_rounds(max(_FEWEST_MEASURED, affordable // copies * copies))
        if account.measured + episodes * length > budget.share * done:
            return []
        evaluation = self._play(self._exported, episodes, _SEED + 1 + done, account, statistics, is_automatic=True)
        account.measured += sum(evaluation.lengths)
        measurements = min(budget.share * total / (episodes * length), MEASUREMENTS)
        rate = limits.estimated_rate(evaluation.episode_metrics)
        account.rates.append((done, rate))
        penalty.steer(rate, gain=min(_STEERING_GAIN / measurements, 1))
        return evaluation.episode_metrics

    def recent_rate(self, account: Account, done: int, total: int) -> float:
        """The mean of the measurements in the last tenth of a run's steps, where one alone has too few episodes.

        The candidate with the best return is the boldest, so it is often one whose own few episodes were lucky.
        """
        rates = [rate for step, rate in account.rates if step > done - total / EVALUATIONS]
        return fmean(rates) if rates and not self._source.is_compiled else 0.0

    def _judge(self, episodes: int, account: Account, statistics: Statistics) -> Evaluation:
        evaluation = self._play(self._policy, episodes, _SEED, account, statistics, not self.is_asked_for)
        account.spent += sum(evaluation.lengths) * self._in_whole_rounds(episodes) // episodes
        return evaluation

    def _length(self, account: Account, statistics: Statistics) -> int:
        """The most steps that an episode is expected to take, or 0 while that is unknown."""
        return time_limit(self._source.step_limit) or max(account.longest, statistics.longest_episode)

    def _affordable(self, total: int, length: int) -> int:
        copies = self._in_whole_rounds(1)
        episodes = int(_SHARE * total / EVALUATIONS / length) // copies * copies
        return min(max(episodes, self._in_whole_rounds(_FEWEST_EPISODES)), self._settings.eval_episodes)

    def _in_whole_rounds(self, episodes: int) -> int:
        """Borrowed copies all step, however few have an episode to play."""
        copies = self._settings.num_envs if self._borrows else 1
        return math.ceil(episodes / copies) * copies

    def _play(
        self,
        policy: TracedPolicy | SampledPolicy,
        episodes: int,
        seed: int,
        account: Account,
        statistics: Statistics,
        is_automatic: bool,
    ) -> Evaluation:
        source = self._source
        longest = time_limit(source.step_limit) or max(STEP_CAP, 2 * statistics.longest_episode)
        if self._borrows:
            evaluation = evaluate_together(policy, policy.contract, self._driver.lend(), episodes, seed, longest)
            statistics.drop_open_episodes()
            account.episodes_at_loan = statistics.episodes
        elif source.compiled and is_automatic and (source.is_compiled or not self._driver.can_lend):
            if episodes not in self._batches:
                self._batches[episodes] = CompiledBatch(source.compiled, episodes)
            evaluation = evaluate_together(policy, policy.contract, self._batches[episodes], episodes, seed, longest)
        else:
            copies = source.copies_for_evaluation(self._settings.num_envs)
            evaluation = evaluate(policy, policy.contract, source.make, episodes, seed, copies, longest=longest)
        account.longest = max(account.longest, *evaluation.lengths)
        return evaluation
