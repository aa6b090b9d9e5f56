"""What one step of a 64 x 64 policy costs as C: on this machine beside ONNX Runtime, and on an emulated Cortex-M4."""

import subprocess
from pathlib import Path

import numpy as np

import tfrl
from benchmarks import cortex_m4
from benchmarks.scoreboard.cells import Row, markdown
from tfrl.export.checks.timing import latency
from tfrl.runtime.local import OnnxFile

CASES: list[dict[str, str]] = [{}]
CODE = ("tfrl/policy", "export/c", "export/formats")
IS_TIMED = True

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


def measure(folder: Path) -> dict[str, float]:
    version = tfrl.fit(out=folder / "run").export(folder / "model", formats=["c"])
    costs, source = tfrl.load_policy(version).manifest["verification"]["c"], version / "c" / "policy.c"
    files = [source, folder / "main.c", f"-I{source.parent}"]
    (folder / "main.c").write_text(STEPS + ON_HOST)
    subprocess.run(["gcc", "-O2", *files, "-lm", "-o", folder / "timed"], check=True)
    session, row = OnnxFile(version / "model.onnx").session, {"observation": np.zeros((1, 4), np.float32)}
    microseconds = {
        "c": np.median([printed(folder / "timed") for _ in range(5)]),
        "onnx": latency(lambda inputs: session.run(None, inputs), row, 20_000)[0],
    }
    (folder / "main.c").write_text(STEPS + ON_BOARD)
    instructions = int(cortex_m4.run(*files, program=folder / "timed.elf").stdout)
    flash, stack = cortex_m4.footprint(source, folder)
    on_board = {"instructions": instructions, "multiply_adds": costs["multiply_adds"], "flash": flash, "stack": stack}
    return {name: round(time, 2) for name, time in microseconds.items()} | on_board


def table(rows: list[Row]) -> str:
    lines = [
        ["C, on a server's core", "{c:.2f} µs"],
        ["ONNX Runtime, called from Python on the same core", "{onnx:.1f} µs"],
        ["C, on an emulated Cortex-M4", "{instructions:,} instructions for {multiply_adds:,} multiply-adds"],
        ["Its memory there", "{flash:,} bytes of flash, and {stack:,} of stack"],
    ]
    return markdown(["Where", "One step"], ([where, cost.format_map(rows[0])] for where, cost in lines))
