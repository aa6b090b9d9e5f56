"""Changes the tensors and operations of a .tflite file."""

import copy
from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

OP, TYPE = schema.BuiltinOperator, schema.TensorType


class Editor:
    """Tensors are named by their indices."""

    def __init__(self, content: bytes) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(content, 0)
        self.graph = self.model.subgraphs[0]

    def code_of(self, op: Any) -> int:
        return self.model.operatorCodes[op.opcodeIndex].builtinCode

    def constant(self, index: int, dtype: type = np.float32) -> Any:
        tensor = self.graph.tensors[index]
        data = self.model.buffers[tensor.buffer].data
        return None if data is None else np.frombuffer(bytes(data), dtype).reshape(tensor.shape)

    def add_buffer(self, values: np.ndarray) -> int:
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return len(self.model.buffers) - 1

    def add_tensor(
        self,
        like: int,
        kind: str,
        values: np.ndarray | None = None,
        scale: np.ndarray | None = None,
        zero_point: int = 0,
    ) -> int:
        tensor = copy.copy(self.graph.tensors[like])
        tensor.name, tensor.type = kind.encode(), getattr(TYPE, kind)
        tensor.buffer = 0 if values is None else self.add_buffer(values)  # the first is the empty one
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale.tolist(), zeroPoint=[zero_point] * len(scale)
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def insert(self, place: int, code: int, version: int, sources: Sequence[int], result: int) -> Any:
        codes = self.model.operatorCodes
        if code not in [known.builtinCode for known in codes]:
            short = min(code, OP.PLACEHOLDER_FOR_GREATER_OP_CODES)
            codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=short, builtinCode=code, version=version))
        index = [known.builtinCode for known in codes].index(code)
        self.graph.operators.insert(place, schema.OperatorT(opcodeIndex=index, inputs=list(sources), outputs=[result]))
        return self.graph.operators[place]

    def packed(self) -> bytes:
        read = {int(index) for op in self.graph.operators for index in op.inputs}
        for index, tensor in enumerate(self.graph.tensors):
            tensor.buffer = tensor.buffer if index in read else 0
        in_use = {holder.buffer for holder in (*self.graph.tensors, *(self.model.metadata or []))}
        for index, buffer in enumerate(self.model.buffers):
            buffer.data = buffer.data if index in in_use else None
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())
