"""From the user's `preprocess` layer to one Keras model, whose output is its features and then its next state."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import keras
import numpy as np

from tfrl.networks.definitions import Definition, make_model
from tfrl.networks.user import run_model
from tfrl.specs.contract import STATE
from tfrl.support.errors import InputError
from tfrl.support.user_code import calls_user_code

SETTING = "preprocess"
_CELL = "Give it a state_size, and let call(inputs, states) return (features, [next_state]), as a Keras RNN cell does"


def make_preprocess(definition: Definition, shapes: Mapping[str, tuple[int, ...]]) -> keras.Model:
    """`shapes` are those of the raw observations."""
    if isinstance(definition, dict):
        return make_model(definition, shapes, SETTING, extras=[STATE])
    layer = definition if isinstance(definition, keras.Layer) else _instance(definition)
    sizes = keras.tree.flatten(getattr(layer, "state_size", None) or [])
    if not all(type(size) is int and size > 0 for size in sizes):
        raise InputError(f"The state_size of preprocess is {layer.state_size!r}. Make it a number, or a list of them.")
    model = make_model(partial(_joined, layer, sizes), {**shapes, **({STATE: (sum(sizes),)} if sizes else {})}, SETTING)
    if model.trainable_weights:
        raise InputError(
            f"preprocess has the trainable weight {model.trainable_weights[0].path}, which nothing would train. Set "
            "the layer's trainable to False, or put what should learn in network."
        )
    before = model.get_weights()
    run_model(model, {name: np.ones((1, *tensor.shape[1:]), np.float32) for name, tensor in model.input.items()})
    if not all(map(np.array_equal, before, model.get_weights())):
        raise InputError(f"preprocess keeps its memory in variables, which an exported file cannot. {_CELL}.")
    return model


@calls_user_code
def _instance(maker: Any) -> keras.Layer:
    try:
        inspect.signature(maker).bind()
    except TypeError as error:
        raise InputError(f"tfrl calls preprocess without arguments, and it is {error}. Name an instance.") from error
    if not isinstance(layer := maker(), keras.Layer):
        raise InputError(f"preprocess gave a {type(layer).__name__}. Name a Keras layer, or what makes one.")
    return layer


def _joined(layer: keras.Layer, sizes: list[int], inputs: Mapping[str, Any]) -> Any:
    observed = {name.removeprefix("observation_"): tensor for name, tensor in inputs.items() if name != STATE}
    observation = inputs.get("observation") if "observation" in inputs else observed
    if not sizes:
        return layer(observation)
    states = keras.ops.split(inputs[STATE], np.cumsum(sizes)[:-1].tolist(), -1) if sizes[1:] else [inputs[STATE]]
    # Keras's own cells take a list of `states`, and a layer that names one `state` means the tensor.
    takes_one = STATE in inspect.signature(layer.call).parameters and not sizes[1:]
    result = layer(observation, states[0] if takes_one else states)
    parts = keras.tree.flatten(result)
    if [tuple(part.shape[1:]) for part in parts[1:]] != [(size,) for size in sizes]:
        raise InputError(
            f"preprocess returns the shapes {[part.shape for part in parts]} for the states {sizes}. {_CELL}."
        )
    return keras.layers.Concatenate()([keras.layers.Flatten()(part) for part in parts])
