"""A policy as one TensorFlow graph: for converters, and for playing episodes from Python."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.policy.model import Policy
from tfrl.specs.spaces import Arrays
from tfrl.tensors.calls import fast_call
from tfrl.tensors.rollout import Tensors


def as_function(policy: Policy, batch_size: int | None = None) -> Any:
    """A `tf.function` without XLA, whose `input_signature` has the contract's named tensors."""
    inputs = policy.contract.inputs
    signature = [tf.TensorSpec([batch_size, *info.shape], info.dtype, name) for name, info in inputs.items()]

    def act(*tensors: tf.Tensor) -> Tensors:
        return policy(dict(zip(inputs, tensors, strict=True)))

    return tf.function(act, input_signature=signature, autograph=False)


class TracedPolicy:
    """From named arrays to named arrays, as every exported format is. It follows the model's present weights."""

    def __init__(self, policy: Policy) -> None:
        self.contract, self._graph = policy.contract, fast_call(as_function(policy))

    def __call__(self, inputs: Arrays) -> Arrays:
        outputs = self._graph(*(np.asarray(inputs[name], info.dtype) for name, info in self.contract.inputs.items()))
        return {name: value.numpy() for name, value in outputs.items()}
