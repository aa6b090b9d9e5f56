"""A use of each class in `keras.layers`. Gradients pass through each, but for those that prepare images."""

import math

import keras
import numpy as np
from gymnasium import spaces
from keras import layers, ops

SEEN = spaces.Dict(vector=spaces.Box(-1, 1, (4,)), code=spaces.Box(0, 4, (2,), np.int32))
VECTOR, SEQUENCE, IMAGE, VOLUME = (4,), (4, 2), (4, 4, 3), (2, 2, 2, 2)
BY_RANK = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}


def features(inputs, shape, trainable=True):
    return layers.Reshape(shape)(layers.Dense(math.prod(shape), "sigmoid", trainable=trainable)(inputs["vector"]))


def on_picture(*arguments, **named):
    return lambda kind, inputs: kind(*arguments, **named)(features(inputs, IMAGE, trainable=False))


def on(shape, *arguments, **named):
    return lambda kind, inputs: kind(*arguments, **named)(features(inputs, shape))


def on_pair(shape, *arguments, **named):
    return lambda kind, inputs: kind(*arguments, **named)([features(inputs, shape), features(inputs, shape)])


def attending(*arguments):
    return lambda kind, inputs: kind(*arguments)(features(inputs, SEQUENCE), features(inputs, SEQUENCE))


def on_codes(*arguments, **named):
    return lambda kind, inputs: ops.cast(kind(*arguments, **named)(inputs["raw_code"]), "float32")


def around(shape, inner, **named):
    return lambda kind, inputs: kind(inner(), **named)(features(inputs, shape))


def in_cell(kind, inputs):
    return layers.RNN(kind(3), unroll=True)(features(inputs, SEQUENCE))


USES = {
    "Activation": on(VECTOR, "silu"),
    "ActivityRegularization": on(VECTOR, l1=1e-3, l2=1e-3),
    "AdditiveAttention": on_pair(SEQUENCE),
    "Attention": on_pair(SEQUENCE),
    "Bidirectional": around(SEQUENCE, lambda: layers.GRU(3, unroll=True)),
    "CategoryEncoding": on_codes(5, "one_hot"),
    "CenterCrop": on(IMAGE, 2, 2),
    "ConvLSTM1D": on((2, 3, 2), 2, 2, unroll=True),
    "ConvLSTM2D": on((2, 3, 3, 1), 2, 2, unroll=True),
    "ConvLSTM3D": on((2, 2, 2, 2, 1), 2, 2, unroll=True),
    "ContrastLimitedAdaptiveHistogramEqualization": on_picture((0, 1), tile_grid_size=(2, 2)),
    "Dense": on(VECTOR, 3, "relu"),
    "Discretization": lambda kind, inputs: ops.cast(kind([-0.5, 0.0, 0.5])(inputs["vector"]), "float32"),
    "Dot": on_pair(SEQUENCE, 2),
    "EinsumDense": on(SEQUENCE, "abc,cd->abd", (4, 3), bias_axes="d"),
    "Embedding": on_codes(5, 3),
    "GroupNormalization": on(SEQUENCE, 2),
    "GroupQueryAttention": attending(2, 2, 1),
    "HashedCrossing": lambda kind, inputs: kind(5, "one_hot")((inputs["raw_code"][:, 0], inputs["raw_code"][:, 1])),
    "Hashing": on_codes(3),
    "IntegerLookup": on_codes(vocabulary=[1, 3]),
    "Masking": lambda kind, inputs: layers.GRU(3, unroll=True)(kind()(features(inputs, SEQUENCE))),
    "MelSpectrogram": on((32,), 8, 4, sampling_rate=8, num_mel_bins=2, min_freq=0.5, power_to_db=False),
    "MultiHeadAttention": attending(2, 2),
    "Normalization": on(VECTOR, mean=0.5, variance=2.0),
    "Permute": on(SEQUENCE, (2, 1)),
    "Pipeline": around(VECTOR, lambda: [layers.Rescaling(2.0), layers.ReLU()]),
    "RandomBrightness": on_picture(0.1, (0, 1)),
    "RandomCrop": on_picture(2, 2),
    "RandomPosterization": on_picture(4, (0, 1)),
    "RandomRotation": on_picture(0.1),
    "RandomShear": on_picture(0.1, 0.1),
    "RandomTranslation": on_picture(0.1, 0.1),
    "RandomZoom": on_picture(0.1),
    "RepeatVector": on(VECTOR, 2),
    "Rescaling": on(VECTOR, 2.0, -1.0),
    "Reshape": on(SEQUENCE, (2, 4)),
    "Resizing": on(IMAGE, 3, 3),
    "ReversibleEmbedding": on_codes(5, 3),
    "RNN": around(SEQUENCE, lambda: layers.GRUCell(3), unroll=True),
    "SpectralNormalization": around(VECTOR, lambda: layers.Dense(3)),
    "StackedRNNCells": lambda kind, inputs: in_cell(
        lambda units: kind([layers.GRUCell(units), layers.SimpleRNNCell(2)]), inputs
    ),
    "STFTSpectrogram": on((16, 1), frame_length=8, frame_step=4, fft_length=8),
    "TernaryDense": on(VECTOR, 3),
    "TimeDistributed": around(SEQUENCE, lambda: layers.Dense(3)),
}
USES |= dict.fromkeys(["Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"], on_pair(VECTOR))
USES |= dict.fromkeys(["ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax", "Flatten", "Identity"], on(SEQUENCE))
USES |= dict.fromkeys([f"{kind}Normalization" for kind in ("Batch", "Layer", "RMS", "Unit")], on(VECTOR))
USES |= dict.fromkeys(["AlphaDropout", "Dropout", "GaussianDropout", "GaussianNoise"], on(VECTOR, 0.1))
USES |= dict.fromkeys(["GRU", "LSTM", "SimpleRNN"], on(SEQUENCE, 3, unroll=True))
USES |= dict.fromkeys(["GRUCell", "LSTMCell", "SimpleRNNCell"], in_cell)
USES |= dict.fromkeys(["CutMix", "MixUp", "Mosaic", "RandomFlip", "RandomGrayscale", "RandomPerspective"], on_picture())
USES |= dict.fromkeys(
    """AugMix AutoContrast Equalization RandAugment RandomColorJitter RandomElasticTransform RandomErasing
    RandomGaussianBlur RandomInvert Solarization""".split(),  # noqa: SIM905
    on_picture(value_range=(0, 1)),
)
USES |= dict.fromkeys(
    ["RandomColorDegeneration", "RandomContrast", "RandomHue", "RandomSaturation", "RandomSharpness"],
    on_picture(0.1, (0, 1)),
)
for rank, shape in BY_RANK.items():
    USES |= {f"Conv{rank}D": on(shape, 2, 2), f"Conv{rank}DTranspose": on(shape, 2, 2)}
    USES |= {f"{kind}Pooling{rank}D": on(shape, 2) for kind in ("Average", "Max", "AdaptiveAverage", "AdaptiveMax")}
    USES |= {f"Global{kind}Pooling{rank}D": on(shape) for kind in ("Average", "Max")}
    USES |= {f"{kind}{rank}D": on(shape) for kind in ("UpSampling", "ZeroPadding")}
    USES |= {f"Cropping{rank}D": on(shape, (1, 0) if rank == 1 else [(1, 0)] * rank)}
    USES |= {f"SpatialDropout{rank}D": on(shape, 0.1)}
    if rank < 3:
        USES |= {f"DepthwiseConv{rank}D": on(shape, 2), f"SeparableConv{rank}D": on(shape, 2, 2)}


def network_of(names):
    def network(inputs):
        parts = [layers.Flatten()(USES[name](getattr(keras.layers, name), inputs)) for name in names]
        return layers.Concatenate()([features(inputs, VECTOR), *parts])

    return network
