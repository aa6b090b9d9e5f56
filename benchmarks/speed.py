"""Times tfrl beside its peers, in one run. Use an otherwise idle machine.

Every measurement is a fresh process and leaves out compilation. Contestants take turns, so that a change in the
machine's speed reaches all of them. Each peer is tried on one core and on all, and its better median counts.
"""

import argparse
import os
import statistics
import subprocess
import sys
import venv
from pathlib import Path

from tfrl.text import say, table

HERE = Path(__file__).parent

# For each workload: its unit, our function in ours.py, and the peers' functions in peers.py.
WORKLOADS = {
    "ppo": ("steps/s", ["ppo"], {"rejax": ["rejax_ppo"], "Stable-Baselines3": ["sb3_ppo"]}),
    "act": ("calls/s", ["act"], {"Stable-Baselines3": ["sb3_act"]}),
    **{
        f"ddpg-{width}": (
            "steps/s",
            ["ddpg", width],
            {"SBX": ["sbx_ddpg", width], "Stable-Baselines3": ["sb3_ddpg", width]},
        )
        for width in ("64", "256")
    },
    "qmix": ("updates/s", ["qmix"], {"PyTorch, as EPyMARL": ["torch_qmix"]}),
    **{f"team-{agents}": ("updates/s", ["team", agents], {}) for agents in ("1", "10", "40")},
}


def peer_python(folder: Path) -> Path:
    python, stamp, wanted = folder / "bin" / "python", folder / "installed.txt", (HERE / "peers.txt").read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        say(f"Installing the peers into {folder}")
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", HERE / "peers.txt"], check=True)
        stamp.write_text(wanted)
    return python


def measure(command: list[str | Path], cores: set[int]) -> float:
    done = subprocess.run(
        command, cwd=HERE.parent, capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    if done.returncode:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def compare(workload: str, python: Path, repeats: int) -> list[list[str]]:
    unit, ours, peers = WORKLOADS[workload]
    every_core = os.sched_getaffinity(0)
    entries = [("tfrl", [sys.executable, "-m", "benchmarks.ours", *ours], every_core)]
    for name, (function, *arguments) in peers.items():
        for cores in ({min(every_core)}, every_core):
            entries.append((name, [python, HERE / "peers.py", function, str(len(cores)), *arguments], cores))
    rates = zip(*([measure(command, cores) for _, command, cores in entries] for _ in range(repeats)), strict=True)
    best: dict[str, tuple[float, float, float, int]] = {}
    for (name, _, cores), samples in zip(entries, rates, strict=True):
        result = statistics.median(samples), min(samples), max(samples), len(cores)
        best[name] = max(best.get(name, result), result)
    return [
        [
            workload,
            name,
            f"{median:,.0f} {unit}",
            f"{low:,.0f} to {high:,.0f}",
            str(cores),
            f"{best['tfrl'][0] / median:.2f}",
        ]
        for name, (median, low, high, cores) in best.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".venv-peers", help="their virtual environment")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    python = peer_python(options.peers.absolute())
    rows = [row for name in options.workloads or WORKLOADS for row in compare(name, python, options.repeats)]
    print(table(["workload", "library", "median", "range", "cores", "tfrl's ratio"], rows))


if __name__ == "__main__":
    main()
