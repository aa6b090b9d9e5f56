"""Keeps a GPU from rounding the policy where the files are not rounded."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def full_float32() -> Iterator[None]:
    """By default, Ampere and later GPUs multiply float32 matrices in TF32, with 10 bits of precision."""
    import tensorflow as tf  # a device that verifies other formats has none

    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
