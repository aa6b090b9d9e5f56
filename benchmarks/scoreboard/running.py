"""Finds the cases that have no result for today's code, and runs them."""

import importlib
import os
import queue
import subprocess
import sys
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchmarks.scoreboard import store


class Due(NamedTuple):
    name: str
    place: int  # among the benchmark's cases
    is_timed: bool

    def has_result(self) -> bool:
        benchmark = importlib.import_module(f"benchmarks.{self.name}")
        return benchmark.CASES[self.place] in [one["case"] for one in store.current(self.name, benchmark.CODE)]


def due(names: Iterable[str], only: Mapping[str, Any]) -> list[Due]:
    found = []
    for name in names:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        places = [place for place, case in enumerate(benchmark.CASES) if only.items() <= case.items()]
        found += [Due(name, place, getattr(benchmark, "IS_TIMED", False)) for place in places]
    return [one for one in found if not one.has_result()]


def uncommitted(cases: list[Due]) -> str:
    paths = {path for one in cases for path in importlib.import_module(f"benchmarks.{one.name}").CODE}
    return store.git("status", "--short", *paths) if paths else ""


def _passes(case: Due, cores: Iterable[int]) -> bool:
    if case.has_result():  # another run of the scoreboard has been quicker
        return True
    command = [sys.executable, "-m", "benchmarks.scoreboard.one_case", case.name, str(case.place)]
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    return not subprocess.run(pinned, cwd=store.ROOT, check=False).returncode


def run(cases: list[Due]) -> list[Due]:
    """Each on one core, and then each timing alone on all cores. Returns those that failed."""
    cores, free = sorted(os.sched_getaffinity(0)), queue.SimpleQueue[int]()
    for core in cores:
        free.put(core)

    def on_a_free_core(case: Due) -> bool:
        core = free.get()
        try:
            return _passes(case, [core])
        finally:
            free.put(core)

    untimed = [one for one in cases if not one.is_timed]
    with ThreadPoolExecutor(len(cores)) as pool:
        failed = [one for one, passed in zip(untimed, pool.map(on_a_free_core, untimed), strict=True) if not passed]
    return failed + [one for one in cases if one.is_timed and not _passes(one, cores)]
