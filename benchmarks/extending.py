"""The two examples: what the custom network learns, and how much faster the compiled heater trains.

`heater PLANT` takes the same plant as a Gymnasium environment, such as heater.py:Plant.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import keras
import numpy as np

import tfrl
from benchmarks import TRAIN
from benchmarks.learning import bare_score
from benchmarks.ours import PPO_WORKLOAD
from tfrl.export.formats.table import open_format
from tfrl.support.text import table

EXAMPLES = Path(__file__).parent.parent / "examples"
FORMATS = ("onnx", "savedmodel", "litert")


def network(folder: Path, algo: str, seed: int) -> list[object]:
    trunk = f"{EXAMPLES / 'custom_network.py'}:trunk"
    run = tfrl.fit(algo, "Pendulum-v1", network=trunk, seed=seed, out=folder / "run", eval_episodes=1)
    version = run.export(folder / "model", formats=FORMATS)
    run.model.save(folder / "policy.keras")
    inputs = {"observation": np.random.default_rng(0).uniform([-1, -1, -8], [1, 1, 8], (1000, 3)).astype(np.float32)}
    files = [keras.saving.load_model(folder / "policy.keras"), *(open_format(version, name) for name in FORMATS)]
    spread = np.ptp([file(inputs)["action"] for file in files], 0).max()
    return [algo, seed, f"{bare_score(version / 'model.onnx', 'Pendulum-v1'):.1f}", f"{spread:.1e}"]


def train(env: str, settings: dict[str, object], steps: int, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        sets = [f"--set={name}={value}" for name, value in settings.items()]
        command = [*TRAIN, "--env", env, f"--steps={steps}", f"--seed={seed}", *sets, "--out", folder, "--json"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def heater(plant: str, seeds: list[int]) -> None:
    """The two take turns. The Python plant's runs are shorter, and only timed."""
    workloads = {"10 epochs of 8 minibatches": PPO_WORKLOAD | {"epochs": 10, "minibatches": 8}}
    workloads |= {"4 epochs of 4 minibatches": PPO_WORKLOAD | {"learning_rate": 1e-3}}
    rows, lengths = [], {f"{EXAMPLES / 'compiled_heater.py'}:Heater": 1_000_000, plant: 300_000}
    for name, settings in workloads.items():
        rounds = [[train(env, settings, steps, seed) for env, steps in lengths.items()] for seed in seeds]
        compiled, python = zip(*rounds, strict=True)
        ours, theirs = (statistics.median(one["steps_per_second"] for one in runs) for runs in (compiled, python))
        returns = ", ".join(f"{one['mean_return']:.0f}" for one in compiled)
        rows.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}", returns])
    print(table(["settings", "compiled steps/s", "Python steps/s", "ratio", "compiled runs' returns"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["network", "heater"])
    parser.add_argument("plant", nargs="?")
    parser.add_argument("--algo", default="ppo")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options, rows = parser.parse_args(), []
    if options.experiment == "heater":
        heater(options.plant or parser.error("heater needs the Python plant"), options.seeds)
        return
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(network(Path(folder), options.algo, seed))
    print(table(["algorithm", "seed", "return", "largest gap between the four files"], rows))


if __name__ == "__main__":
    main()
