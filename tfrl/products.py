"""Matrix products and convolutions, arranged so that XLA's CPU backend finds its fast kernels for them."""

import itertools
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

_LARGE_BATCH = 64


def product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`inputs @ kernel`."""
    if (inputs.shape[-2] or 0) < _LARGE_BATCH or not _is_compiling_for_cpu():
        return inputs @ kernel
    return _product(inputs, tf.convert_to_tensor(kernel))


@tf.custom_gradient
def _product(inputs: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """The fast kernels take no transposed left side, so the gradient transposes its thinner side beforehand."""

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for_inputs = tf.matmul(upstream, kernel, transpose_b=True)
        if inputs.shape[-1] <= upstream.shape[-1]:
            return for_inputs, _pinned(tf.linalg.matrix_transpose(inputs)) @ upstream
        return for_inputs, tf.linalg.matrix_transpose(_pinned(_pinned(tf.linalg.matrix_transpose(upstream)) @ inputs))

    return inputs @ kernel, gradients


def convolution(images: tf.Tensor, kernel: tf.Tensor, side: int, stride: int) -> tf.Tensor:
    """Without padding. `kernel` is [side * side * depth, channels], and `stride` divides `side`."""
    batch, height, width, depth = images.shape
    if not _is_compiling_for_cpu():
        return tf.nn.conv2d(images, tf.reshape(kernel, [side, side, depth, -1]), stride, "VALID")
    # XLA's own gradient of a convolution is a hundred times slower. In blocks of one stride, a patch is a few slices.
    reach, rows, columns = side // stride, height // stride, width // stride
    blocks = tf.reshape(images[:, : rows * stride, : columns * stride], [batch, rows, stride, columns, stride * depth])
    blocks = _pinned(tf.reshape(tf.transpose(blocks, [0, 1, 3, 2, 4]), [batch, rows, columns, -1]))
    rows, columns = rows - reach + 1, columns - reach + 1
    shifts = itertools.product(range(reach), repeat=2)
    patches = tf.concat([blocks[:, down : down + rows, right : right + columns] for down, right in shifts], -1)
    in_blocks = tf.transpose(tf.reshape(kernel, [reach, stride, reach, -1]), [0, 2, 1, 3])
    flat = product(tf.reshape(patches, [batch * rows * columns, -1]), tf.reshape(in_blocks, kernel.shape))
    return tf.reshape(flat, [batch, rows, columns, -1])


@tf.custom_gradient
def _pinned(values: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Keeps XLA from folding a transposition into what reads it."""
    return xla.optimization_barrier(values)[0], lambda upstream: upstream


def _is_compiling_for_cpu() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None and not tf.config.get_visible_devices("GPU")
