"""The one run loop: progress, logs, periodic evaluation, checkpoints, callbacks and signals."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

import msgspec
import numpy as np

from tfrl.agents.building import StagedAgent
from tfrl.config.groups import Imitation
from tfrl.config.resolution import Config
from tfrl.envs.conditions.source import Conditioned
from tfrl.learning.extremes import EXTREMES
from tfrl.policy.tracing import TracedPolicy
from tfrl.support.errors import Interrupted, diverged
from tfrl.support.text import resume_command, say
from tfrl.tensors import seeds
from tfrl.training.callbacks import Callback, notify
from tfrl.training.checkpoints import Best, Checkpoints, assign, snapshot, weights_digest
from tfrl.training.driver import EPISODES, Driver
from tfrl.training.evaluation import Evaluation
from tfrl.training.logs import MetricLog
from tfrl.training.penalty import MEASUREMENTS, SAFE_SHARE
from tfrl.training.periodic import EVALUATIONS, Account, PeriodicEvaluator
from tfrl.training.progress import ProgressDisplay
from tfrl.training.signals import StopRequest
from tfrl.training.statistics import Statistics

_SECONDS_PER_CALL = 0.25  # how long a signal or the progress bar may have to wait
_FINISHED = 1  # a reason to stop that is below the number of any signal that is caught


class LoopState(msgspec.Struct):
    statistics: Statistics
    reached_target: bool = False
    timed_steps: int = 0
    timed_seconds: float = 0.0
    account: Account = msgspec.field(default_factory=Account)
    untrained: int | None = None  # the `weights_digest` of the random first weights


class RunLoop:
    def __init__(
        self,
        folder: Path,
        config: Config,
        staged: StagedAgent,
        driver: Driver,
        source: Conditioned,
        callbacks: Sequence[Callback] = (),
        untrained: int | None = None,
    ) -> None:
        settings = config.settings
        self._folder, self._agent, self._driver, self._settings = folder, staged.agent, driver, settings
        self._seed, self._total_steps = config.seed, config.steps
        self._model, self.policy = staged.policy, TracedPolicy(staged.policy)
        self._checkpoints = Checkpoints(folder, config.algo)
        self._groups = driver.checkpointed
        self._iteration_steps = settings.iteration_steps
        self._evaluator = PeriodicEvaluator(staged, driver, source, settings, self.policy)
        self._state = LoopState(Statistics([0.0] * settings.num_envs), untrained=untrained)
        self._evaluated_at: int | None = None
        self._seconds_to_save, self._limits = 0.0, source.limits
        self._measured: tuple[int, Sequence[Mapping[str, float]]] = 0, []  # the iteration, and its episodes' metrics
        self._done = 0
        self._callbacks, self._callback_stopped = callbacks, False
        self._checkpointed_at: int | None = None
        self.best: Best | None = None
        self.start: Best | None = None  # the weights that came from another run, under `keep_best`

    @property
    def env_steps(self) -> int:
        return self._done * self._iteration_steps

    @property
    def steps_per_second(self) -> float | None:
        """Leaves out compilation, evaluation and the agent's pauses."""
        return self._state.timed_steps / self._state.timed_seconds if self._state.timed_steps else None

    @property
    def statistics(self) -> Statistics:
        return self._state.statistics

    def restore(self) -> None:
        optional = [EPISODES, EXTREMES, *self._agent.episodic]
        step, state, best = self._checkpoints.restore(self._groups, optional)
        self.best = best and best._replace(is_beaten=False)
        self._done, self._state = step // self._iteration_steps, msgspec.json.decode(state, type=LoopState)
        if not self._driver.resumes_episodes:
            self._state.statistics.drop_open_episodes()

    def save(self) -> Path | None:
        """Of several workers, only the chief writes."""
        path, state, started = None, msgspec.json.encode(self._state), time.perf_counter()
        if self._driver.is_chief:
            path = self._checkpoints.save(self.env_steps, self._groups, state, self.best)
        self._saved_at = time.perf_counter()
        self._seconds_to_save = self._saved_at - started
        return path

    def use_best_model(self) -> None:
        """For after the last checkpoint, since training cannot go on from it."""
        if self.best and self.best.step != self.env_steps:
            assign(self._agent.model_state(), self.best.arrays)
            say(f"Keeping the policy of step {self.best.step:,}, which did best in the periodic evaluations")

    def offer_start(self) -> None:
        """Makes the weights that training is about to change a candidate of `keep_best`."""
        self._evaluate()
        self._state.reached_target = False  # a run that has taken no step cannot be opened
        self.save()

    def train(self, steps: int, past_target: bool = False) -> None:
        """Runs whole iterations until `steps` are reached. Signals raise `Interrupted`, after a checkpoint."""
        total = math.ceil(steps / self._iteration_steps)
        self._state.reached_target &= not past_target
        self._saved_at = time.perf_counter()
        with (
            StopRequest() as stop,
            closing(MetricLog(self._folder, self.env_steps)) if self._driver.is_chief else nullcontext() as log,
            closing(ProgressDisplay(self.env_steps, total * self._iteration_steps)) as display,
        ):
            signal_number = self._run(total, stop, log, display)
            if signal_number:  # with a large replay, saving takes a while
                say("Saving a checkpoint before stopping")
            elif self._callback_stopped and self._done < total:
                say(f"A callback stopped the run at step {self.env_steps:,}")
            self._checkpoint()
            if log and self.best and self._evaluated_at != self._done and self.best.step != self.env_steps:
                self._offer_last(is_paused=bool(signal_number))
        if signal_number := signal_number or self._driver.agree(stop.received or 0):
            command = resume_command(self._folder)
            raise Interrupted(
                f"Stopped with a checkpoint at step {self.env_steps:,}. Continue with: {command}", signal_number
            )

    def _offer_last(self, is_paused: bool) -> None:
        """For a run that stops early. A pause leaves no trace, so that the run goes on as an unbroken one would."""
        best, state = self.best, msgspec.json.encode(self._state)
        self._evaluate()
        if best and self.best is not best:
            if is_paused:
                self.best, self._state = best._replace(is_beaten=True), msgspec.json.decode(state, type=LoopState)
            self.save()

    def _run(self, total: int, stop: StopRequest, log: MetricLog | None, display: ProgressDisplay) -> int:
        """Returns the signal that stopped it, on this worker or another, or 0."""
        settings, state = self._settings, self._state
        log_period, eval_period = self._periods(total)
        affordable, compiled, is_due = 1, False, False
        if log and total and not self._done and settings.group(Imitation).imitate:  # the score to improve on
            self._log(log, state.statistics.take_row(), self._evaluate())
            self.save()
        while not (reason := self._reason_to_stop(stop)) and self._done < total:
            started = time.perf_counter()
            until_due = [period - self._done % period for period in (log_period, eval_period)]
            stop_at = min(total, (pause := self._agent.next_pause(self._done)) or total)
            count = min(affordable, self._driver.most_iterations, stop_at - self._done, *until_due)
            self._advance(count, total)
            seconds = time.perf_counter() - started
            affordable = max(1, int(count * _SECONDS_PER_CALL / seconds))
            if compiled or (self._done == total and not state.timed_steps):
                state.timed_steps += count * self._iteration_steps
                state.timed_seconds += seconds
            compiled = True
            if self._done == pause:
                self._agent.pause(seeds.fold(seeds.root(self._seed, 5), self._done))

            if count in until_due or self._done == total:
                row = state.statistics.take_row()
                if log:
                    row |= self._steer_penalty(total, log_period, eval_period)
                    is_due |= self._done % eval_period == 0 or self._looks_solved(row["rew"] is not None)
                    evaluation = self._evaluate() if self._should_evaluate(is_due, total) else None
                    is_due &= self._evaluator.is_asked_for and not evaluation  # it waits for an episode to end
                    self._log(log, row, evaluation)
            display.update(self.env_steps, self.steps_per_second, state.statistics)
            waited = time.perf_counter() - self._saved_at
            has_new_best = self.best and self.best.step == self.env_steps and waited > 20 * self._seconds_to_save
            if has_new_best or waited >= settings.checkpoint_seconds:
                self._checkpoint()
        return 0 if reason == _FINISHED else reason

    def _steer_penalty(self, total: int, log_period: int, eval_period: int) -> dict[str, float | None]:
        """Returns its columns of the log."""
        if not (self._limits and self._driver.penalty):
            return {}
        rate, state = None, self._state
        period = log_period * math.ceil(total / MEASUREMENTS / log_period)
        if 0 in (self._done % period, self._done % eval_period, total - self._done):
            episodes = self._evaluator.steer_penalty(state.account, state.statistics, self.env_steps, self._total_steps)
            self._measured, rate = (self._done, episodes), self._limits.estimated_rate(episodes) if episodes else None
        return {"violation_rate": rate, "penalty_weight": math.exp(self._driver.penalty.log_weight.numpy())}

    def _should_evaluate(self, is_due: bool, total: int) -> bool:
        is_last, evaluator, state = self._done == total, self._evaluator, self._state
        if is_last and self.best:  # the last step is always a candidate
            return True
        if not is_due or not (evaluator.is_asked_for or (not is_last and self.has_learned())):
            return False
        return evaluator.is_possible(state.account, state.statistics, self.env_steps, total * self._iteration_steps)

    def has_learned(self) -> bool:
        return weights_digest(self._model) != self._state.untrained

    def _reason_to_stop(self, stop: StopRequest) -> int:
        return self._driver.agree(stop.received or _FINISHED * (self._state.reached_target or self._callback_stopped))

    def _log(self, log: MetricLog, row: dict[str, float | None], evaluation: Evaluation | None) -> None:
        row |= {
            "eval_return": evaluation and float(evaluation.returns.mean()),
            "steps_per_second": self.steps_per_second,
        }
        for name, value in evaluation.metrics.items() if evaluation else ():
            row[f"eval_{self._state.statistics.column(name)}"] = value
        log.write(self.env_steps, row)
        if evaluation:
            self._notify("on_evaluation", {"step": self.env_steps, **evaluation.summary()})
        self._notify("on_log", dict.fromkeys(log.columns) | {"step": self.env_steps} | row)

    def _checkpoint(self) -> None:
        if self._checkpointed_at != self._done and (path := self.save()):
            self._checkpointed_at = self._done
            self._notify("on_checkpoint", path)

    def _notify(self, event: str, argument: object) -> None:
        try:
            self._callback_stopped |= notify(self._callbacks, event, argument)
        except Exception:
            self.save()  # a mistake in a callback loses no training
            raise

    def _periods(self, total: int) -> tuple[int, int]:
        """The iterations between log rows, and between evaluations."""
        settings = self._settings
        log_period = max(1, round(settings.log_every / self._iteration_steps) if settings.log_every else total // 100)
        if settings.eval_every:
            return log_period, math.ceil(settings.eval_every / self._iteration_steps)
        if settings.keep_best:
            return log_period, log_period * math.ceil(total / EVALUATIONS / log_period)
        return log_period, total + 1 if settings.target_return is None else 10 * log_period

    def _advance(self, count: int, total: int) -> None:
        experience = self._driver.advance(self._done, count, total)
        for name, values in experience.metrics.items():
            if not (finite := np.isfinite(values)).all():
                raise diverged(name, (self._done + int(finite.argmin()) + 1) * self._iteration_steps)
        self._done += count
        self._state.statistics.add(experience)

    def _looks_solved(self, has_new_episodes: bool) -> bool:
        target, statistics = self._settings.target_return, self._state.statistics
        recent = statistics.mean_return(10)
        return has_new_episodes and target is not None and statistics.episodes >= 10 and (recent or 0) >= target

    def _evaluate(self) -> Evaluation:
        state, target = self._state, self._settings.target_return
        evaluation = self._evaluator.evaluate(
            state.account, state.statistics, self._seed, self.env_steps, self._total_steps
        )
        score, self._evaluated_at = float(evaluation.returns.mean()), self._done
        excess_rate, violations = 0.0, ""
        if limits := self._limits:
            episodes = [*evaluation.episode_metrics, *(self._measured[1] if self._measured[0] == self._done else ())]
            recent = self._evaluator.recent_rate(state.account, self.env_steps, self._total_steps)
            excess_rate = max(max(limits.estimated_rate(episodes), recent) - SAFE_SHARE * limits.rate, 0)
            violations = ", and {violations} of {episodes} episodes broke a limit".format_map(limits.summary(episodes))
        state.reached_target = target is not None and score >= target and not excess_rate
        verdict = f", which reaches the target of {target:g}" if state.reached_target else ""
        say(f"Evaluation at step {self.env_steps:,}: {score:.1f}{verdict}{violations}.")
        is_best = not self.best or (-excess_rate, score) >= (-self.best.excess_rate, self.best.mean_return)
        if self._settings.keep_best and is_best and self.has_learned():
            self.best = Best(self.env_steps, score, snapshot(self._agent.model_state()), excess_rate)
        return evaluation
