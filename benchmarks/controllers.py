"""The workload `controllers` of `benchmarks.speed`: from a cold start to a verified file, by the `train` command.

apg trains on each plant's compiled form and PPO on its Python form, both with the preset `control`. Both ONNX files
then play the same 200 fresh episodes of the Python form: on the model, and under the preset's variations.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator

from benchmarks import TRAIN
from benchmarks.control import Case, returns_on
from tfrl.config.settings import MISMATCH

HEADINGS = ["plant", "seed", "apg, s", "PPO, s", "share", "apg on the model", "PPO", "apg varied", "PPO"]
PLANTS = {
    "oven": ("examples.compiled_plants:Oven", "benchmarks.plants:Oven", [0, 1]),
    "heater": ("examples.compiled_heater:Heater", "examples.heater:Heater", [0, 1]),
    "reactor": ("examples.compiled_plants:Reactor", "examples.reactor:Reactor", [0, 2]),
}


def trained(algo: str, env: str, judged_on: str, track: list[int], seed: int) -> tuple[float, float, float]:
    """The seconds, and the two scores."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--algo={algo}", f"--env={env}", "--preset=control", f"--set=track={track}", f"--seed={seed}"]
        command = [*TRAIN, *flags, f"--out={folder}/run", f"--export={folder}/model"]
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"TFRL_CACHE": f"{folder}/cache"})
        seconds, case = time.perf_counter() - started, Case(judged_on, "", [], (), ())
        return seconds, *(returns_on(case, f"{folder}/model", vary).mean() for vary in (None, MISMATCH))


def rows(repeats: int) -> Iterator[list[str]]:
    for plant, (compiled, python, track) in PLANTS.items():
        for seed in range(1, repeats + 1):
            ours, theirs = (trained(*one, python, track, seed) for one in (("apg", compiled), ("ppo", python)))
            seconds, *scores = zip(ours, theirs, strict=True)
            times = [*(f"{one:.0f}" for one in seconds), f"{seconds[0] / seconds[1]:.0%}"]
            yield [plant, str(seed), *times, *(f"{one:.1f}" for pair in scores for one in pair)]
