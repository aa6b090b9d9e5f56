"""Rewrites a .tflite graph of fixed shapes in the types and operations of LiteRT for Microcontrollers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrl.export.formats.litert_editor import OP, TYPE, Editor
from tfrl.runtime.local import converted

_OP_NAMES, _TYPE_NAMES = ({code: name for name, code in vars(kind).items() if name.isupper()} for kind in (OP, TYPE))
_FLOAT_INPUTS = {OP.SELECT_V2: (1, 2), OP.GATHER: (0,)}  # at which these take no integers
_MOST_JOINED = 10  # by one concatenation


class MicroEditor(Editor):
    def narrow_integers(self) -> None:
        """The interpreter has no int64, and cannot cast uint8."""
        for index, tensor in enumerate(self.graph.tensors):
            if tensor.type == TYPE.INT64 and (values := self.constant(index, np.int64)) is not None:
                tensor.buffer = self.add_buffer(converted(values, np.int32))
            tensor.type = {TYPE.INT64: TYPE.INT32, TYPE.UINT8: TYPE.INT16}.get(tensor.type, tensor.type)
        for op in self.graph.operators:
            if self.code_of(op) in (OP.ARG_MAX, OP.ARG_MIN):
                op.builtinOptions.outputType = TYPE.INT32

    def replace_operations(self) -> None:
        rewrites: dict[int, Callable[[Any], None]] = {
            OP.RELU_N1_TO_1: partial(self._clip, low=-1),
            OP.RELU_0_TO_1: partial(self._clip, low=0),
            OP.SELECT: lambda op: self._before(op, OP.SELECT_V2, op.inputs, op.outputs[0]),
            OP.REDUCE_MIN: self._reduce_min,
            OP.ONE_HOT: self._one_hot,
            OP.TILE: self._tile,
        }
        for op in list(self.graph.operators):
            if rewrite := rewrites.get(self.code_of(op)):
                rewrite(op)
                self.graph.operators.remove(op)
            elif self.code_of(op) == OP.CAST and "BOOL" in map(self._kind, [*op.inputs, *op.outputs]):
                self._cast_flags(op)
                self.graph.operators.remove(op)
        for op in list(self.graph.operators):
            if self.code_of(op) == OP.CONCATENATION:
                self._join_in_stages(op)
            elif self.code_of(op) in _FLOAT_INPUTS and self._kind(op.outputs[0]) != "FLOAT32":
                self._in_floats(op)
        used = sorted({op.opcodeIndex for op in self.graph.operators})
        self.model.operatorCodes = [self.model.operatorCodes[index] for index in used]
        for op in self.graph.operators:
            op.opcodeIndex = used.index(op.opcodeIndex)

    def operations(self) -> list[str]:
        return sorted({_OP_NAMES[self.code_of(op)] for op in self.graph.operators})

    def tensors(self) -> dict[str, list[dict[str, str]]]:
        """The names and types of the inputs and outputs, in the order by which the interpreter finds them."""
        found = {}
        for side in ("inputs", "outputs"):
            names = {one.tensorIndex: one.name.decode() for one in getattr(self.model.signatureDefs[0], side)}
            indices = getattr(self.graph, side)
            found[side] = [{"name": names[at], "dtype": self._kind(at).lower()} for at in indices]
        return found

    def _kind(self, index: int) -> str:
        return _TYPE_NAMES[self.graph.tensors[index].type]

    def _shape(self, index: int) -> list[int]:
        shape = self.graph.tensors[index].shape
        return [] if shape is None else list(map(int, shape))

    def _new(self, kind: str, shape: Sequence[int], values: np.ndarray | None = None) -> int:
        index = self.add_tensor(self.graph.outputs[0], kind, values)
        self.graph.tensors[index].shape, self.graph.tensors[index].shapeSignature = list(shape), None
        return index

    def _fixed(self, values: np.ndarray) -> int:
        return self._new(values.dtype.name.upper(), values.shape, values)

    def _before(self, op: Any, code: int, sources: Sequence[int], result: int, options: Any = None) -> Any:
        """Adds an operation, and returns its result."""
        added = self.insert(self.graph.operators.index(op), code, 1, sources, result)
        if options:
            added.builtinOptions = options
            added.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        return result

    def _clip(self, op: Any, low: float) -> None:
        (source,), bounds = op.inputs, [self._fixed(np.array(bound, np.float32)) for bound in (low, 1)]
        raised = self._before(op, OP.MAXIMUM, [source, bounds[0]], self.add_tensor(source, "FLOAT32"))
        self._before(op, OP.MINIMUM, [raised, bounds[1]], op.outputs[0])

    def _reduce_min(self, op: Any) -> None:
        (source, axes), (result,) = op.inputs, op.outputs
        negated = self._before(op, OP.NEG, [source], self.add_tensor(source, "FLOAT32"))
        largest = self._before(
            op, OP.REDUCE_MAX, [negated, axes], self.add_tensor(result, "FLOAT32"), op.builtinOptions
        )
        self._before(op, OP.NEG, [largest], result)

    def _cast_flags(self, op: Any) -> None:
        """Older interpreters cannot cast to or from bool. They log that, and go on with whatever was in memory."""
        (source,), (result,) = op.inputs, op.outputs
        if self._kind(result) == "BOOL":
            self._before(op, OP.NOT_EQUAL, [source, self._fixed(np.zeros((), self._kind(source).lower()))], result)
        else:
            choices = [self._fixed(np.full(self._shape(result), one, self._kind(result).lower())) for one in (1, 0)]
            self._before(op, OP.SELECT_V2, [source, *choices], result)

    def _one_hot(self, op: Any) -> None:
        (indices, _, on, off), (result,) = op.inputs, op.outputs
        shape, axis = self._shape(result), op.builtinOptions.axis % len(self._shape(result))
        column = [1 if at == axis else size for at, size in enumerate(shape)]
        spread = self._before(
            op, OP.RESHAPE, [indices, self._fixed(np.array(column, np.int32))], self._new("INT32", column)
        )
        codes = np.arange(shape[axis], dtype=np.int32).reshape(-1, *[1] * (len(shape) - axis - 1))
        is_hot = self._before(op, OP.EQUAL, [spread, self._fixed(codes)], self._new("BOOL", shape))
        self._before(op, OP.SELECT_V2, [is_hot, on, off], result)

    def _tile(self, op: Any) -> None:
        source, (result,) = op.inputs[0], op.outputs
        shape, wanted = self._shape(source), self._shape(result)
        for axis in [axis for axis, size in enumerate(wanted) if size != shape[axis]] or [0]:
            places, shape[axis] = self._fixed(np.arange(wanted[axis], dtype=np.int32) % shape[axis]), wanted[axis]
            tiled = result if shape == wanted else self._new(self._kind(result), shape)
            source = self._before(op, OP.GATHER, [source, places], tiled, schema.GatherOptionsT(axis=axis))

    def _join_in_stages(self, op: Any) -> None:
        while len(op.inputs) > _MOST_JOINED:
            parts, axis = op.inputs[:_MOST_JOINED], op.builtinOptions.axis
            shape, options = self._shape(parts[0]), schema.ConcatenationOptionsT(axis=axis)
            shape[axis] = sum(self._shape(part)[axis] for part in parts)
            joined = self._before(op, OP.CONCATENATION, parts, self._new(self._kind(parts[0]), shape), options)
            op.inputs = [joined, *op.inputs[_MOST_JOINED:]]

    def _in_floats(self, op: Any) -> None:
        op.inputs, (result,) = list(op.inputs), op.outputs
        for slot in _FLOAT_INPUTS[self.code_of(op)]:
            op.inputs[slot] = self._before(op, OP.CAST, [op.inputs[slot]], self.add_tensor(op.inputs[slot], "FLOAT32"))
        op.outputs = [self.add_tensor(result, "FLOAT32")]
        self.insert(self.graph.operators.index(op) + 1, OP.CAST, 1, op.outputs, result)
