"""Kills a real training command at random moments, and watches its memory over a long run."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import TRAIN
from tfrl.support.text import table

# With a checkpoint after every call, most kills fall during an update or a write.
KILLED = ["--algo", "dqn", "--steps", "300000", "--set", "checkpoint_seconds=0", "--set", "eval_episodes=1"]
LONG = {
    "ppo": ["--steps", "2000000", "--backend", "host"],
    "dqn": ["--algo", "dqn", "--steps", "3000000"],
    "td3": ["--algo", "td3", "--steps", "800000"],
    "qmix": ["--algo", "qmix", "--steps", "200000", "--set", "buffer_episodes=200"],
    "options": ["--algo", "options", "--steps", "600000", "--set", "mode=hierarchy", "--set", "pictures=false"],
    "frap": ["--algo", "frap", "--steps", "90000", "--preset", "default"],
}


def newest(run: Path) -> Path:
    return max((run / "checkpoints").glob("*.npz"), key=lambda path: int(path.stem))


def start(arguments: list[str]) -> subprocess.Popen[str]:
    """Returns once the process has compiled and is training."""
    process = subprocess.Popen([*TRAIN, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    said = []
    for line in process.stderr:
        if " steps" in line:
            return process
        said.append(line)
    sys.exit("".join(said))


def kills(folder: Path, count: int) -> None:
    whole, killed, rng = folder / "whole", folder / "killed", random.Random(0)
    subprocess.run([*TRAIN, *KILLED, "--out", whole], check=True, capture_output=True)
    for number in range(count):
        process = start(["--resume", str(killed)] if number else [*KILLED, "--out", str(killed)])
        time.sleep(rng.uniform(0, 1))
        assert process.poll() is None, "the run finished before its kill"
        process.kill()
        process.wait()
        torn = " while writing" if any((killed / "checkpoints").glob(".*.partial")) else ""
        print(f"Kill {number + 1}{torn}: the newest checkpoint is at step {newest(killed).stem}")
    subprocess.run([*TRAIN, "--resume", killed], check=True, capture_output=True)
    with np.load(newest(whole)) as left, np.load(newest(killed)) as right:
        changed = [name for name in left if name != "loop" and left[name].tobytes() != right[name].tobytes()]
        print(f"After {count} kills, {len(changed)} of {len(left) - 1} arrays differ from the unbroken run's")
    sys.exit(bool(changed))


def memory(folder: Path, algos: list[str]) -> None:
    rows = []
    for algo in algos:
        process, sizes = start([*LONG[algo], "--out", str(folder / algo)]), {}
        total, log = int(LONG[algo][LONG[algo].index("--steps") + 1]), folder / algo / "metrics.csv"
        while process.poll() is None and 1.0 not in sizes:
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            step = log.read_text().rstrip().rpartition("\n")[2].partition(",")[0]
            for share in (0.1, 0.5, 0.97):
                if step.isdecimal() and int(step) >= share * total:
                    sizes.setdefault(round(share, 1), pages * 4096 / 2**20)
            time.sleep(0.05)
        process.kill()
        rows.append([algo, f"{total:,}", *(f"{size:.0f}" for size in sizes.values())])
    print(table(["agent", "steps", "MiB at a tenth", "at half", "at the end"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["kills", "memory"])
    parser.add_argument("--algos", nargs="+", choices=list(LONG), default=list(LONG))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        kills(Path(folder), 20) if options.what == "kills" else memory(Path(folder), options.algos)


if __name__ == "__main__":
    main()
