"""From the user's `preprocess` layer to one Keras model, whose output is its features and then its next state."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import keras
import numpy as np

from tfrl.networks.definitions import Definition, make_model
from tfrl.networks.user import run_model
from tfrl.specs import spaces
from tfrl.specs.contract import STATE
from tfrl.specs.elements import observed_leaves
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.support.user_code import calls_user_code

SETTING = "preprocess"
_CELL = (
    "Give it a state_size in its class or its __init__, and let call(inputs, states) return (features, [next_state]), "
    "as a Keras RNN cell does"
)


def make_preprocess(definition: Definition, spec: EnvSpec) -> keras.Model:
    shapes = {name: leaf.shape or (1,) for name, leaf in observed_leaves(spec).items()}
    if isinstance(definition, dict):
        return make_model(definition, shapes, SETTING, extras=[STATE])
    layer = definition if isinstance(definition, keras.Layer) else _instance(definition)
    sizes = keras.tree.flatten(getattr(layer, "state_size", None) or [])
    if not all(type(size) is int and size > 0 for size in sizes):
        raise InputError(f"The state_size of preprocess is {layer.state_size!r}. Make it a number, or a list of them.")
    try:
        inspect.signature(layer.call).bind(*[None] * (2 if sizes else 1))
    except TypeError as error:
        raise InputError(f"The call() of preprocess does not fit its state_size ({error}). {_CELL}.") from error
    model = make_model(
        partial(_joined, layer, sizes, spec), shapes | ({STATE: (sum(sizes),)} if sizes else {}), SETTING
    )
    if model.trainable_weights:
        raise InputError(
            f"preprocess has the trainable weight {model.trainable_weights[0].path}, which nothing would train. Set "
            "the layer's trainable to False, or put what should learn in network."
        )
    rng = np.random.default_rng(0)
    inputs = {
        name: rng.uniform(1, 2, (1, *tensor.shape[1:])).astype(np.float32) for name, tensor in model.input.items()
    }
    if not np.array_equal(run_model(model, inputs), run_model(model, inputs), equal_nan=True):
        raise InputError(
            f"preprocess is random, or keeps its memory in variables, which no exported file can. {_CELL}."
        )
    return model


@calls_user_code
def _instance(maker: Any) -> keras.Layer:
    hint = "Subclass keras.Layer, and name that class, an instance of it, or a function that makes one."
    try:
        inspect.signature(maker).bind()
    except TypeError as error:
        raise InputError(f"tfrl calls preprocess without arguments, and it is {error}. {hint}") from error
    if not isinstance(layer := maker(), keras.Layer):
        raise InputError(f"preprocess gave a {type(layer).__name__}. {hint}")
    return layer


def _joined(layer: keras.Layer, sizes: list[int], spec: EnvSpec, inputs: Mapping[str, Any]) -> Any:
    observation = spaces.rebuild(spec.observation, "observation", lambda name, _: inputs[name])
    if not sizes:
        return layer(observation)
    states = keras.ops.split(inputs[STATE], np.cumsum(sizes)[:-1].tolist(), -1) if sizes[1:] else [inputs[STATE]]
    # Keras's own cells take a list called `states`. Under any other name, one state is the tensor itself.
    takes_list = sizes[1:] or "states" in inspect.signature(layer.call).parameters
    parts = keras.tree.flatten(layer(observation, states if takes_list else states[0]))
    if [tuple(part.shape[1:]) for part in parts[1:]] != [(size,) for size in sizes]:
        shapes = [part.shape for part in parts]
        raise InputError(f"preprocess returns the shapes {shapes} for the states {sizes}. {_CELL}.")
    return keras.layers.Concatenate()([keras.layers.Flatten()(part) for part in parts])
