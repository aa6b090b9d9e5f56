"""Writes, quantises and annotates `model.onnx`."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnxruntime import quantization

from tfrl.export.formats.job import Job
from tfrl.policy.model import Policy
from tfrl.policy.tracing import as_function
from tfrl.runtime.integrity import BLANK_CHECKSUM
from tfrl.runtime.local import ONNX_MANIFEST_KEY, ONNX_VECTORS_KEY
from tfrl.runtime.manifest import FILES
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import VerificationError

OPSET = 17
_WEIGHTED_OPS = ["MatMul", "Gemm", "Conv"]  # all else, normalisation included, stays in float32


def write(policy: Policy, job: Job) -> dict[str, Any]:
    function = inner = as_function(policy, job.batch_size)
    # tf2onnx fails on a tensor from outside the trace that no output needs, such as an activity regulariser's factor.
    if any(outer.dtype != tf.resource for outer in inner.get_concrete_function().captured_inputs):
        function = tf.function(lambda *tensors: inner(*tensors), inner.input_signature, autograph=False)
    handlers: dict[str, Any] = {"SelectV2": (_as_where, []), "Erfc": (_as_one_less_erf, [])}
    model, _ = tf2onnx.convert.from_function(
        function, function.input_signature, opset=OPSET, custom_op_handlers=handlers
    )
    # tf2onnx leaves an operation that it cannot translate in the graph, without a word.
    if lacking := sorted({node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}):
        raise VerificationError(f"ONNX has no counterpart of TensorFlow's {', '.join(lacking)}. Use another format.")
    _store_captured_constants(model, function.get_concrete_function().graph)
    for value in (*model.graph.input, *model.graph.output):
        shape = value.type.tensor_type.shape
        if job.batch_size is None and shape.dim:
            shape.dim[0].dim_param = "batch"
    model.graph.doc_string = ""
    onnx.save(model, job.folder / FILES["onnx"])
    return {"opset": OPSET}


def quantize(path: Path, kind: str, calibration: list[Arrays]) -> None:
    if kind == "float16":
        onnx.save(_with_half_weights(onnx.load(path)), path)
        return
    # Static: dynamic quantisation takes its scale from the whole batch, so rows would affect each other.
    quantization.quantize_static(
        path,
        path,
        _Calibration(calibration),
        op_types_to_quantize=_WEIGHTED_OPS,
        per_channel=all(len(stored.dims) != 3 for stored in onnx.load(path).graph.initializer),  # not a team's stack
        extra_options={
            "OpTypesToExcludeOutputQuantization": _WEIGHTED_OPS,
            # TensorRT takes only int8 with a zero point of 0, and no int32 bias.
            "ActivationSymmetric": True,
            "QuantizeBias": False,
        },
    )


def attach(path: Path, manifest: str, test_vectors: bytes) -> None:
    model = onnx.load(path)
    attachments = {ONNX_MANIFEST_KEY: manifest, ONNX_VECTORS_KEY: base64.b64encode(test_vectors).decode()}
    onnx.helper.set_model_props(model, attachments)
    # Protobuf merges messages that follow each other, so this puts the checksum at the file's end.
    ending = onnx.ModelProto(metadata_props=[{"key": "tfrl_checksum", "value": BLANK_CHECKSUM}])
    path.write_bytes(model.SerializeToString() + ending.SerializeToString())


def _store_captured_constants(model: onnx.ModelProto, traced: Any) -> None:
    """tf2onnx takes a tensor that a layer made outside the trace for one more input."""
    captured = {inner.name: outer for outer, inner in traced.captures}
    for value in [value for value in model.graph.input if value.name in captured]:
        model.graph.input.remove(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(captured[value.name]), value.name))


def _as_where(graph: Any, node: Any, name: str, arguments: Any) -> Any:
    """tf2onnx would write `tf.where` as a product and a sum, through which the NaN of an invalid row leaks."""
    node.type = "Where"
    return node


def _as_one_less_erf(graph: Any, node: Any, name: str, arguments: Any) -> Any:
    """ONNX has no Erfc, which Keras's GELU uses."""
    one = graph.make_const(tf2onnx.utils.make_name("one"), np.array(1, np.float32))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
    return node


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, batches: list[Arrays]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> Arrays | None:
        return next(self._batches, None)


def _with_half_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Stores kernels as float16, each behind a cast that the runtime folds when it loads the file."""
    kernels = {name for node in model.graph.node if node.op_type in _WEIGHTED_OPS for name in node.input[:2]}
    for stored in model.graph.initializer:
        if (name := stored.name) in kernels:
            half = onnx.numpy_helper.to_array(stored).astype(np.float16)
            stored.CopyFrom(onnx.numpy_helper.from_array(half, f"{name}_float16"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [stored.name], [name], to=onnx.TensorProto.FLOAT))
    return model
