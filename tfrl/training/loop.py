"""The one run loop: progress, logs, periodic evaluation, checkpoints, callbacks and signals."""

import math
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from pathlib import Path

import msgspec
import numpy as np

from tfrl.agents.building import StagedAgent
from tfrl.config.groups import Imitation
from tfrl.config.resolution import Config
from tfrl.envs.source import EnvSource
from tfrl.learning.extremes import EXTREMES
from tfrl.policy.tracing import TracedPolicy
from tfrl.support.errors import Interrupted, diverged
from tfrl.support.text import resume_command, say
from tfrl.tensors import seeds
from tfrl.training.callbacks import Callback, notify
from tfrl.training.checkpoints import Best, Checkpoints, assign, snapshot
from tfrl.training.driver import EPISODES, Driver
from tfrl.training.evaluation import Evaluation, evaluate
from tfrl.training.logs import MetricLog
from tfrl.training.progress import ProgressDisplay
from tfrl.training.sampling import SampledPolicy
from tfrl.training.signals import StopRequest
from tfrl.training.statistics import Statistics

_SECONDS_PER_CALL = 0.25  # how long a signal or the progress bar may have to wait
_FINISHED = 1  # a reason to stop that is below the number of any signal that is caught
# Not the final evaluation's episodes, which must choose neither when to stop nor what to keep.
_PERIODIC_SEED = 1_000_003


class _State(msgspec.Struct):
    statistics: Statistics
    reached_target: bool = False
    timed_steps: int = 0
    timed_seconds: float = 0.0


class RunLoop:
    def __init__(
        self,
        folder: Path,
        config: Config,
        staged: StagedAgent,
        driver: Driver,
        source: EnvSource,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        settings = config.settings
        self._folder, self._agent, self._driver, self._settings = folder, staged.agent, driver, settings
        self._source, self._seed = source, config.seed
        self._checkpoints = Checkpoints(folder, config.algo)
        self._groups = driver.checkpointed
        self._iteration_steps = settings.iteration_steps
        self._policy = SampledPolicy(staged) if settings.eval_sampled else TracedPolicy(staged.policy)
        self._state = _State(Statistics([0.0] * settings.num_envs))
        self._done = 0
        self._callbacks, self._callback_stopped = callbacks, False
        self._checkpointed_at: int | None = None
        self.best: Best | None = None
        self.start: Best | None = None  # the weights that came from another run, under `keep_best`
        self.latest_evaluation: Evaluation | None = None

    @property
    def env_steps(self) -> int:
        return self._done * self._iteration_steps

    @property
    def steps_per_second(self) -> float | None:
        """Leaves out compilation, evaluation and the agent's pauses."""
        return self._state.timed_steps / self._state.timed_seconds if self._state.timed_steps else None

    @property
    def recent_returns(self) -> list[float]:
        """Of the latest training episodes."""
        return self._state.statistics.recent_returns

    def restore(self) -> None:
        optional = [EPISODES, EXTREMES, *self._agent.episodic]
        step, state, self.best = self._checkpoints.restore(self._groups, optional)
        self._done, self._state = step // self._iteration_steps, msgspec.json.decode(state, type=_State)
        if not self._driver.resumes_episodes:
            self._state.statistics.open_returns = [0.0] * self._settings.num_envs

    def save(self) -> Path | None:
        """Of several workers, only the chief writes."""
        path, state = None, msgspec.json.encode(self._state)
        if self._driver.is_chief:
            path = self._checkpoints.save(self.env_steps, self._groups, state, self.best)
        self._saved_at = time.perf_counter()
        return path

    def use_best_model(self) -> None:
        """For after the last checkpoint, since training cannot go on from it."""
        if self.best:
            self._last_model = snapshot(self._agent.model_state())
            assign(self._agent.model_state(), self.best.arrays)
            say(f"Keeping the policy of step {self.best.step:,}, which did best in the periodic evaluations")

    def use_starting_model(self) -> None:
        """Overrules `use_best_model`, in the last checkpoint too."""
        assert self.start
        assign(self._agent.model_state(), self._last_model)
        self.best = self.start
        self.save()
        assign(self._agent.model_state(), self.best.arrays)

    def offer_start(self) -> None:
        """Makes weights that came from another run the first candidate of `keep_best`."""
        self._evaluate()
        self.start, self._state.reached_target = self.best, False  # a run that has taken no step cannot be opened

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
        if signal_number := signal_number or self._driver.agree(stop.received or 0):
            command = resume_command(self._folder)
            raise Interrupted(
                f"Stopped with a checkpoint at step {self.env_steps:,}. Continue with: {command}", signal_number
            )

    def _run(self, total: int, stop: StopRequest, log: MetricLog | None, display: ProgressDisplay) -> int:
        """Returns the signal that stopped it, on this worker or another, or 0."""
        settings, state = self._settings, self._state
        log_period, eval_period = self._periods(total)
        affordable, compiled = 1, False
        if log and total and not self._done and settings.group(Imitation).imitate:  # the score to improve on
            self._log(log, state.statistics.take_row(), self._evaluate())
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
                    is_last_chance = settings.keep_best and self._done == total
                    is_due = self._done % eval_period == 0 or self._looks_solved(row["rew"] is not None)
                    self._log(log, row, self._evaluate() if is_due or is_last_chance else None)
            display.update(self.env_steps, self.steps_per_second, state.statistics)
            if time.perf_counter() - self._saved_at >= settings.checkpoint_seconds:
                self._checkpoint()
        return 0 if reason == _FINISHED else reason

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
            return log_period, math.ceil(total / 10)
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
        policy = self._policy
        if isinstance(policy, SampledPolicy):
            policy.reseed(self._seed, self._done)
        episodes, copies = self._settings.eval_episodes, self._source.copies_for_evaluation(self._settings.num_envs)
        evaluation = evaluate(policy, policy.contract, self._source.make, episodes, _PERIODIC_SEED, copies)
        self.latest_evaluation = evaluation
        score, target = float(evaluation.returns.mean()), self._settings.target_return
        self._state.reached_target = target is not None and score >= target
        verdict = f", which reaches the target of {target:g}" if self._state.reached_target else ""
        say(f"Evaluation at step {self.env_steps:,}: {score:.1f}{verdict}.")
        if self._settings.keep_best and (not self.best or score >= self.best.mean_return):
            self.best = Best(self.env_steps, score, snapshot(self._agent.model_state()))
        return evaluation
