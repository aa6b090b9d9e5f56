"""What many small fits leave in one process, while another thread is alive: `python -m benchmarks.leak [FITS]`."""

import argparse
import contextlib
import io
import mmap
import tempfile
import threading
from pathlib import Path

import tfrl

SMALL = {"steps": 256, "num_envs": 4, "rollout_steps": 32, "epochs": 1, "minibatches": 1, "eval_episodes": 1}


def mappings() -> int:
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fits", nargs="?", type=int, default=200)
    fits = parser.parse_args().fits
    threading.Thread(target=threading.Event().wait, daemon=True).start()  # as in a notebook
    print("| Fits | Mappings | MiB |\n|---|---|---|")
    for done in range(1, fits + 1):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            tfrl.fit("ppo", "CartPole-v1", seed=done, out=folder, **SMALL)
        if done in (1, 2, fits) or done % max(1, fits // 10) == 0:
            print(f"| {done} | {mappings():,} | {resident_mib():,.0f} |", flush=True)


if __name__ == "__main__":
    main()
