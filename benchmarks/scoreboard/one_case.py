"""Measures one case in this process, and stores the result: `python -m benchmarks.scoreboard.one_case NAME INDEX`."""

import importlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.scoreboard import store


def cpu_seconds() -> float:
    """Of this process and its finished children. Unlike the clock's, they do not count what else the machine does."""
    return sum(os.times()[:4])


def main(name: str, index: int) -> None:
    benchmark = importlib.import_module(f"benchmarks.{name}")
    case = benchmark.CASES[index]
    origin = {"commit": store.git("rev-parse", "--short", "HEAD"), "code": store.fingerprint(benchmark.CODE)}
    with tempfile.TemporaryDirectory() as folder:
        figures = benchmark.measure(Path(folder), **case)
    origin |= {"machine": store.machine(), "cpu_seconds": round(cpu_seconds())}
    store.save(name, {"case": case, "figures": figures} | origin, benchmark.CASES)
    print(f"{name} {case}: {figures}, in {origin['cpu_seconds']} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
