"""Finds the layers of a user's model that were made for raw values, and that tfrl's own scaling would blind."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from tfrl.networks.features import Reading

# These pass values on unchanged. By name, since the classes of keras.ops are not public.
_MOVES = frozenset(
    """Cast CenterCrop Concatenate Cropping1D Cropping2D Dropout ExpandDims Flatten GetItem Identity InputLayer Permute
    Repeat RepeatVector Reshape Resizing Split Squeeze Stack Transpose ZeroPadding1D ZeroPadding2D""".split()  # noqa: SIM905
)
_SMALLEST_RESCALING = 0.1  # that could be meant for pixels from 0 to 1


def first_readers(operation: Any, places: Sequence[int] = (0,)) -> Iterator[Any]:
    """The layers that get unchanged values from those inputs of a model, a layer or an operation."""
    if isinstance(operation, keras.Model) and hasattr(operation, "operations"):
        reached = {id(operation.inputs[place]) for place in places}
        for _, calls in sorted(operation._nodes_by_depth.items(), reverse=True):
            for call in calls:
                if own := [place for place, tensor in enumerate(call.input_tensors) if id(tensor) in reached]:
                    if _only_moves(call.operation):
                        reached |= set(map(id, call.outputs))
                    else:
                        yield from first_readers(call.operation, own)
    elif isinstance(operation, keras.Model | layers.Pipeline):
        for layer in [layer for layer in operation.layers if not _only_moves(layer)][:1]:
            yield from first_readers(layer)
    elif isinstance(operation, layers.TimeDistributed):
        yield from first_readers(operation.layer)
    else:
        yield operation


def expects_raw(layer: Any, reading: Reading) -> bool:
    """Whether the usual input for that reading would mislead a layer that gets it first."""
    if isinstance(layer, layers.Embedding | layers.CategoryEncoding):
        return True
    if reading.encoding not in ("image", "standardised"):
        return False
    is_image = reading.encoding == "image"
    if isinstance(layer, layers.Rescaling):
        return not is_image or np.abs(layer.scale).max() < _SMALLEST_RESCALING
    if statistics := _statistics(layer):
        mean, variance = map(np.asarray, statistics)
        return bool(mean.max() > 1 if is_image else mean.any() or (variance != 1).any())
    return False


def _only_moves(operation: Any) -> bool:
    # Keras's Random* layers augment images in training alone.
    return type(operation).__name__ in _MOVES or type(operation).__name__.startswith("Random")


def _statistics(layer: Any) -> tuple[Any, Any] | None:
    if isinstance(layer, layers.Normalization) and layer.input_mean is not None:
        return layer.input_mean, layer.input_variance
    if isinstance(layer, layers.Normalization) and layer.built:
        return layer.adapt_mean, layer.adapt_variance
    if isinstance(layer, layers.BatchNormalization) and layer.built:
        return layer.moving_mean, layer.moving_variance
    return None
