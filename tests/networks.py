"""Users' networks, written as they write them."""

import keras
import tensorflow as tf
from keras import layers


class Gain(keras.Layer):
    """Custom, with a weight and an argument, and not registered."""

    def __init__(self, start=1.0, **keywords):
        super().__init__(**keywords)
        self.start = start

    def build(self, shape):
        self.gain = self.add_weight(shape[-1:], keras.initializers.Constant(self.start), name="gain")

    def call(self, values):
        return values * self.gain


def joined(inputs):
    return layers.Concatenate()([layers.Flatten()(tensor) for tensor in inputs.values()])


def small(inputs):
    return layers.Dense(8, "tanh")(joined(inputs))


def with_gain(inputs):
    return Gain(0.5)(small(inputs))


def normalized(inputs):
    return layers.BatchNormalization()(small(inputs))


def every_kind(inputs):
    values = layers.BatchNormalization(momentum=0.9)(layers.Dense(24, "gelu")(joined(inputs)))
    sequence = layers.Conv1D(8, 2, activation="relu")(layers.Reshape((6, 4))(values))
    sequence = layers.MaxPooling1D(2, 1)(sequence)
    sequence = layers.LayerNormalization()(sequence + layers.MultiHeadAttention(2, 4)(sequence, sequence))
    pooled = layers.GlobalAveragePooling1D()(layers.AveragePooling1D(2)(sequence))
    return Gain(0.5)(layers.Concatenate()([layers.Dropout(0.05)(pooled), values]))


class Applying(keras.Layer):
    def __init__(self, function, **keywords):
        super().__init__(**keywords)
        self.function = function

    def call(self, values):
        return FUNCTIONS[self.function](values)

    def compute_output_shape(self, shape):
        return shape


FUNCTIONS = {
    "python": lambda values: tf.ensure_shape(tf.numpy_function(abs, [values], tf.float32), values.shape),
    "no_onnx": lambda values: tf.math.lgamma(2 + tf.square(values)),
    "cumsum": lambda values: tf.cumsum(values, -1),
    "random": lambda values: values + tf.random.normal(tf.shape(values)),
    "mixes_rows": lambda values: values - tf.reduce_mean(values, 0),
}


def applying(function):
    return lambda inputs: layers.Dense(4)(Applying(function, name="culprit")(small(inputs)))
