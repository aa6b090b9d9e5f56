"""One transmitter's ONNX file, copied to every pair, on fresh layouts with as many pairs as in training and with twice.

The recipes were chosen on seed 101, and on other episodes than these.
"""

import argparse
import time
from pathlib import Path

import tfrl
from tfrl.config.resolution import read_choices
from tfrl.experiments.comparing import Asked
from tfrl.experiments.scoring import score, score_baseline
from tfrl.support.text import table

RECIPE = Path(__file__).parent.parent / "examples" / "power_shared.yaml"
CELL = read_choices(RECIPE).env_args
SHARED = {"env": "tfrl/Power-v0", "per_row": True, "share_weights": True, "gamma": 0}
LEARNERS = {
    "ppo": {"config": RECIPE},
    "ddpg": SHARED | {"env_args": CELL | {"actions": "continuous"}, "steps": 80_000, "learning_rate": 3e-4},
}
RULES = ("off", "fp", "quietest", "greedy_late", "greedy")
EPISODES, EPISODE_SEED, PAIRS = 200, 1, (10, 20)


def trained_file(algo: str, seed: int, out: Path) -> str:
    started = time.perf_counter()
    run = tfrl.fit(algo, seed=seed, out=out, eval_episodes=20, **LEARNERS[algo])
    print(f"{algo}, seed {seed}: trained in {time.perf_counter() - started:.0f} s", flush=True)
    return str(run.export(out / "transmitter", agent="pair_0", formats=["onnx"], episodes=2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algos", nargs="+", choices=list(LEARNERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--out", type=Path, default=Path("runs/power-shared"), help="the runs stay, for `tfrl plot`")
    options = parser.parse_args()
    files = {
        f"{algo} {seed}": trained_file(algo, seed, options.out / f"{algo}-{seed}")
        for algo in options.algos
        for seed in options.seeds
    }
    for pairs in PAIRS:
        cell = CELL | {"pairs": pairs}
        found = {name: score_baseline("tfrl/Power-v0", cell, Asked(EPISODES, EPISODE_SEED, [name])) for name in RULES}
        found |= {
            name: score(file, None, {"pairs": pairs}, Asked(EPISODES, EPISODE_SEED)) for name, file in files.items()
        }
        fp, greedy = (found[name]["metrics"]["rate"] for name in ("fp", "greedy"))
        rows = []
        for name, summary in found.items():
            rate, sums = summary["metrics"]["rate"], [summary["metrics"][links] for links in ("d2d", "bs", "cue")]
            rows.append([name, *(f"{value:.2f}" for value in (rate, (rate - fp) / (greedy - fp), *sums))])
        print(table([f"{pairs} pairs", "mean rate", "share", "pairs", "downlinks", "uplinks"], rows), flush=True)


if __name__ == "__main__":
    main()
