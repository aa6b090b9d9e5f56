"""`selftest.c`, which replays recorded decisions on the device."""

import math
from collections.abc import Callable

import numpy as np

from tfrl.export.c.program import IN_FLASH, constant_array, indented
from tfrl.export.c.source import C_TYPES
from tfrl.export.c.values import Array, literal
from tfrl.export.tolerance import TOLERANCE, error_scale
from tfrl.specs.contract import SCORES, Contract, PolicyFunction
from tfrl.specs.env import byte_size
from tfrl.specs.spaces import Arrays, joined, row_count, rows_of

_ROWS, _BYTES = 32, 16_384  # at most, since they take flash
_TOLERANCE = 4 * TOLERANCE  # another processor's maths library, and its fused multiply-adds
_MAIN = """\
/* In firmware, a main() here could take the place of the framework's own without a warning. */
#if defined({0}_SELFTEST_MAIN) || (!defined({0}_SELFTEST_NO_MAIN) && !defined(ARDUINO) && \\
    (defined(__linux__) || defined(__APPLE__) || defined(_WIN32)))
int main(void) {{ return {1}_selftest(); }}
#endif"""


def selftest_text(contract: Contract, policy: PolicyFunction, sample: Callable[[int], Arrays], prefix: str) -> str:
    inputs = _rows(contract, policy, sample)
    vectors, tensors = inputs | policy(inputs), contract.inputs | contract.outputs
    rows, steps = row_count(inputs), [f"{prefix}_inputs in;", f"{prefix}_outputs out;", "int is_wrong = 0;"]

    def for_each(name: str, statement: str) -> str:
        """Element by element, since on AVR memcpy and memcmp cannot read flash."""
        size = math.prod(tensors[name].shape)
        return f"for (int i = 0; i < {size}; i++) " + statement.format(f"known_{name}[{size} * row + i]")

    for name, values in inputs.items():
        steps.append(for_each(name, f"in.{name}[i] = {{}};"))
        # To some compilers NAN is no constant, so no array starts with one.
        steps += [
            f"if (row == {row}) in.{name}[{at}] = NAN;" for row, at in np.argwhere(np.isnan(values.reshape(rows, -1)))
        ]
        vectors[name] = np.where(np.isnan(values), 0, values)
    steps.append(f"{prefix}_act(&in, &out);")
    for name, info in contract.outputs.items():
        differs = f"out.{name}[i] != {{}}"
        if info.dtype == "float32":
            tolerance = literal(_TOLERANCE * error_scale(contract, name, vectors[name]).max())
            differs = f"!(fabsf(out.{name}[i] - {{}}) <= {tolerance})"
        steps.append(for_each(name, f"is_wrong |= {differs};"))
    loop = [f"for (int row = 0; row < {rows}; row++) {{", *indented([*steps, "failures += is_wrong;"]), "}"]
    parts = [
        f"/* {prefix}_selftest() returns the number of recorded decisions that differ on this device. */\n"
        f'#include "{prefix}.h"\n\n#include <math.h>',
        IN_FLASH,
        *(
            constant_array(Array(f"known_{name}", C_TYPES[tensors[name].dtype], values.size), values)
            for name, values in vectors.items()
        ),
        "\n".join(
            [f"int {prefix}_selftest(void) {{", *indented(["int failures = 0;", *loop, "return failures;"]), "}"]
        ),
        _MAIN.format(prefix.upper(), prefix),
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
