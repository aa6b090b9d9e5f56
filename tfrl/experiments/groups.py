"""A group of runs that differ only in their seed, each trained by an ordinary command on its share of the cores."""

import os
import queue
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from tfrl.config.resolution import Config
from tfrl.experiments import folder
from tfrl.experiments.children import Child, check_has_steps, config_flags
from tfrl.experiments.evidence.violations import count_text
from tfrl.experiments.intervals import interval_text, summarize
from tfrl.experiments.planning import Plan
from tfrl.experiments.stored import StoredRun
from tfrl.support.errors import InputError, Interrupted, TfrlError, TrainingError, is_divergence
from tfrl.support.files import parse_versioned_json, read_text, write_json
from tfrl.support.limits import usable_cores
from tfrl.support.text import resume_command, say, table
from tfrl.training.signals import StopRequest

FORMAT_VERSION = 1
RECORD = "seeds.json"


def is_group(path: Path) -> bool:
    return (path / RECORD).is_file()


def members(path: Path) -> dict[int, Path]:
    return {seed: path / f"seed-{seed}" for seed in _read(path)["seeds"]}


def create(config: Config, parent: StoredRun | None, seeds: list[int], out: str | os.PathLike[str] | None) -> Path:
    if out is not None:
        if is_group(Path(out)):
            raise InputError(f"{out} already holds seeds. Continue them with --resume, or choose another --out.")
        folder.check_unused(Path(out))
    path = folder.create(None if out is None else Path(out), config)
    config.save(path / folder.CONFIG)
    init = parent and str(parent.path.resolve())
    write_json(path / RECORD, {"format_version": FORMAT_VERSION, "seeds": seeds, "init": init})
    return path


def start(plan: Plan, seeds: list[int], device: str | None) -> tuple[dict[str, Any], str]:
    check_has_steps(plan.config)
    path = create(plan.config, plan.parent, seeds, plan.request.out)
    try:
        return train(path, None, None, device)
    except InputError:
        if not any(map(folder.is_run, members(path).values())):
            folder.empty(path)
        raise


def train(path: Path, env: str | None, steps: int | None, device: str | None) -> tuple[dict[str, Any], str]:
    """Starts or resumes every seed that has not finished. Returns the summary, for programs and for people."""
    with folder.locked(path):
        record, config, runs = _read(path), Config.load(path / folder.CONFIG), members(path)
        if steps and steps < config.steps:
            raise InputError(f"--steps is each seed's total, and {path} has {config.steps:,}. It can only be raised.")
        config = config._replace(steps=steps or config.steps)
        config.save(path / folder.CONFIG)
        shared = ["--env", env or config.env, "--steps", config.steps, *(["--device", device] if device else [])]
        fresh = [
            *config_flags(path / folder.CONFIG, config),
            *(["--init", record["init"]] if record.get("init") else []),
        ]
        commands = {
            seed: [*shared, *(["--resume", run] if folder.is_run(run) else [*fresh, "--seed", seed, "--out", run])]
            for seed, run in runs.items()
            if not (folder.read_result(run) and StoredRun(run).config.steps >= config.steps)
        }
        if commands:
            say(f"Training {len(commands)} seeds of {config.algo} on {config.env}, into {path}")
        _Trainers(path, commands).run()
        returns = {seed: folder.read_score(run) for seed, run in runs.items()}
        summary = summarize(list(returns.values()))
        summary["runs"] = [{"seed": seed, "run": str(runs[seed]), "mean_return": one} for seed, one in returns.items()]
        limits = [folder.read_result(run).get("limits") for run in runs.values()]
        for entry, own in zip(summary["runs"], limits, strict=True):
            entry |= {"limits": own} if own else {}
        write_json(path / RECORD, record | summary)
    rows = [
        [one["run"], f"{one['mean_return']:.2f}", *([count_text(one["limits"])] if all(limits) else [])]
        for one in summary["runs"]
    ]
    score = "mean return, varied" if config.settings.vary else "mean return"
    listed = table(["run", score, *(["broke a limit"] if all(limits) else [])], rows)
    verdict = f"Interquartile mean {summary['interquartile_mean']:.2f} ({interval_text(summary)})"
    return {"run": str(path), **summary}, f"{listed}\n{verdict} over {len(runs)} seeds"


class _Trainers:
    def __init__(self, path: Path, commands: dict[int, list[Any]]) -> None:
        self._path, self._commands = path, commands
        self._width = max(1, min(len(commands), usable_cores()))
        self._cores: queue.Queue[list[int] | None] = queue.Queue()
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        for slot in range(self._width):
            self._cores.put(cores and cores[slot :: self._width])
        self._running: set[Child] = set()
        self._failures: dict[int, TfrlError] = {}
        self._stopping = False

    def run(self) -> None:
        with StopRequest() as stop, ThreadPoolExecutor(self._width) as pool:
            jobs, told = [pool.submit(self._train, seed) for seed in self._commands], set[object]()
            while wait(jobs, timeout=0.2).not_done:
                self._stopping |= bool(stop.received)
                for child in set(self._running) - told if stop.received else ():
                    told.add(child)
                    child.stop()
            for job in jobs:
                job.result()
        hint = f"Continue with: {resume_command(self._path)}"
        if stop.received:
            raise Interrupted(f"Stopped, with a checkpoint for each seed that had begun. {hint}", stop.received)
        for seed, error in self._failures.items():
            if isinstance(error, InputError):
                raise error
            hint = "" if is_divergence(error) else f" {hint}"  # it would diverge again
            raise TrainingError(f"Seeds {sorted(self._failures)} failed.{hint}\nSeed {seed} said:\n{error}")

    def _train(self, seed: int) -> None:
        cores = self._cores.get()
        try:
            if self._stopping:
                return
            if cores:  # this thread's, which its child inherits
                os.sched_setaffinity(0, cores)
            with closing(Child(self._commands[seed])) as child:
                self._running.add(child)
                error = child.finish()
            if error:
                self._failures[seed] = error
                self._stopping |= isinstance(error, InputError)  # every seed would meet it
            elif not self._stopping:
                say(f"Seed {seed} has finished")
        finally:
            self._cores.put(cores)


def _read(path: Path) -> dict[str, Any]:
    record = parse_versioned_json(read_text(path / RECORD), FORMAT_VERSION, path / RECORD)
    if not (isinstance(seeds := record.get("seeds"), list) and seeds and all(type(seed) is int for seed in seeds)):
        raise InputError(f"{path / RECORD} is damaged: it lists no seeds. Restore it from a good copy.")
    return record
