"""Reads a folder of TF-Agents' `PolicySaver` as data. `tf.saved_model.load` would run the folder's own graphs."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2, trackable_object_graph_pb2
from tensorflow.python.framework import op_def_registry
from tensorflow.python.saved_model import nested_structure_coder

from tfrl.export.formats.plain_path import under_plain_path
from tfrl.runtime.manifest import FILES
from tfrl.support.errors import InputError

# Any other operation with side effects could touch files or the network.
_HARMLESS = ("ReadVariableOp", "ResourceGather", "StatefulPartitionedCall", "Assert", "If", "While")


def unconvertible(reason: str) -> InputError:
    return InputError(f"This TF-Agents policy cannot be converted: {reason}")


def failed_to_run(error: tf.errors.OpError) -> InputError:
    cause = error.message.rpartition("\nNode: ")[2]  # what comes before it is a stack trace
    return unconvertible(f"TensorFlow cannot run it: {' '.join(cause.split())[-300:]}")


def is_random(op: str) -> bool:
    return any(word in op for word in ("Random", "Multinomial", "TruncatedNormal"))


class SaverFolder:
    """The saved `action` function. Its arguments are a time step's tensors, in order, and then `captured`."""

    def __init__(self, path: Path) -> None:
        try:
            with under_plain_path(path) as copy:
                self._read(copy)
        except (OSError, DecodeError, LookupError, ValueError, tf.errors.OpError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{path} is damaged, or PolicySaver.save did not write it ({str(error)[:200]}). Save it again."
            ) from error

    def __call__(self, arguments: list[np.ndarray]) -> list[np.ndarray]:
        """The actions, as TensorFlow itself computes them."""
        try:
            session, placeholders, actions = self._session
            return session.run(actions, dict(zip(placeholders, arguments, strict=True)))
        except tf.errors.OpError as error:
            raise failed_to_run(error) from error

    def _read(self, path: Path) -> None:
        meta = saved_model_pb2.SavedModel.FromString((path / FILES["savedmodel"]).read_bytes()).meta_graphs[0]
        objects = meta.object_graph_def
        children = {child.local_name: child.node_id for child in objects.nodes[0].children}
        self.name = objects.nodes[children["action"]].function.concrete_functions[0]
        saved = objects.concrete_functions[self.name]
        self._read_signature(saved)
        library = {function.signature.name: function for function in meta.graph_def.library.function}
        self.functions = _checked_functions(self.name, library)
        self._versions = meta.graph_def.versions

        checkpoint = tf.train.load_checkpoint(str(path / "variables" / "variables"))
        stored = trackable_object_graph_pb2.TrackableObjectGraph.FromString(
            checkpoint.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
        )
        constants = {node.name: node.attr["value"].tensor for node in meta.graph_def.node if node.op == "Const"}

        def value_of(index: int) -> np.ndarray:
            node = objects.nodes[index]
            if node.HasField("variable"):
                return np.asarray(checkpoint.get_tensor(stored.nodes[index].attributes[0].checkpoint_key))
            if node.HasField("constant"):
                return tf.make_ndarray(constants[node.constant.operation])
            raise unconvertible("it uses a lookup table or a file. Do that step in the environment.")

        self.captured = [value_of(index) for index in saved.bound_inputs]
        self.train_step = int(value_of(children["train_step"]))

    def _read_signature(self, saved: Any) -> None:
        (self.time_step, *others), _ = nested_structure_coder.decode_proto(saved.canonicalized_input_signature)
        if getattr(self.time_step, "_fields", ()) != ("step_type", "reward", "discount", "observation"):
            raise unconvertible("it does not take time steps. Save it without input_fn_and_spec.")
        if any(isinstance(entry, tf.TensorSpec) for entry in tf.nest.flatten(others)):
            raise unconvertible("it is recurrent, and only policies without state are converted.")
        self.arguments: list[tf.TensorSpec] = tf.nest.flatten(self.time_step)
        if not all(isinstance(spec, tf.TensorSpec) and spec.shape[1:].is_fully_defined() for spec in self.arguments):
            raise unconvertible("its observations are sparse, ragged or of no fixed size.")
        if self.time_step.step_type.shape[0] is not None:
            raise unconvertible("it was saved for one batch size. Save it with PolicySaver(policy, batch_size=None).")
        self.actions: list[tf.TensorSpec] = tf.nest.flatten(
            nested_structure_coder.decode_proto(saved.output_signature)[0]
        )

    @cached_property
    def _session(self) -> tuple[Any, list[tf.Tensor], list[tf.Tensor]]:
        signature = self.functions[self.name].signature
        graph = tf.compat.v1.GraphDef(versions=self._versions, library={"function": self.functions.values()})
        names = [f"argument{index}" for index in range(len(signature.input_arg))]
        for name, argument in zip(names, signature.input_arg, strict=True):
            graph.node.add(name=name, op="Placeholder").attr["dtype"].type = argument.type
        graph.node.add(name="call", op=self.name, input=names)
        with tf.Graph().as_default():
            placeholders = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in self.arguments]
            captured = [
                tf.Variable(value).handle if argument.type == tf.resource else tf.constant(value)
                for value, argument in zip(self.captured, signature.input_arg[len(placeholders) :], strict=True)
            ]
            (call,) = tf.import_graph_def(graph, dict(zip(names, placeholders + captured, strict=True)), ["call"])
            session = tf.compat.v1.Session()
            session.run(tf.compat.v1.global_variables_initializer())
        return session, placeholders, call.outputs[: len(self.actions)]


def _checked_functions(name: str, library: dict[str, Any]) -> dict[str, Any]:
    """The function `name` and all that it can call, none of which does more than compute."""
    reached, waiting = {}, [name]
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached[name] = library[name]
            for node in library[name].node_def:
                _check_only_computes(node.op)
                waiting += _callees(node)
    return reached


def _callees(node: Any) -> Iterator[str]:
    for value in node.attr.values():
        yield from (function.name for function in (value.func, *value.list.func) if function.name)


def _check_only_computes(op: str) -> None:
    if "PyFunc" in op:
        raise unconvertible("it calls Python through py_func, which no file can hold. Use TensorFlow's operations.")
    if op.startswith("LookupTable"):
        raise unconvertible("it uses a lookup table. Do that step in the environment.")
    if (definition := op_def_registry.get(op)) is None:
        raise unconvertible(f"TensorFlow has no operation {op}. Build the network from standard layers.")
    if definition.is_stateful and op not in _HARMLESS and not is_random(op):
        raise unconvertible(f"its operation {op} has side effects. Save a policy that only computes its action.")
