"""`selftest.c`, which replays recorded decisions on the device."""

import math
from collections.abc import Callable

import numpy as np

from tfrl.export.c.program import constant_array, indented
from tfrl.export.c.source import C_TYPES
from tfrl.export.c.values import Array, literal
from tfrl.export.tolerance import TOLERANCE, error_scale
from tfrl.specs.contract import SCORES, Contract, PolicyFunction
from tfrl.specs.env import byte_size
from tfrl.specs.spaces import Arrays, joined, row_count, rows_of

_ROWS, _BYTES = 32, 16_384  # at most, since they take flash
_TOLERANCE = 4 * TOLERANCE  # another processor's maths library, and its fused multiply-adds
_COMPARE = """\
static int differs(const float *found, const float *expected, int count, float tolerance) {
    for (int i = 0; i < count; i++) {
        if (!(fabsf(found[i] - expected[i]) <= tolerance)) return 1;
    }
    return 0;
}"""


def selftest_text(contract: Contract, policy: PolicyFunction, sample: Callable[[int], Arrays], prefix: str) -> str:
    inputs = _rows(contract, policy, sample)
    vectors, tensors = inputs | policy(inputs), contract.inputs | contract.outputs
    rows, sizes = row_count(inputs), {name: math.prod(info.shape) for name, info in tensors.items()}
    steps = [f"{prefix}_inputs in;", f"{prefix}_outputs out;"]
    steps += [f"memcpy(in.{name}, &known_{name}[{sizes[name]} * row], sizeof in.{name});" for name in inputs]
    steps += [f"{prefix}_act(&in, &out);", "int is_wrong = 0;"]
    for name, info in contract.outputs.items():
        pair = f"out.{name}, &known_{name}[{sizes[name]} * row]"
        if info.dtype == "float32":
            tolerance = literal(_TOLERANCE * error_scale(contract, name, vectors[name]).max())
            steps.append(f"is_wrong |= differs({pair}, {sizes[name]}, {tolerance});")
        else:
            steps.append(f"is_wrong |= memcmp({pair}, sizeof out.{name}) != 0;")
    loop = [f"for (int row = 0; row < {rows}; row++) {{", *indented([*steps, "failures += is_wrong;"]), "}"]
    switch = f"{prefix.upper()}_SELFTEST_NO_MAIN"
    parts = [
        f"/* Exits with the number of decisions that differ. In firmware, define {switch} and call "
        f'{prefix}_selftest(). */\n#include "{prefix}.h"\n\n#include <math.h>\n#include <string.h>',
        *(
            constant_array(Array(f"known_{name}", C_TYPES[tensors[name].dtype], values.size), values)
            for name, values in vectors.items()
        ),
        _COMPARE,
        "\n".join(
            [f"int {prefix}_selftest(void) {{", *indented(["int failures = 0;", *loop, "return failures;"]), "}"]
        ),
        f"#ifndef {switch}\nint main(void) {{ return {prefix}_selftest(); }}\n#endif",
    ]
    return "\n\n".join(parts) + "\n"


def _rows(contract: Contract, policy: PolicyFunction, sample: Callable[[int], Arrays]) -> Arrays:
    """Real inputs without a near tie, which rounding could tip, and one with a NaN, which tries the guard."""
    inputs = joined([sample(1) for _ in range(4 * _ROWS)])
    is_clear = np.ones(4 * _ROWS, bool)
    if contract.spec.choices:
        scores = policy(inputs)[SCORES]
        margin = 4 * _TOLERANCE * error_scale(contract, SCORES, scores)
        for part in np.split(scores, np.cumsum(contract.spec.choices)[:-1], -1):
            gaps = part.max(-1, keepdims=True) - part
            is_clear &= ((gaps == 0) | (gaps > margin)).reshape(len(part), -1).all(-1)
    room = np.clip(_BYTES // byte_size(contract.inputs | contract.outputs), 2, _ROWS)
    rows = rows_of(inputs, np.argsort(~is_clear, kind="stable")[: np.clip(is_clear.sum(), 2, room)])
    for name in [name for name in contract.spec.observation_leaves if rows[name].dtype == np.float32][:1]:
        rows[name].reshape(len(rows[name]), -1)[-1, 0] = np.nan
    return rows
