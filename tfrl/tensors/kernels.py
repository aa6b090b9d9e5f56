"""Operations that are rearranged where XLA's CPU backend is slow at them. Elsewhere, as in exports, they stay plain."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

_LARGE_BATCH = 32
_OVERRIDDEN = ("MatMul", "BatchMatMulV2", "XlaOptimizationBarrier")


def product(inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`inputs @ kernel`, with a faster gradient for the kernel."""
    if (inputs.shape[-2] or 0) < _LARGE_BATCH or not is_compiling_for_cpu():
        return inputs @ kernel
    return _with_gradient("TfrlProduct", tf.matmul, inputs, tf.convert_to_tensor(kernel))


@tf.RegisterGradient("TfrlProduct")
def _product_gradients(op: Any, upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    inputs, kernel = op.inputs
    return tf.matmul(upstream, kernel, transpose_b=True), transposed_product(inputs, upstream)


def transposed_product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """`left.T @ right`. The fast kernels take no transposed left side, so what is smallest is transposed beforehand."""
    if not is_compiling_for_cpu():
        return tf.matmul(left, right, transpose_a=True)
    (batch, rows), columns = left.shape[-2:], right.shape[-1]
    if batch * rows <= (batch + rows) * columns:
        return materialized(tf.linalg.matrix_transpose(left)) @ right
    return tf.linalg.matrix_transpose(materialized(materialized(tf.linalg.matrix_transpose(right)) @ left))


def convolution(images: tf.Tensor, kernel: tf.Tensor, side: int, stride: int) -> tf.Tensor:
    """Without padding. `kernel` is [side * side * depth, channels], and `stride` divides `side`."""
    batch, height, width, depth = images.shape
    if not is_compiling_for_cpu():
        return tf.nn.conv2d(images, tf.reshape(kernel, [side, side, depth, -1]), stride, "VALID")
    # XLA's own gradient of a convolution is ten times slower. In blocks of one stride, a patch is a few slices.
    reach, rows, columns = side // stride, height // stride, width // stride
    blocks = tf.reshape(images[:, : rows * stride, : columns * stride], [batch, rows, stride, columns, stride * depth])
    blocks = materialized(tf.reshape(tf.transpose(blocks, [0, 1, 3, 2, 4]), [batch, rows, columns, -1]))
    rows, columns = rows - reach + 1, columns - reach + 1
    shifts = itertools.product(range(reach), repeat=2)
    patches = tf.concat([blocks[:, down : down + rows, right : right + columns] for down, right in shifts], -1)
    in_blocks = tf.transpose(tf.reshape(kernel, [reach, stride, reach, -1]), [0, 2, 1, 3])
    flat = product(tf.reshape(patches, [batch * rows * columns, -1]), tf.reshape(in_blocks, kernel.shape))
    return tf.reshape(flat, [batch, rows, columns, -1])


def cos_pi(turns: tf.Tensor) -> tf.Tensor:
    """cos(pi * turns). XLA would call the C library once for each element, so this is the sine's series, to 1e-7."""
    if not is_compiling_for_cpu():
        return tf.cos(math.pi * turns)
    angle = math.pi * (0.5 - tf.abs(turns - 2 * tf.floor(0.5 * turns + 0.5)))
    series = 0.0
    for power in range(11, 0, -2):
        series = 1 / math.factorial(power) - series * angle * angle
    return angle * series


def weighted_sums(inputs: tf.Tensor, weights: np.ndarray) -> tf.Tensor:
    """`inputs @ weights.T` for a few inputs, and not as a matrix product, whose input quantisation would round."""
    if not is_compiling_for_cpu():
        return tf.reduce_sum(inputs[:, None, :] * weights, -1)
    return tf.add_n([inputs[:, index, None] * column for index, column in enumerate(weights.T)])


def materialized(values: tf.Tensor) -> tf.Tensor:
    """Keeps XLA from folding the making of these values, such as a transposition, into what reads them."""
    return _with_gradient("Identity", lambda tensor: xla.optimization_barrier(tensor)[0], values)


def _with_gradient(name: str, operation: Callable[..., tf.Tensor], *inputs: tf.Tensor) -> tf.Tensor:
    """Gives one operation a registered gradient. `tf.custom_gradient` would keep its graph, and replay, for ever."""
    with tf.compat.v1.get_default_graph().gradient_override_map(dict.fromkeys(_OVERRIDDEN, name)):  # within a loop
        output = operation(*inputs)
    tf.__internal__.record_gradient(name, inputs, (), [output])  # on a tape
    return output


def is_compiling_for_cpu() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None and not has_gpu()


def has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))
