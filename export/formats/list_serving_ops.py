"""Prints `serving_ops.txt`. Run it as a script under the TensorFlow that the newest TF Serving image is built on."""

import re

import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session as session

_RANDOM_OR_PYTHON = re.compile(
    "Random|Rng|Sampl|Shuffle|Multinomial|TruncatedNormal|Stochastic|Fractional|Stateful(Uniform|Standard)|PyFunc"
)

if __name__ == "__main__":
    print(
        f"# The operations of TensorFlow {tf.__version__} with their attributes, less what is random or calls Python."
    )
    registry = op_def_pb2.OpList.FromString(session.TF_GetBuffer(session.TF_GetAllOpList()))
    for op in sorted(registry.op, key=lambda op: op.name):
        if not _RANDOM_OR_PYTHON.search(op.name):
            print(op.name, *(attribute.name for attribute in op.attr))
