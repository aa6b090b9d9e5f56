"""Quantises the matrix products of a .tflite file, and nothing else.

The converter cannot: its float16 mode rounds the normaliser too, and its int8 mode, even with other operations
denied, gives the scores the scale of the constant that masks them.
"""

import copy
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

from tfrl.specs.spaces import Arrays

_OP = schema.BuiltinOperator
# The weighted operations, and the version of each that takes int8 in the form written here.
_INT8_VERSIONS = {_OP.FULLY_CONNECTED: 12, _OP.BATCH_MATMUL: 2, _OP.CONV_2D: 3}


def quantize(path: Path, kind: str, calibration: list[Arrays]) -> None:
    editor = _Editor(path.read_bytes())
    if kind == "float16":
        editor.halve_kernels()
    else:
        editor.use_int8(calibration)
    path.write_bytes(editor.packed())


class _Editor:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._model = schema.ModelT.InitFromPackedBuf(content, 0)
        self._graph = self._model.subgraphs[0]
        self._weighted = [op for op in self._graph.operators if self._code_of(op) in _INT8_VERSIONS]

    def halve_kernels(self) -> None:
        """Each float16 kernel is widened by a DEQUANTIZE, which the interpreter runs once."""
        for index in sorted({int(index) for op in self._weighted for index in op.inputs[:2]}):
            if (kernel := self._constant(index)) is not None:
                half = self._add_tensor(index, "FLOAT16", kernel.astype(np.float16))
                self._graph.tensors[index].buffer = 0  # the empty one
                self._insert(0, _OP.DEQUANTIZE, 3, half, index)

    def use_int8(self, calibration: list[Arrays]) -> None:
        """Follows LiteRT's 8-bit specification: symmetric kernels, int32 biases, activations with a zero point."""
        ranges = self._ranges(calibration)
        for op in self._weighted:
            code, inputs, scales = self._code_of(op), [int(index) for index in op.inputs], []
            for slot, index in enumerate(inputs[:2]):
                if (kernel := self._constant(index)) is None:
                    inputs[slot], scale = self._add_activation(index, ranges[index])
                    self._insert(self._graph.operators.index(op), _OP.QUANTIZE, 1, index, inputs[slot])
                else:
                    channels = kernel.reshape(1 if code == _OP.BATCH_MATMUL else len(kernel), -1)
                    scale = np.maximum(np.abs(channels).max(1), 1e-6) / 127
                    inputs[slot] = self._add_tensor(
                        index, "INT8", np.round(channels / scale[:, None]).astype(np.int8), scale
                    )
                scales.append(scale)
            if len(inputs) > 2 and inputs[2] >= 0:
                scale = scales[0] * scales[1]
                bias = np.clip(np.round(self._constant(inputs[2]) / scale), -(2**30), 2**30).astype(np.int32)
                inputs[2] = self._add_tensor(inputs[2], "INT32", bias, scale)
            output = int(op.outputs[0])
            op.inputs, op.outputs = inputs, [self._add_activation(output, ranges[output])[0]]
            self._insert(self._graph.operators.index(op) + 1, _OP.DEQUANTIZE, 2, op.outputs[0], output)
            described = self._model.operatorCodes[op.opcodeIndex]
            described.version = max(described.version, _INT8_VERSIONS[code])

    def packed(self) -> bytes:
        read = {int(index) for op in self._graph.operators for index in op.inputs}
        for index, tensor in enumerate(self._graph.tensors):
            tensor.buffer = tensor.buffer if index in read else 0
        in_use = {holder.buffer for holder in (*self._graph.tensors, *(self._model.metadata or []))}
        for index, buffer in enumerate(self._model.buffers):
            buffer.data = buffer.data if index in in_use else None
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _ranges(self, calibration: list[Arrays]) -> dict[int, tuple[float, float]]:
        """The extremes of the weighted operations' inputs and outputs, widened to hold 0."""
        interpreter = litert.Interpreter(model_content=self._content, experimental_preserve_all_tensors=True)
        run = interpreter.get_signature_runner()
        ranges = {int(index): (0.0, 1e-6) for op in self._weighted for index in (*op.inputs[:2], *op.outputs)}
        for inputs in calibration:
            run(**inputs)
            for index, (low, high) in ranges.items():
                values = interpreter.get_tensor(index)
                ranges[index] = min(low, float(values.min())), max(high, float(values.max()))
        return ranges

    def _code_of(self, op: Any) -> int:
        return self._model.operatorCodes[op.opcodeIndex].builtinCode

    def _constant(self, index: int) -> Any:
        tensor = self._graph.tensors[index]
        data = self._model.buffers[tensor.buffer].data
        return None if data is None else np.frombuffer(bytes(data), np.float32).reshape(tensor.shape)

    def _add_activation(self, like: int, extremes: tuple[float, float]) -> tuple[int, np.ndarray]:
        scale = np.array([(extremes[1] - extremes[0]) / 255])
        return self._add_tensor(like, "INT8", None, scale, round(-128 - extremes[0] / scale[0])), scale

    def _add_tensor(
        self, like: int, kind: str, values: np.ndarray | None, scale: np.ndarray | None = None, zero_point: int = 0
    ) -> int:
        tensor = copy.copy(self._graph.tensors[like])
        tensor.name, tensor.type, tensor.buffer = kind.encode(), getattr(schema.TensorType, kind), 0
        if values is not None:
            tensor.buffer = len(self._model.buffers)
            self._model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=[zero_point] * len(scale)
            )
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _insert(self, place: int, code: int, version: int, source: int, result: int) -> None:
        codes = self._model.operatorCodes
        if code not in [known.builtinCode for known in codes]:
            codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code, version=version))
        index = [known.builtinCode for known in codes].index(code)
        self._graph.operators.insert(place, schema.OperatorT(opcodeIndex=index, inputs=[source], outputs=[result]))
