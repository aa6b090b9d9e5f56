"""Rebuilds the part of a saved function that an output depends on, without its calls, assertions and variables."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tfrl.export.formats.serving_ops import ATTRIBUTES
from tfrl.export.importers.saver_folder import SaverFolder, failed_to_run, is_random, unconvertible

_PASS_THROUGH = ("Identity", "IdentityN", "ReadVariableOp", "StopGradient", "EnsureShape", "CheckNumerics")
_RESHAPING = ("Reshape", "BroadcastTo", "ExpandDims", "Squeeze")
_MEASURING = ("Shape", "Size", "Rank", "ZerosLike", "OnesLike")  # these read no values
_TRIAL_BATCHES = (2, 3)


@dataclass(eq=False)
class Value:
    """One tensor. What it came to in two trial batches shows its shape, and whether it follows the batch's size."""

    trials: Sequence[np.ndarray]
    reads: frozenset[int] = frozenset()  # the arguments whose values it depends on
    node: Any = None  # None for an argument or a weight
    inputs: Sequence["Value"] = field(default=(), repr=False)
    output: int = 0

    @property
    def is_constant(self) -> bool:
        first, second = self.trials
        return not self.reads and np.array_equal(first, second, equal_nan=first.dtype.kind == "f")

    @property
    def shape(self) -> list[int]:
        """With -1 where it follows the batch."""
        return [size if size == other else -1 for size, other in zip(*(t.shape for t in self.trials), strict=True)]

    def nearest(self, op: str) -> set["Value"]:
        """The last results of `op` on each path from the arguments to this value."""
        found, seen, waiting = set(), set(), [self]
        while waiting:
            if (value := waiting.pop()) not in seen and value.reads and value.node is not None:
                seen.add(value)
                if value.node.op == op:
                    found.add(value)
                else:
                    waiting += value.inputs
        return found


def read_actions(folder: SaverFolder) -> list[Value]:
    arguments = [
        Value(
            [np.zeros([rows, *spec.shape[1:]], spec.dtype.as_numpy_dtype) for rows in _TRIAL_BATCHES], frozenset([at])
        )
        for at, spec in enumerate(folder.arguments)
    ]
    given = arguments + [Value([weight] * len(_TRIAL_BATCHES)) for weight in folder.captured]
    call = _Call(folder.functions, folder.name, given.__getitem__)
    try:
        return [call.result(index) for index in range(len(folder.actions))]
    except RecursionError:
        raise unconvertible("its network is too deep, with hundreds of operations in a row.") from None
    except tf.errors.OpError as error:
        raise failed_to_run(error) from error


class _Call:
    """One call of a saved function. Only what is asked for is read, so a random draw that no action uses is no harm."""

    def __init__(self, functions: dict[str, Any], name: str, argument: Any) -> None:
        self._functions, self._function, self._argument = functions, functions[name], argument
        self._places = {entry.name: index for index, entry in enumerate(self._function.signature.input_arg)}
        self._nodes = {node.name: node for node in self._function.node_def}
        self._value, self._inner_call = cache(self._read_value), cache(self._read_call)

    def result(self, index: int) -> Value:
        return self._value(self._function.ret[self._function.signature.output_arg[index].name])

    def _read_call(self, name: str) -> "_Call":
        node = self._nodes[name]
        return _Call(self._functions, node.attr["f"].func.name, lambda index: self._value(node.input[index]))

    def _read_value(self, reference: str) -> Value:
        if reference in self._places:
            return self._argument(self._places[reference])
        name, result_name, position = reference.split(":")
        node, index = self._nodes[name], int(position)
        if node.op.endswith("PartitionedCall"):
            return self._inner_call(name).result(index)
        if node.op in _PASS_THROUGH:
            return self._value(node.input[index])
        if is_random(node.op):
            raise unconvertible(
                "it samples its actions, and an export is deterministic. Save agent.policy in place of "
                "agent.collect_policy. If that samples too, as SAC's does, save GreedyPolicy(agent.policy)."
            )
        definition = op_def_registry.get(node.op)
        if definition.is_stateful or any("func" in entry.type for entry in definition.attr):
            raise _unsupported(node.op)
        index += [entry.name for entry in definition.output_arg].index(result_name)
        inputs = [self._value(source) for source in node.input if not source.startswith("^")]
        reads = frozenset() if node.op in _MEASURING else frozenset().union(*(value.reads for value in inputs))
        return Value(_try_out(node, inputs, index), reads, node, inputs, index)


def rebuild(results: Sequence[Value], arguments: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """`results` as new operations on `arguments`. Weights become constants, and shapes static but for the batch."""

    @cache
    def tensor_of(value: Value) -> tf.Tensor:
        if value.is_constant:
            return tf.constant(value.trials[0])
        if value.node is None:
            return arguments[min(value.reads)]
        if value.node.op in _RESHAPING and value.shape.count(-1) <= 1:
            source = value.inputs[0]
            if all(old.size == new.size for old, new in zip(source.trials, value.trials, strict=True)):
                return tensor_of(source) if source.shape == value.shape else tf.reshape(tensor_of(source), value.shape)
        if value.node.op not in ATTRIBUTES:
            raise _unsupported(value.node.op)
        return _apply(value.node, [tensor_of(source) for source in value.inputs])[value.output]

    return [tensor_of(result) for result in results]


def _unsupported(op: str) -> Exception:
    hint = "Give a recurrent layer unroll=True." if "While" in op else "Build the network from standard layers."
    return unconvertible(f"exports do not support its operation {op}. {hint}")


def _apply(node: Any, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    """Adds the node's operation to the graph that is being built."""
    attributes = {name: value for name, value in node.attr.items() if not name.startswith("_")}
    return tf.compat.v1.get_default_graph().create_op(node.op, inputs, attrs=attributes).outputs


def _try_out(node: Any, inputs: list[Value], output: int) -> list[np.ndarray]:
    if node.op == "Const":
        return [tf.make_ndarray(node.attr["value"].tensor)] * len(_TRIAL_BATCHES)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        trials = zip(*(value.trials for value in inputs), strict=True)
        results = session.run([_apply(node, [tf.constant(array) for array in trial])[output] for trial in trials])
    return [np.asarray(result) for result in results]
