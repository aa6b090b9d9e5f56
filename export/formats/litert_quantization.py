"""Quantises the matrix products of a .tflite file, and nothing else.

The converter cannot: its float16 mode rounds the normaliser too, and its int8 mode, even with other operations
denied, gives the scores the scale of the constant that masks them.
"""

from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter as litert

from tfrl.export.formats.litert_editor import OP, Editor
from tfrl.runtime.local import converted
from tfrl.specs.spaces import Arrays

# The weighted operations, and the version of each that takes int8 in the form written here.
_INT8_VERSIONS = {OP.FULLY_CONNECTED: 12, OP.BATCH_MATMUL: 2, OP.CONV_2D: 3}


def quantize(path: Path, kind: str, calibration: list[Arrays], one_scale_for_dense: bool = False) -> None:
    """Microcontrollers' kernels for Xtensa, and all from before May 2024, take a dense layer's first scale for all."""
    editor = _Quantizer(path.read_bytes())
    if kind == "float16":
        editor.halve_kernels()
    else:
        editor.use_int8(calibration, {OP.BATCH_MATMUL, *[OP.FULLY_CONNECTED] * one_scale_for_dense})
    path.write_bytes(editor.packed())


class _Quantizer(Editor):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._content = content
        self._weighted = [op for op in self.graph.operators if self.code_of(op) in _INT8_VERSIONS]

    def halve_kernels(self) -> None:
        """Each float16 kernel is widened by a DEQUANTIZE, which the interpreter runs once."""
        for index in sorted({int(index) for op in self._weighted for index in op.inputs[:2]}):
            if (kernel := self.constant(index)) is not None:
                half = self.add_tensor(index, "FLOAT16", kernel.astype(np.float16))
                self.graph.tensors[index].buffer = 0  # the empty one
                self.insert(0, OP.DEQUANTIZE, 3, [half], index)

    def use_int8(self, calibration: list[Arrays], with_one_scale: set[int]) -> None:
        """Follows LiteRT's 8-bit specification: symmetric kernels, int32 biases, activations with a zero point."""
        ranges = self._ranges(calibration)
        for op in self._weighted:
            code, inputs, scales = self.code_of(op), [int(index) for index in op.inputs], []
            for slot, index in enumerate(inputs[:2]):
                if (kernel := self.constant(index)) is None:
                    inputs[slot], scale = self._add_activation(index, ranges[index])
                    self.insert(self.graph.operators.index(op), OP.QUANTIZE, 1, [index], inputs[slot])
                else:
                    channels = kernel.reshape(1 if code in with_one_scale else len(kernel), -1)
                    scale = np.maximum(np.abs(channels).max(1), 1e-6) / 127
                    inputs[slot] = self.add_tensor(
                        index, "INT8", np.round(channels / scale[:, None]).astype(np.int8), scale
                    )
                scales.append(scale)
            if len(inputs) > 2 and inputs[2] >= 0:
                scale = scales[0] * scales[1]
                bias = np.clip(np.round(self.constant(inputs[2]) / scale), -(2**30), 2**30).astype(np.int32)
                inputs[2] = self.add_tensor(inputs[2], "INT32", bias, scale)
            output = int(op.outputs[0])
            op.inputs, op.outputs = inputs, [self._add_activation(output, ranges[output])[0]]
            self.insert(self.graph.operators.index(op) + 1, OP.DEQUANTIZE, 2, op.outputs, output)
            described = self.model.operatorCodes[op.opcodeIndex]
            described.version = max(described.version, _INT8_VERSIONS[code])

    def _ranges(self, calibration: list[Arrays]) -> dict[int, tuple[float, float]]:
        """The extremes of the weighted operations' inputs and outputs, widened to hold 0."""
        interpreter = litert.Interpreter(model_content=self._content, experimental_preserve_all_tensors=True)
        run = interpreter.get_signature_runner()
        ranges = {int(index): (0.0, 1e-6) for op in self._weighted for index in (*op.inputs[:2], *op.outputs)}
        for inputs in calibration:
            run(**{name: converted(inputs[name], one["dtype"]) for name, one in run.get_input_details().items()})
            for index, (low, high) in ranges.items():
                values = interpreter.get_tensor(index)
                ranges[index] = min(low, float(values.min())), max(high, float(values.max()))
        return ranges

    def _add_activation(self, like: int, extremes: tuple[float, float]) -> tuple[int, np.ndarray]:
        scale = np.array([(extremes[1] - extremes[0]) / 255])
        return self.add_tensor(like, "INT8", None, scale, round(-128 - extremes[0] / scale[0])), scale
