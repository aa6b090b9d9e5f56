"""The base of tfrl's Keras layers: float32 whatever the global policy, saved by their arguments, and named."""

import inspect
from collections.abc import Mapping
from typing import Any, Self, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.tensors.variables import State

_Layer = TypeVar("_Layer", bound=keras.Layer)
if keras.config.backend() != "tensorflow":
    raise InputError(
        f"tfrl needs Keras on TensorFlow, but its backend is {keras.config.backend()}. Set the environment variable "
        "KERAS_BACKEND=tensorflow before Python starts."
    )
keras.saving.register_keras_serializable("tfrl")(EnvSpec)


class SavedByArguments:
    """Makes a layer's or model's config from its constructor's arguments, and registers its class with Keras.

    The arguments may be plain values, `EnvSpec`s, Keras layers, and lists and dicts of those. `.keras` files hold the
    names of the class and of its arguments, so they are a stored format.
    """

    _given: inspect.BoundArguments

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        keras.saving.register_keras_serializable(cls.__module__.partition(".")[0])(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls, *args, **kwargs)
        # Not as a dict, in which Keras would find the layers a second time.
        object.__setattr__(layer, "_given", inspect.signature(layer.__init__).bind_partial(*args, **kwargs))  # type: ignore[misc]
        return layer

    def get_config(self) -> dict[str, Any]:
        return {name: keras.saving.serialize_keras_object(value) for name, value in self._given.arguments.items()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{name: keras.saving.deserialize_keras_object(value) for name, value in config.items()})

    def with_arguments(self, **changes: Any) -> Self:
        """A new layer of the same kind, with weights of its own."""
        return type(self)(**self._given.arguments | changes)


class Layer(SavedByArguments, keras.Layer):
    """Creates its weights in `__init__`. Its own names and those of its sublayers name them in checkpoints."""

    output_shape: tuple[Any, ...]  # what `summary` shows

    def __init__(self, name: str) -> None:
        keras.Layer.__init__(self, name=name, dtype="float32", autocast=False)
        self.built = True

    def build(self, input_shape: Any) -> None:
        """Nothing is left to create."""

    @property
    def layers(self) -> list[keras.Layer]:
        return list(self._flatten_layers(include_self=False, recursive=False))

    def add_state(self, name: str, value: Any, dtype: str = "float32") -> tf.Variable:
        """A weight that no optimiser moves. Unlike Keras's own variable, the one returned never changes a type."""
        weight = self.add_weight(np.shape(value), "zeros", dtype, trainable=False, autocast=False, name=name)
        weight.assign(np.asarray(value, dtype))
        return weight.value

    def named_variables(self) -> State:
        nested = {id(weight) for layer in self.layers for weight in layer.weights}
        own = {weight.name: weight for weight in self.weights if id(weight) not in nested}
        return own | {layer.name: layer for layer in self.layers}


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer, and those in it at any depth."""
    return list(layer._flatten_layers())


def clone(layer: _Layer) -> _Layer:
    """A copy with the same values in variables of its own."""
    classes = {type(part).__name__: type(part) for part in all_layers(layer)}
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer), classes)
    for own, given in zip(copy.variables, layer.variables, strict=True):
        own.assign(given)
    return copy


def member_of(stack: Layer, index: int) -> Any:
    """One member's copy, as a team of one, of a layer whose every weight starts with the team's axis."""
    copy = stack.with_arguments(team_shape=(1,))
    copy.set_weights([weight[index : index + 1] for weight in stack.get_weights()])
    return copy


def move_towards(target: keras.Layer, source: keras.Layer, rate: tf.Tensor | float) -> None:
    """Polyak averaging, of moving statistics too. A rate of 1 copies exactly, and 0 changes nothing."""
    for old, new in zip(float_weights(target), float_weights(source), strict=True):
        old.assign((1 - rate) * old + rate * new)


def float_weights(layer: keras.Layer) -> list[tf.Variable]:
    return [weight.value for weight in layer.weights if weight.dtype == "float32"]


def regularization(*layers: keras.Layer) -> tf.Tensor | float:
    """What the regularisers of a user's layers, and their latest call, add to a loss."""
    return sum((tf.reduce_sum(loss) for layer in layers for loss in layer.losses), 0.0)
