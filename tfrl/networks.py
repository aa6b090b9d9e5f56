"""Keras networks whose first weights depend only on the generator that they are given."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf


def _orthogonal(rng: np.random.Generator, gain: float) -> keras.Initializer:
    return keras.initializers.Orthogonal(gain, seed=int(rng.integers(2**31)))


def mlp(
    inputs: int, hidden: Sequence[int], outputs: int, activation: str, rng: np.random.Generator, output_gain: float = 1
) -> keras.Model:
    layers = [
        keras.layers.Dense(width, activation, kernel_initializer=_orthogonal(rng, math.sqrt(2))) for width in hidden
    ]
    last = keras.layers.Dense(outputs, kernel_initializer=_orthogonal(rng, output_gain))
    return keras.Sequential([keras.Input([inputs]), *layers, last])


def weights_of(*models: keras.Layer) -> list[tf.Variable]:
    """The TensorFlow variables behind Keras 3 weights, which `tf.Module` and `tf.train` do not see."""
    return [weight.value for model in models for weight in model.weights]
