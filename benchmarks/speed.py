"""Times tfrl beside its peers, in one run. Use an otherwise idle machine.

Every measurement is a fresh process and, where it gives a rate, leaves out compilation. Only `solve-warm` finds
anything in a cache. Contestants take turns, so that a change in the machine's speed reaches all of them. Each peer is
tried on one core and on all, and its better median counts.
"""

import argparse
import compileall
import math
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from functools import partial
from pathlib import Path

from benchmarks import controllers
from tfrl.support.text import say, table

HERE = Path(__file__).parent
SB3 = "Stable-Baselines3"
KEEP_ALL = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

# For each workload: its unit, then each contestant's function and arguments, in ours.py for tfrl and else in peers.py.
WORKLOADS = {
    "ppo": (
        "steps/s",
        {
            "tfrl": "ppo CartPole-v1 2000",
            "tfrl, timed from outside": "command",
            "tfrl, host driver": "ppo CartPole-v1 100 host",
            "tfrl, host driver, single copies": "ppo benchmarks.ours:single_cartpole 60",
            "rejax": "rejax_ppo",
            SB3: "sb3_ppo CartPole-v1 15",
        },
    ),
    "pendulum": ("steps/s", {"tfrl": "ppo Pendulum-v1 1000", "RLtools": "rltools_ppo"}),
    "command": ("%", {"tfrl": "agreement"}),
    "cheetah": ("steps/s", {"tfrl": "ppo HalfCheetah-v5 70", SB3: "sb3_ppo HalfCheetah-v5 10"}),
    "solve": ("s", {"tfrl": "solve", "tfrl.fit": "solve_by_fit", "rejax": "rejax_solve", SB3: "sb3_solve"}),
    "solve-warm": ("s", {"tfrl": "solve", "rejax": "rejax_solve", SB3: "sb3_solve"}),
    "readme": ("s", {"tfrl": "readme", "tfrl 0.1": "readme a3a5a48"}),
    "ddpg-64": ("steps/s", {"tfrl": "ddpg 64", "tfrl.fit": "ddpg_by_fit 64", "SBX": "sbx_ddpg 64", SB3: "sb3_ddpg 64"}),
    "ddpg-256": ("steps/s", {"tfrl": "ddpg 256", "SBX": "sbx_ddpg 256", SB3: "sb3_ddpg 256"}),
    "sac": ("steps/s", {"tfrl": "sac", "SBX": "sbx_sac"}),
    "recurrent": ("steps/s", {"tfrl": "recurrent_ppo", "sb3-contrib": "contrib_recurrent_ppo"}),
    "race": ("s", {"tfrl": "race ppo", "tfrl, SAC": "race sac", "SBX": "sbx_race", SB3: "sb3_race"}),
    "qmix": ("updates/s", {"tfrl": "qmix", "PyTorch, as EPyMARL": "torch_qmix"}),
    "act": ("calls/s", {"tfrl": "act", "tfrl, with state": "act 2", SB3: "sb3_act"}),
}


def peer_python(folder: Path) -> Path:
    python, stamp, wanted = folder / "bin" / "python", folder / "installed.txt", (HERE / "peers.txt").read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        say(f"Installing the peers into {folder}")
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", HERE / "peers.txt"], check=True)
        stamp.write_text(wanted)
    return python


def measure(command: list[str | Path], cores: set[int], unit: str, time_limit: float) -> float:
    """The rate that the command prints, or the seconds that it takes."""
    started, pin = time.perf_counter(), partial(os.sched_setaffinity, 0, cores)
    try:
        done = subprocess.run(
            command, cwd=HERE.parent, capture_output=True, text=True, preexec_fn=pin, timeout=time_limit
        )
    except subprocess.TimeoutExpired as late:
        if unit != "s":
            raise
        progress = (late.stdout or b"").decode().splitlines()[-1:]
        say(f"Stopped after {time_limit:.0f} s: {' '.join(map(str, [*command[2:], *progress]))}")
        return math.inf
    if done.returncode:
        sys.exit(done.stderr)
    return (
        time.perf_counter() - started
        if unit == "s" and "seconds:" not in done.stdout
        else float(done.stdout.split()[-1])
    )


def compare(workload: str, python: Path, options: argparse.Namespace) -> list[list[str]]:
    unit, contestants = WORKLOADS[workload]
    every_core, entries = sorted(os.sched_getaffinity(0)), []
    for name, call in contestants.items():
        function, *arguments = call.split()
        if name in options.without:
            continue
        if name.startswith("tfrl"):
            entries.append((name, [sys.executable, "-m", "benchmarks.ours", function, *arguments], set(every_core)))
        else:
            for count in options.peer_cores or (1, len(every_core)):
                command = [python, HERE / "peers.py", function, str(count), *arguments]
                entries.append((name, command, set(every_core[:count])))
    rounds, is_warm = [], workload.endswith("-warm")
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.repeats + is_warm):
            os.environ["BENCHMARK_SEED"] = str(seed % options.repeats)
            rounds.append([])
            for index, (_, command, cores) in enumerate(entries):
                cache = f"{folder}/{index}" if is_warm else f"{folder}/{index}-{seed}"
                os.environ.update(KEEP_ALL, TFRL_CACHE=cache, JAX_COMPILATION_CACHE_DIR=cache)
                rounds[-1].append(measure(command, cores, unit, options.time_limit))
    rounds = rounds[is_warm:]  # the first only filled the caches
    best: dict[str, tuple[float, float, float, int]] = {}
    for (name, _, cores), samples in zip(entries, zip(*rounds, strict=True), strict=True):
        result = statistics.median(samples), min(samples), max(samples), len(cores)
        best[name] = (min if unit == "s" else max)(best.get(name, result), result)
    ours, digits = next(iter(best.values()))[0], int(unit == "s")

    def shown(value: float) -> str:
        return f"over {options.time_limit:,.0f}" if math.isinf(value) else f"{value:,.{digits}f}"

    rows = []
    for name, (median, low, high, cores) in best.items():
        lead = min(median, options.time_limit) / ours if unit == "s" else ours / median
        figures = f"{shown(median)} {unit}", f"{shown(low)} to {shown(high)}", str(cores)
        rows.append([workload, name, *figures, f"{'over ' * math.isinf(median)}{lead:.2f}"])
    return rows


def main() -> None:
    names = [*WORKLOADS, "controllers"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--without", nargs="+", default=[], metavar="CONTESTANT")
    parser.add_argument("--peer-cores", type=int, nargs="+", help="how many each peer gets (default: one, and all)")
    parser.add_argument("--time-limit", type=float, default=3600, help="seconds after which a contestant is stopped")
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".venv-peers", help="their virtual environment")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(names):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(names)}")
    python = peer_python(options.peers.absolute())
    for folder in (sysconfig.get_path("purelib"), HERE.parent / "tfrl"):  # as pip does, but `make test` skips
        compileall.compile_dir(folder, quiet=2, workers=0)
    for name in options.workloads or names:
        if name == "controllers":
            print(table(controllers.HEADINGS, list(controllers.rows(options.repeats))), flush=True)
            continue
        rows = compare(name, python, options)
        print(table(["workload", "library", "median", "range", "cores", "tfrl's lead"], rows), flush=True)


if __name__ == "__main__":
    main()
