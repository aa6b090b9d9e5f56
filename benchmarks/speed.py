"""Times tfrl beside its peers, in one run. Use an otherwise idle machine.

Every measurement is a fresh process and, where it gives a rate, leaves out compilation. Contestants take turns, so
that a change in the machine's speed reaches all of them. Each peer is tried on one core and on all, and its better
median counts.
"""

import compileall
import os
import statistics
import subprocess
import sys
import sysconfig
import time
import venv
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.scoreboard import NO_LIMITS, TRAINING
from benchmarks.scoreboard.cells import Row, markdown
from benchmarks.scoreboard.store import ROOT
from tfrl.support.text import say

HERE, REPEATS, SB3 = Path(__file__).parent, 3, "Stable-Baselines3"
KEEP_ALL = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


class Workload(NamedTuple):
    """`ours` and `theirs` are a function and its arguments, in ours.py and in peers.py."""

    label: str
    ours: str
    peer: str
    theirs: str
    is_rate: bool = True  # which the function prints. Otherwise the whole process is timed
    is_warm: bool = False


WORKLOADS = {
    "compiled": Workload("PPO steps a second, both on a compiled CartPole", "ppo 1000", "rejax", "rejax_ppo"),
    "python": Workload("PPO steps a second, both on 16 Python CartPoles", "ppo 60 single", SB3, "sb3_ppo 15"),
    "sac": Workload("SAC steps a second on Pendulum", "sac", "SBX", "sbx_sac"),
    "cold": Workload("Seconds to solve CartPole, with empty caches", "solve", "rejax", "rejax_solve", False),
    "warm": Workload("The same with warm caches", "solve", "rejax", "rejax_solve", False, True),
}
CASES = [{"workload": name} for name in WORKLOADS]
CODE = (*TRAINING, *NO_LIMITS, "tfrl/agents/ppo", "tfrl/agents/sac", "tfrl/envs", "benchmarks/peers.txt")
IS_TIMED = True


def peer_python() -> Path:
    folder = ROOT / ".venv-peers"
    python, stamp, wanted = folder / "bin" / "python", folder / "installed.txt", (HERE / "peers.txt").read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        say(f"Installing the peers into {folder}")
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", HERE / "peers.txt"], check=True)
        stamp.write_text(wanted)
    return python


def sample(command: list[Any], cores: list[int], is_rate: bool, variables: dict[str, str]) -> float:
    started, pin = time.perf_counter(), partial(os.sched_setaffinity, 0, cores)
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, preexec_fn=pin, env=os.environ | variables)
    if done.returncode:
        sys.exit(done.stderr)
    return round(float(done.stdout.split()[-1]) if is_rate else time.perf_counter() - started, 1)


def measure(folder: Path, workload: str) -> dict[str, list[float]]:
    work, cores = WORKLOADS[workload], sorted(os.sched_getaffinity(0))
    function, *arguments = work.theirs.split()
    entries = [([sys.executable, "-m", "benchmarks.ours", *work.ours.split()], cores)]
    for count in (1, len(cores)):
        entries.append(([peer_python(), HERE / "peers.py", function, str(count), *arguments], cores[:count]))
    for source in (sysconfig.get_path("purelib"), ROOT / "tfrl"):  # as pip does, but `make test` skips
        compileall.compile_dir(source, quiet=2, workers=0)
    samples: list[list[float]] = [[] for _ in entries]
    for turn in range(REPEATS + work.is_warm):  # an extra first turn fills the caches
        for index, entry in enumerate(entries):
            cache = str(folder / (f"{index}" if work.is_warm else f"{index}-{turn}"))
            variables = {"BENCHMARK_SEED": str(turn % REPEATS), "TFRL_CACHE": cache, "JAX_COMPILATION_CACHE_DIR": cache}
            samples[index].append(sample(*entry, work.is_rate, variables | KEEP_ALL))
    ours, *peers = (own[-REPEATS:] for own in samples)
    return {"ours": ours, "theirs": (max if work.is_rate else min)(peers, key=statistics.median)}


def table(rows: list[Row]) -> str:
    lines = []
    for row in rows:
        work, sides = WORKLOADS[row["workload"]], (row["ours"], row["theirs"])
        style = ",.0f" if work.is_rate else ".1f"
        ours, theirs = (f"{statistics.median(one):{style}} ({min(one):{style}} to {max(one):{style}})" for one in sides)
        ratio = statistics.median(row["ours"]) / statistics.median(row["theirs"])
        lines.append([work.label, ours, work.peer, theirs, f"{ratio if work.is_rate else 1 / ratio:.2f}"])
    return markdown(["Workload", "tfrl", "Peer", "The peer's", "tfrl's speed ÷ the peer's"], lines)
