"""Searches for settings with Optuna. Each trial is an ordinary training command, watched through its log."""

import math
import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tfrl.config.conversion import convert
from tfrl.config.resolution import Config, is_of_older_format
from tfrl.config.values import plain
from tfrl.experiments import folder, groups, search
from tfrl.experiments.children import Child, config_flags
from tfrl.experiments.evidence.trials import Player, play
from tfrl.experiments.evidence.violations import count_text, excess_rate
from tfrl.experiments.intervals import summarize
from tfrl.experiments.run import Run
from tfrl.support.errors import InputError, Interrupted, TrainingError, import_extra, is_divergence
from tfrl.support.files import parse_versioned_json, read_text, write_json
from tfrl.support.text import say, shell_line
from tfrl.training.evaluation import evaluate
from tfrl.training.logs import read_metric
from tfrl.training.signals import StopRequest

FORMAT_VERSION = 1
RECORD, DATABASE, BEST = "study.json", "study.db", "best.yaml"
_CHECKS = 5  # evaluations in a trial, at each of which it may be pruned
_TRIAL_EPISODES = 20
_CONFIRMING_SEED = 1  # of the episodes; trials are scored on seed 0's
_FRESH_SEEDS = 1_000_000  # a trial's seed is the config's plus its number, and confirming ones lie this far beyond


def create(path: Path, config: Config, space: Mapping[str, Any], given: Collection[str] = ()) -> None:
    """Joins a study that is already there, if it is the same one. `given` are the settings that the user named."""
    import_extra("optuna", "tfrl tune", "tune")
    folder.create(path, config)
    with FileLock(path / folder.LOCK):
        if not (path / RECORD).exists():
            folder.check_unused(path)
        elif _is_same(path / folder.CONFIG, config, given) and _read(path)["space"] == space:
            return
        elif not _read(path).get("refused"):
            raise InputError(f"{path} holds another study. Continue that with --resume, or choose another --out.")
        with folder.beginning(path):
            config.save(path / folder.CONFIG)
            write_json(path / RECORD, {"format_version": FORMAT_VERSION, "space": space})


class Study:
    def __init__(self, path: Path) -> None:
        self._optuna = optuna = import_extra("optuna", "tfrl tune", "tune")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._path, self._record, self._start = path, _read(path), Config.load(path / folder.CONFIG)
        self._states, self._lock = optuna.trial.TrialState, FileLock(path / folder.LOCK)
        with self._lock:
            # As a URI, in which a path's "?" and "%" stay part of it.
            address = (path / DATABASE).resolve().as_uri().replace("%", "%25")
            storage = optuna.storages.RDBStorage(f"sqlite:///{address}?uri=true&timeout=60")
            pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=2)
            self._study = optuna.create_study(
                storage=storage, study_name="tfrl", direction="maximize", pruner=pruner, load_if_exists=True
            )

    def run(self, trials: int) -> None:
        """Works until this many trials have finished or are in other processes' hands."""
        with StopRequest() as stop:
            while not stop.received:
                with self._next_trial(trials) as trial:
                    if trial is None:
                        return
                    self._try(trial, stop)
        command = shell_line("tfrl", "tune", "--resume", self._path, "--trials", trials)
        raise Interrupted(f"Stopped. Every finished trial is kept. Continue with: {command}", stop.received)

    def conclude(self, seeds: int) -> dict[str, Any]:
        """Writes the best config. Unless others are still at work, trains it and the start on fresh seeds."""
        with self._lock:
            if not (complete := self._trials(self._states.COMPLETE)):
                raise TrainingError(
                    "No trial has reached its end. Run more --trials, or start a study with lower rates."
                )
            best = max(complete, key=lambda trial: (-_excess_rate(trial)[0], trial.value))
            config = self._config_for(best.user_attrs["settings"])
            config.save(self._path / BEST)
            result = {"study": str(self._path), "config": str(self._path / BEST), "best_trial": best.number}
            result |= {"settings": best.user_attrs["settings"], "trial_return": best.value}
            result |= {"complete": len(complete), "pruned": len(self._trials(self._states.PRUNED))}
            if seeds and not self._trials(self._states.RUNNING):
                fresh = [(self._start.seed + _FRESH_SEEDS + index) % 2**63 for index in range(seeds)]
                name = f"trial-{best.number}" if best.user_attrs["settings"] else "start"
                result["confirmed"] = {
                    "start": self._confirm("start", self._start, fresh),
                    "best": self._confirm(name, config, fresh),
                }
            write_json(self._path / RECORD, self._record | {"result": result})
        return result

    def _trials(self, *states: Any) -> list[Any]:
        return self._study.get_trials(deepcopy=False, states=states)

    @contextmanager
    def _next_trial(self, trials: int) -> Iterator[Any]:
        """A running trial holds a lock, so one whose lock is free was killed."""
        with ExitStack() as stack:
            with self._lock:
                for stale in self._trials(self._states.RUNNING):
                    with suppress(Timeout), self._workplace(stale.number):
                        self._study.tell(stale.number, state=self._states.FAIL)
                counted = self._trials(self._states.COMPLETE, self._states.PRUNED, self._states.RUNNING)
                trial = None
                if len(counted) < trials:
                    seed = (self._start.seed + len(self._study.trials)) % 2**32
                    self._study.sampler = self._optuna.samplers.TPESampler(
                        seed=seed,
                        n_startup_trials=6,
                        constraints_func=_excess_rate if self._start.settings.limits else None,
                    )
                    trial = self._study.ask()
                    stack.enter_context(self._workplace(trial.number))
                    trial.set_user_attr("settings", search.draw(self._record["space"], trial) if counted else {})
            yield trial

    @contextmanager
    def _workplace(self, number: int) -> Iterator[None]:
        place = self._path / f".trial-{number}"
        place.mkdir(exist_ok=True)
        with FileLock(place / folder.LOCK, timeout=0):
            try:
                yield
            finally:
                shutil.rmtree(place, ignore_errors=True)

    def _try(self, trial: Any, stop: StopRequest) -> None:
        settings, place = trial.user_attrs["settings"], self._path / f".trial-{trial.number}"
        watched = {"eval_every": math.ceil(self._start.steps / _CHECKS), "eval_sampled": False, "target_return": None}
        watched["eval_episodes"] = min(self._start.settings.eval_episodes, _TRIAL_EPISODES)
        state, score, outcome = self._states.PRUNED, None, "pruned"
        try:
            config = self._config_for(settings | watched)._replace(seed=(self._start.seed + trial.number) % 2**63)
            if self._train(config, place, trial, stop):
                state, score = self._states.COMPLETE, folder.read_score(place / "run")
                outcome = f"return {score:.2f}"
                if limits := folder.read_result(place / "run").get("limits"):
                    trial.set_user_attr("excess_rate", excess_rate(limits))
                    outcome += f", and {count_text(limits)} episodes broke a limit"
        except (InputError, TrainingError) as error:
            is_these_settings_fault = is_divergence(error) or (settings and isinstance(error, InputError))
            if not is_these_settings_fault:
                self._study.tell(trial, state=self._states.FAIL)
                if not self._trials(self._states.COMPLETE, self._states.PRUNED, self._states.RUNNING):
                    write_json(self._path / RECORD, self._record | {"refused": True})  # a corrected one may replace it
                raise
            outcome = f"dropped ({str(error).splitlines()[-1].partition(' The last good checkpoint')[0]})"
        if stop.received and score is None:
            state, outcome = self._states.FAIL, "stopped"
        self._study.tell(trial, score, state)
        if self._record.pop("refused", False):
            write_json(self._path / RECORD, self._record)
        say(f"Trial {trial.number}: {outcome}; {search.describe(settings)}")

    def _train(self, config: Config, place: Path, trial: Any, stop: StopRequest) -> bool:
        """Whether the run reached its end."""
        config.save(place / folder.CONFIG)
        flags = [*config_flags(place / folder.CONFIG, config), "--env", config.env, "--out", place / "run"]
        with closing(Child(flags)) as child:
            process, reported = child.process, 0
            while not stop.received:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                scores = read_metric(place / "run", "eval_return")[1] if folder.is_run(place / "run") else ()
                for score in scores[reported : _CHECKS - 1]:
                    trial.report(float(score), reported := reported + 1)
                    # A trial that keeps its limits may well score less than those that do not.
                    if process.poll() is None and not config.settings.limits and trial.should_prune():
                        return False
                if process.returncode is not None:
                    if error := child.finish():
                        raise error
                    return True
            return False

    def _config_for(self, settings: Mapping[str, Any]) -> Config:
        start = self._start.settings
        return self._start._replace(settings=convert(plain(start) | dict(settings), type(start), "setting"))

    def _confirm(self, name: str, config: Config, seeds: Sequence[int]) -> dict[str, Any] | None:
        """None for a config that diverges."""
        path = self._path / f"{name}-{len(seeds)}-seeds"
        if not groups.is_group(path):
            groups.create(config, None, list(seeds), path)
        try:
            groups.train(path, None, None, None)
        except TrainingError as error:
            if not is_divergence(error):
                raise
            return None
        played = [_play_afresh(Run(run)) for run in groups.members(path).values()]
        scores = [one["mean_return"] for one in played]
        confirmed = {"run": str(path), "returns": scores, **summarize(scores)}
        if config.settings.limits:
            confirmed["seeds_within_limits"] = sum(one["limits"]["met"] for one in played)
        return confirmed


def _play_afresh(run: Run) -> dict[str, Any]:
    """On the plants that it trained on, in episodes that chose no trial."""
    source, settings = run.conditioned_source, run.config.settings
    episodes = run.result.get("limits", {}).get("episodes", settings.eval_episodes)
    copies = source.copies_for_evaluation(settings.num_envs)
    player = Player("", partial(evaluate, run.policy, run.model.contract, seed=_CONFIRMING_SEED, copies=copies))
    return play(player, source, episodes, loops=()).summary


def _excess_rate(trial: Any) -> list[float]:
    return [trial.user_attrs.get("excess_rate", 0.0)]


def _is_same(path: Path, config: Config, given: Collection[str]) -> bool:
    stored, asked = plain(Config.load(path)._asdict()), plain(config._asdict())  # arrays do not compare to one truth
    if is_of_older_format(path):  # its release had other defaults
        asked["settings"] = stored["settings"] | {name: asked["settings"][name] for name in given}
    return stored == asked


def _read(path: Path) -> dict[str, Any]:
    if not (path / RECORD).is_file():
        raise InputError(f"{path} is not a study: it has no {RECORD}. Name the folder that tfrl tune wrote.")
    record = parse_versioned_json(read_text(path / RECORD), FORMAT_VERSION, path / RECORD)
    if not isinstance(record.get("space"), dict):
        raise InputError(f"{path / RECORD} is damaged: it has no search space. Restore it from a good copy.")
    return record
