"""`policy.c`, from an ONNX graph."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import onnx

from tfrl.export.c.helpers import helpers_for
from tfrl.export.c.operators import Node, Untranslatable
from tfrl.export.c.program import IN_FLASH, Program, Tensor, indented
from tfrl.export.c.values import Array, Value, kind_of, whole
from tfrl.specs.contract import Contract
from tfrl.specs.env import TensorInfo
from tfrl.support.errors import VerificationError

C_TYPES = {"float32": "float", "int64": "int32_t", "uint8": "uint8_t"}
_FAST_MATH = """\
#if defined(__FAST_MATH__) || defined(_M_FP_FAST) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "Fast maths lets the compiler delete the guard against NaN. Compile this file with -fno-fast-math."
#endif"""
# A __flash pointer reaches the first 64 KiB, which the self-test's rows and the firmware's own constants share.
_AVR_FLASH, _AVR_ARRAY = 44_000, 2**15 - 1
_TOO_LARGE_FOR_AVR = """\
#ifdef __AVR__
#error "This policy is too large for AVR. Train a smaller network, as with --set hidden=[64,64]."
#endif"""


def fits_avr(program: Program) -> bool:
    return (
        program.constant_bytes <= _AVR_FLASH
        and max(program.largest_constant_bytes, program.scratch_bytes) <= _AVR_ARRAY
    )


def translate(model: onnx.ModelProto, contract: Contract) -> Program:
    program, graph = Program(), model.graph
    known: dict[str, Tensor] = {stored.name: onnx.numpy_helper.to_array(stored) for stored in graph.initializer}
    known |= _fields("in", contract.inputs)
    nodes, targets = list(_with_finiteness_tests(graph, known)), _fields("out", contract.outputs)
    readers = Counter(name for node in nodes if node.op_type != "Shape" for name in node.input)
    opset = next(one.version for one in model.opset_import if not one.domain)
    for node in nodes:
        try:
            results = Node(program, node, [known[name] if name else None for name in node.input], opset).outputs()
        except Untranslatable as error:
            raise VerificationError(
                f"tfrl has no C for ONNX's {error}, at {node.name!r}. Replace that layer, or use another format"
            ) from error
        for name, result in zip(node.output, results, strict=False):
            if name in targets:
                program.assign(targets[name], program.value(result))
                result = targets[name]
            elif isinstance(result, Value) and readers[name] > 1 and not result.only_reads:
                result = program.stored(result)
            known[name] = result
    for name in targets.keys() - {name for node in nodes for name in node.output}:  # the converter found it constant
        program.assign(targets[name], program.value(known[name]))
    return program


def source_text(program: Program, prefix: str) -> str:
    body = "\n".join(indented(program.body()))
    parts = [
        f"/* Written by tfrl from a verified policy. See {prefix}.h, and export again instead of editing. */\n"
        f'#include "{prefix}.h"\n\n#include <math.h>\n#include <string.h>',
        _FAST_MATH,
        IN_FLASH,
        *([] if fits_avr(program) else [_TOO_LARGE_FOR_AVR]),
        *helpers_for(body),
        *program.constants(),
        f"void {prefix}_act(const {prefix}_inputs *in, {prefix}_outputs *out) {{\n{body}\n}}",
    ]
    return "\n\n".join(parts) + "\n"


def _fields(side: str, infos: Mapping[str, TensorInfo]) -> dict[str, Value]:
    return {
        name: whole(Array(f"{side}->{name}", C_TYPES[dtype], int(np.prod(shape))), (1, *shape), kind_of(dtype))
        for name, (shape, dtype) in infos.items()
    }


def _with_finiteness_tests(graph: onnx.GraphProto, known: Mapping[str, Tensor]) -> Iterator[onnx.NodeProto]:
    """|x| < infinity becomes an operator of its own."""
    magnitudes = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Abs"}
    for node in graph.node:
        limit = known.get(node.input[1]) if node.op_type == "Less" and node.input[0] in magnitudes else None
        if isinstance(limit, np.ndarray) and limit.size == 1 and limit.item() == np.inf:
            yield onnx.helper.make_node("IsFinite", [magnitudes[node.input[0]]], node.output)
        else:
            yield node
