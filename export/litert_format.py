"""Writes, quantises and annotates `model.tflite`, with built-in operations only."""

import tempfile
import zipfile
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfrl.export import savedmodel_format
from tfrl.policy import Policy
from tfrl.runtime.manifest import MANIFEST, POLICY_SIGNATURE
from tfrl.specs.spaces import Arrays

_OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
_WEIGHTED_OPS = {"FULLY_CONNECTED", "BATCH_MATMUL", "CONV_2D"}  # all else, normalisation included, stays in float32


def write(policy: Policy, path: Path, batch_size: int | None) -> None:
    path.write_bytes(_convert(policy, batch_size))


def quantize(policy: Policy, path: Path, batch_size: int | None, kind: str, calibration: list[Arrays]) -> None:
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    if kind == "float16":
        # The converter's own float16 mode would also round the normaliser, and overflow on large constants.
        path.write_bytes(_with_half_weights(model))
    else:
        kept_in_float = {_OP_NAMES[code.builtinCode] for code in model.operatorCodes} - _WEIGHTED_OPS
        path.write_bytes(_convert(policy, batch_size, calibration, sorted(kept_in_float)))


def attach_manifest(path: Path, manifest: str) -> None:
    """Appends a zip archive, which is how LiteRT's own metadata tools attach files. The interpreter ignores it."""
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as attachments:
        attachments.writestr(MANIFEST, manifest)


def _convert(
    policy: Policy,
    batch_size: int | None,
    calibration: list[Arrays] | None = None,
    kept_in_float: list[str] | None = None,
) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        savedmodel_format.save(policy, Path(folder), batch_size)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=[POLICY_SIGNATURE])
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        if calibration is None:
            return converter.convert()
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: iter(calibration)
        # The debugger is the converter's only public way to quantise some operations and not others.
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_ops=kept_in_float)
        debugger = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_options=options)
        return debugger.get_nondebug_quantized_model()


def _with_half_weights(model: Any) -> bytes:
    """Stores kernels as float16, each behind a DEQUANTIZE that the interpreter runs once."""
    graph = model.subgraphs[0]
    weighted = [
        op for op in graph.operators if _OP_NAMES[model.operatorCodes[op.opcodeIndex].builtinCode] in _WEIGHTED_OPS
    ]
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.DEQUANTIZE
    code.version = 3  # the first to take float16
    model.operatorCodes.append(code)
    for index in sorted({int(index) for op in weighted for index in op.inputs[:2]}):
        kernel = graph.tensors[index]
        if (data := model.buffers[kernel.buffer].data) is None:
            continue
        stored, half, widen = schema.BufferT(), schema.TensorT(), schema.OperatorT()
        stored.data = np.frombuffer(bytes(data), np.float32).astype(np.float16).view(np.uint8)
        half.shape, half.type, half.name = kernel.shape, schema.TensorType.FLOAT16, kernel.name + b"_float16"
        half.buffer, kernel.buffer = len(model.buffers), 0  # buffer 0 is the empty one
        widen.opcodeIndex, widen.inputs, widen.outputs = len(model.operatorCodes) - 1, [len(graph.tensors)], [index]
        model.buffers.append(stored)
        graph.tensors.append(half)
        graph.operators.insert(0, widen)
    in_use = {tensor.buffer for tensor in graph.tensors} | {entry.buffer for entry in model.metadata or []}
    for index, buffer in enumerate(model.buffers):
        buffer.data = buffer.data if index in in_use else None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
