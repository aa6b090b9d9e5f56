"""Writes the SavedModel and its warm-up records, and runs it the way TF Serving does."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfrl.export.formats.job import Job
from tfrl.export.formats.plain_path import under_plain_path
from tfrl.export.formats.serving_ops import unsupported_ops
from tfrl.policy.model import Policy
from tfrl.policy.tracing import as_function
from tfrl.runtime import wire
from tfrl.runtime.manifest import DESCRIPTION_SIGNATURE, FILES, POLICY_SIGNATURE
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, VerificationError

WARMUP = Path("assets.extra", "tf_serving_warmup_requests")


def save(function: Any, folder: Path, description: str = "", extend: Callable[[tf.Module], None] | None = None) -> None:
    traced = function.get_concrete_function()
    text = np.frombuffer(description.encode(), np.uint8)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64, "rows")], autograph=False)
    def describe(rows: tf.Tensor) -> dict[str, tf.Tensor]:
        # One copy for each row, because a batching server splits every output along the batch.
        return {DESCRIPTION_SIGNATURE: tf.gather(text[None], tf.zeros_like(rows))}

    module = tf.Module()
    module.weights = list(traced.variables)  # Keras 3 layers would be saved without their variables
    if extend:
        extend(module)
    tf.saved_model.save(module, str(folder), signatures={POLICY_SIGNATURE: traced, DESCRIPTION_SIGNATURE: describe})
    for empty in [path for path in folder.iterdir() if path.is_dir() and not any(path.iterdir())]:
        empty.rmdir()


def write(policy: Policy, job: Job) -> dict[str, Any]:
    folder, extend = job.folder, None
    if "tf-agents" in job.formats:
        from tfrl.export.formats import tf_agents_format  # needs its extra

        extend = partial(tf_agents_format.extend, policy=policy, folder=folder)
    save(_with_shape_checks(as_function(policy, job.batch_size)), folder, job.description, extend)
    (folder / WARMUP).parent.mkdir()
    # One row, since a server that batches does not start if a record exceeds its max_batch_size.
    request = wire.predict_request({"name": folder.parent.name, "signature_name": POLICY_SIGNATURE}, job.sample(1))
    with tf.io.TFRecordWriter(str(folder / WARMUP)) as records:
        records.write(wire.message("PredictionLog")(predict_log={"request": request}).SerializeToString())
    graph = SavedModel.FromString((folder / FILES["savedmodel"]).read_bytes()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    if any("Random" in node.op for node in nodes):
        raise VerificationError("It draws random numbers even outside training. Export only to onnx.")
    if problems := unsupported_ops(nodes):
        raise VerificationError(f"A stock TF Serving cannot run {', '.join(problems)}. Export only to onnx or litert.")
    return {"ops": sorted({node.op for node in nodes})}


def _with_shape_checks(function: Any) -> Any:
    """TF Serving checks no shapes, and the graph would broadcast one reading to all, or one state to every row."""
    signature = function.input_signature

    def act(*given: tf.Tensor) -> Any:
        tensors = [
            tf.raw_ops.EnsureShape(input=tensor, shape=spec.shape, name=f"shape_of_{spec.name}")
            for tensor, spec in zip(given, signature, strict=True)
        ]
        checks = []
        if len(tensors) > 1:
            rows = tf.stack([tf.raw_ops.Shape(input=tensor)[0] for tensor in tensors])
            message = f"{', '.join(spec.name for spec in signature)} must have the same number of rows, but have"
            checks.append(tf.raw_ops.Assert(condition=tf.reduce_all(tf.equal(rows, rows[0])), data=[message, rows]))
        with tf.control_dependencies(checks):
            return function.python_function(*map(tf.identity, tensors))

    return tf.function(act, input_signature=signature, autograph=False)


class SessionModel:
    """A SavedModel in a Session, as TF Serving loads it. `tf.saved_model.load` accepts some that it cannot."""

    def __init__(self, folder: Path) -> None:
        with tf.Graph().as_default():
            self.session = tf.compat.v1.Session()
            try:
                with under_plain_path(folder) as copy:
                    self.meta_graph: Any = tf.compat.v1.saved_model.load(self.session, ["serve"], str(copy))
            except (OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
                raise InputError(f"TensorFlow cannot load {folder}: {error}") from error

    def __call__(self, inputs: Arrays, signature_name: str = POLICY_SIGNATURE) -> Arrays:
        signature = self.meta_graph.signature_def[signature_name]
        feed = {tensor.name: inputs[name] for name, tensor in signature.inputs.items()}
        try:
            return self.session.run({name: tensor.name for name, tensor in signature.outputs.items()}, feed)
        except tf.errors.OpError as error:
            raise VerificationError(f"it cannot run in a Session: {' '.join(error.message.split())[:300]}") from error
