"""What one step of a 64 x 64 policy costs as C: on this machine beside its rivals, and on an emulated Cortex-M4."""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tfrl
from benchmarks import cortex_m4
from benchmarks.speed import HERE, peer_python
from tfrl.export.checks.timing import latency
from tfrl.runtime.local import OnnxFile
from tfrl.support.text import table

# Each step's reading depends on the last one's answer, so that no two steps overlap.
STEPS = """
#include <stdio.h>
#include <time.h>
#include "policy.h"
static void steps(long count) {
    policy_inputs in = {{0.01f, -0.2f, 0.03f, 0.4f}};
    policy_outputs out;
    for (long step = 0; step < count; step++) {
        policy_act(&in, &out);
        in.observation[0] = 0.01f * out.scores[0];
    }
}
"""
ON_HOST = """
int main(void) {
    const clock_t start = clock();
    steps(1000000);
    printf("%f", (double)(clock() - start) / CLOCKS_PER_SEC);
}
"""
# SysTick counts down at 25 MHz, which is once in 40 instructions.
ON_BOARD = """
int main(void) {
    volatile uint32_t *const systick = (volatile uint32_t *)0xE000E010u;
    systick[1] = 0xFFFFFF, systick[2] = 0, systick[0] = 5;
    steps(1);
    const uint32_t start = systick[2];
    steps(1000);
    printf("%lu", (unsigned long)(start - systick[2]) * 40 / 1000);
}
"""


def printed(*command: str | Path) -> float:
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peers", type=Path, default=HERE.parent / ".venv-peers", help="where Stable-Baselines3 is installed"
    )
    peers = parser.parse_args().peers.absolute()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        version = tfrl.fit(out=folder / "run").export(folder / "model", formats=["c"])
        costs, source = tfrl.load_policy(version).manifest["verification"]["c"], version / "c" / "policy.c"
        files, microseconds = [source, folder / "main.c", f"-I{source.parent}"], {}
        (folder / "main.c").write_text(STEPS + ON_HOST)
        for compiler in filter(shutil.which, ("gcc", "clang")):
            subprocess.run([compiler, "-O2", *files, "-lm", "-o", folder / "timed"], check=True)
            microseconds[f"C, {compiler} -O2"] = np.median([printed(folder / "timed") for _ in range(5)])
        session, row = OnnxFile(version / "model.onnx").session, {"observation": np.zeros((1, 4), np.float32)}
        microseconds["ONNX Runtime"] = latency(lambda inputs: session.run(None, inputs), row, 20_000)[0]
        microseconds["Stable-Baselines3"] = 1e6 / printed(peer_python(peers), HERE / "peers.py", "sb3_act", "1")
        print(table(["one step", "microseconds"], [[name, f"{time:.2f}"] for name, time in microseconds.items()]))
        (folder / "main.c").write_text(STEPS + ON_BOARD)
        instructions = int(cortex_m4.run(*files, program=folder / "timed.elf").stdout)
        flash, stack = cortex_m4.footprint(source, folder)
        print(f"Cortex-M4: {instructions:,} instructions for {costs['multiply_adds']:,} multiply-adds")
        print(
            f"{costs['flash_bytes']:,} bytes of weights, {flash - costs['flash_bytes']:,} of code, {stack:,} of stack"
        )


if __name__ == "__main__":
    main()
