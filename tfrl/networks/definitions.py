"""From the ways in which users define a network to a Keras model, and to the architecture that a run stores."""

import inspect
import json
import math
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from typing import Any, NoReturn, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfrl.networks.base import all_layers, clone
from tfrl.networks.features import RAW, Reading
from tfrl.networks.own_scaling import expects_raw, first_readers
from tfrl.networks.user import run_model
from tfrl.specs.env import MASK
from tfrl.specs.spaces import tensor_name
from tfrl.support.errors import InputError, gist, unknown
from tfrl.support.user_code import calls_user_code

ACTION = "action"  # the input that only a Q-critic has
_NOT_USERS = ("keras.", "tfrl.")
Architecture: TypeAlias = dict[str, Any]  # a model's Keras config, which holds no weights and no code
Definition: TypeAlias = Callable[..., Any] | keras.Layer | Architecture


def make_model(
    definition: Definition,
    shapes: Mapping[str, tuple[int, ...]],
    setting: str,
    extras: Collection[str] = (),
    readings: Mapping[str, Reading] = {},
) -> keras.Model:
    """A new model from those of the named inputs that it reads to one vector. It shares no variable with another.

    `extras` are the inputs that are no observations, such as a critic's action. It may also read `readings` raw.
    """
    if isinstance(definition, dict):
        offered = {RAW + name: reading.low.shape for name, reading in readings.items()}
        model = _from_architecture(definition, {**shapes, **offered}, setting, extras)
    else:
        model = _from_code(definition, _Inputs(shapes, readings), setting, extras)
    for layer in all_layers(model):
        if hasattr(layer, "use_cudnn"):  # on a GPU, Keras would choose an operation that XLA and ONNX lack
            layer.use_cudnn = False
    return model


def _from_code(definition: Any, inputs: "_Inputs", setting: str, extras: Collection[str]) -> keras.Model:
    if isinstance(definition, type):
        raise InputError(f"{setting} is the class {definition.__name__}. Give an instance of it, or a function.")
    if isinstance(definition, keras.Layer):
        output = _on_flat_features(definition, inputs, setting, extras)
    else:
        output = _call_function(definition, inputs, setting)
    if not isinstance(output, keras.KerasTensor):
        raise InputError(
            f"The function given as {setting} returned a {type(output).__name__}. Return one Keras tensor that is made "
            'from its inputs, as in keras.layers.Dense(64, "relu")(inputs["observation"]).'
        )
    sources = sources_of(output)
    read = {
        name: tensor for name, tensor in (inputs | inputs.raw).items() if any(tensor is source for source in sources)
    }
    if len(read) < len(sources) or not read.keys() - {ACTION}:
        raise InputError(f"The output of {setting} must come from the observations in its inputs, and no other Input.")
    if not output.shape or output.shape[0] is not None or None in output.shape[1:]:
        raise InputError(f"The output of {setting} has the shape {output.shape}. Only its batch axis may be None.")
    if len(output.shape) != 2:
        output = keras.layers.Flatten()(output)
    try:
        model = keras.Model(read, output, name=setting)
    except ValueError as error:
        raise InputError(f"Keras cannot make a model of {setting}: {gist(error)}. Replace that layer.") from error
    _check_first_readers(model, inputs.readings, setting)
    return _checked_copy(model, inputs.readings, setting)


def architecture_of(model: keras.Model) -> Architecture:
    return json.loads(json.dumps(keras.saving.serialize_keras_object(model)))


def has_custom_code(architecture: Architecture) -> bool:
    """Whether it uses a class or a function that is not Keras's own."""
    return any(_is_custom(entry) for entry in _entries(architecture))


def unknown_classes(architecture: Architecture) -> list[str]:
    """The custom layers in an architecture that no module imported so far defines."""
    return [name for name, kind in _custom_classes(architecture).items() if kind is None]


class _Inputs(dict[str, Any]):
    """Also knows an entry of a Dict observation by its own key. Raw inputs are made on request, and not listed."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]], readings: Mapping[str, Reading]) -> None:
        usual = {name: shape for name, shape in shapes.items() if not name.startswith(RAW)}
        super().__init__({name: keras.Input(shape, name=name, dtype="float32") for name, shape in usual.items()})
        self.readings, self.raw = readings, dict[str, Any]()

    def __missing__(self, key: str) -> Any:
        if (name := tensor_name("observation", (key,))) in self:
            return self[name]
        if (own := str(key).removeprefix(RAW)) != key:
            for name in self.readings.keys() & {own, tensor_name("observation", (own,))}:
                reading = self.readings[name]
                if RAW + name not in self.raw:
                    self.raw[RAW + name] = keras.Input(reading.low.shape, name=RAW + name, dtype=reading.dtype)
                return self.raw[RAW + name]
        if key == ACTION:
            raise InputError(
                f"Only the critic_network of sac, ddpg or td3 has the input 'action'. Read only {list(self)}."
            )
        if key == MASK:
            raise InputError(f"A network gets no {MASK}, which tfrl applies to its output. Read only {list(self)}.")
        raise unknown("network input", key, [*self, *(RAW + name for name in self.readings)])


@calls_user_code
def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _call_function(function: Callable[..., Any], inputs: _Inputs, setting: str) -> Any:
    usage = f"tfrl calls {setting} with one argument, a dict of the Keras tensors {list(inputs)}."
    try:
        inspect.signature(function).bind(inputs)
    except TypeError as error:
        raise InputError(f"{usage} Let your function take that, or give the model that it makes.") from error
    try:
        return _call(function, inputs)
    except Exception as error:
        if setting != "preprocess":  # which is a layer, and no such function
            error.add_note(usage)
        raise


def _on_flat_features(layer: keras.Layer, offered: _Inputs, setting: str, extras: Collection[str]) -> Any:
    """A model that was built for the observations alone does not get the `extras`."""
    inputs, readers = dict(offered), list(first_readers(layer))
    for name, reading in offered.readings.items():
        if any(expects_raw(reader, reading) for reader in readers):
            inputs[name] = keras.ops.cast(offered[RAW + name], "float32")
    shape = getattr(layer, "input_shape", None) or (layer.get_build_config() or {}).get("input_shape")
    if shape and not (isinstance(shape, tuple | list) and all(type(size) is int for size in shape[1:]) and shape[1:]):
        raise InputError(f"The model given as {setting} must have one input, of a fixed shape. Or give a function.")
    sizes = {name: math.prod(tensor.shape[1:]) for name, tensor in inputs.items()}
    observed = sum(size for name, size in sizes.items() if name not in extras)
    width = math.prod(shape[1:]) if shape else sum(sizes.values())
    if width not in (observed, sum(sizes.values())):
        raise InputError(
            f"The model given as {setting} takes {width} values, but the observations come to {observed}. Give it "
            f"keras.Input(({observed},)), or no input shape."
        )
    parts = [
        keras.layers.Flatten()(tensor) for name, tensor in inputs.items() if name not in extras or width > observed
    ]
    features = keras.layers.Concatenate()(parts) if len(parts) > 1 else parts[0]
    if shape and len(shape) > 2:
        features = keras.layers.Reshape(shape[1:])(features)
    own = layer if layer.built else _rebuilt(layer, setting)  # calling the user's own would build it
    try:
        return own(features)
    except ValueError as error:
        raise InputError(
            f"The model given as {setting} cannot read features of the shape {features.shape}: {gist(error)}. If it "
            "needs more axes, start it with a keras.Input of that shape."
        ) from error


def sources_of(output: Any) -> list[keras.KerasTensor]:
    """The `keras.Input`s that symbolic tensors are computed from."""
    sources, seen, waiting = [], set(), keras.tree.flatten(output)
    while waiting:
        if id(tensor := waiting.pop()) not in seen and hasattr(tensor, "_keras_history"):
            seen.add(id(tensor))
            operation, call, _ = tensor._keras_history
            waiting += operation._inbound_nodes[call].input_tensors
            sources += [tensor] if isinstance(operation, keras.layers.InputLayer) else []
    return sources


def _check_first_readers(model: keras.Model, readings: Mapping[str, Reading], setting: str) -> None:
    for place, name in enumerate(tensor.name for tensor in model.inputs):
        if not (reading := readings.get(name.removeprefix(RAW))):
            continue
        for layer in first_readers(model, [place]):
            culprit = f"The layer {layer.name!r} ({type(layer).__name__}) of {setting}"
            if isinstance(layer, keras.layers.Embedding | keras.layers.CategoryEncoding) and not reading.is_whole:
                raise InputError(
                    f"{culprit} needs codes, but {name.removeprefix(RAW)} is a Box of floats. Give the codes an entry "
                    "of their own in a Dict observation, as a Discrete or a Box of integers."
                )
            if reading.encoding and not name.startswith(RAW) and expects_raw(layer, reading):
                arrives = "scaled to between 0 and 1" if reading.encoding == "image" else reading.encoding
                raise InputError(
                    f'{culprit} is made for raw values, but inputs["{name}"] arrives {arrives}. Give it '
                    f'inputs["{RAW}{name}"].'
                )


def _checked_copy(model: keras.Model, readings: Mapping[str, Reading], setting: str) -> keras.Model:
    """The run is opened later from the model's config alone, so that must give the same function."""
    copy, rng = _rebuilt(model, setting), np.random.default_rng(0)
    inputs = {name: rng.normal(size=(2, *one.shape[1:])).astype(np.float32) for name, one in model.input.items()}
    for name in inputs.keys() & {RAW + name for name in readings}:
        ends = readings[name.removeprefix(RAW)]
        inputs[name] = np.stack([ends.low, ends.high]).clip(-(2**24), 2**24).astype(ends.dtype)
    try:
        first, again, copied = (np.asarray(_call(run_model, one, inputs), np.float32) for one in (model, model, copy))
    except tf.errors.InvalidArgumentError as error:  # under XLA it would take another row in silence
        if not (index := re.search(r"= (-?\d+) is not in \[0, (\d+)\)", error.message)):
            raise
        raise InputError(
            f"An Embedding of {setting} has the rows 0 to {int(index[2]) - 1}, but the observation's space allows the "
            f"code {index[1]}. Give it a row for every code, or shift the codes to begin at 0."
        ) from error
    if first.shape[1:] != model.output.shape[1:]:
        _refuse_misshapen(model, inputs, setting)
    # A layer that is random even outside training is refused later, by name.
    if np.array_equal(first, again) and not np.allclose(first, copied, rtol=1e-4, atol=1e-5):
        names = ", ".join(_custom_classes(architecture_of(model))) or "its layers"
        raise InputError(
            f"Rebuilt from its config, {setting} gives other outputs. Make get_config() of {names} return every "
            "argument, and keep what is random in weights."
        )
    return copy


def _refuse_misshapen(model: keras.Model, inputs: Mapping[str, np.ndarray], setting: str) -> None:
    for layer in model.layers:
        declared = keras.tree.flatten(layer.output)[0]
        if (given := run_model(keras.Model(model.input, declared), inputs).shape[1:]) != declared.shape[1:]:
            raise InputError(
                f"The layer {layer.name!r} ({type(layer).__name__}) of {setting} declares the shape "
                f"{declared.shape[1:]}, but outside training it gives {tuple(given)}. Replace it."
            )


def _rebuilt(model: keras.Layer, setting: str) -> keras.Layer:
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Lambda):
            _refuse(layer, setting, "a Lambda holds Python code. Apply keras.ops to the tensor, or subclass Layer")
        if isinstance(layer, keras.layers.JaxLayer | keras.layers.TorchModuleWrapper | keras.layers.TFSMLayer):
            _refuse(
                layer, setting, "its config names code outside Keras. Make it of Keras's layers, and copy its weights"
            )
    try:
        with warnings.catch_warnings(action="ignore"):  # of a lambda, which the refusal below names
            architecture_of(model)
            return clone(model)
    except Exception as error:  # Keras, and users' own get_config and from_config, raise all kinds
        layer, cause = next(_not_rebuildable(model), (model, error))
        if re.search("function|lambda", reason := gist(cause).partition(" Make sure")[0].rstrip("."), re.IGNORECASE):
            hint = "Use a named function, decorated with @keras.saving.register_keras_serializable()"
        else:
            hint = "Let its __init__ take **kwargs and pass them to Keras, and give it a get_config() for the rest"
        _refuse(layer, setting, f"Keras cannot rebuild it from its config ({reason}). {hint}")


def _not_rebuildable(model: keras.Layer) -> Iterator[tuple[keras.Layer, Exception]]:
    for layer in getattr(model, "layers", []):
        try:
            keras.saving.deserialize_keras_object(architecture_of(layer), {type(layer).__name__: type(layer)})
        except Exception as error:
            yield next(_not_rebuildable(layer), (layer, error))


def _refuse(layer: keras.Layer, setting: str, reason: str) -> NoReturn:
    raise InputError(f"The layer {layer.name!r} ({type(layer).__name__}) of {setting} cannot be saved: {reason}.")


def _from_architecture(
    architecture: Architecture, shapes: Mapping[str, tuple[int, ...]], setting: str, extras: Collection[str]
) -> keras.Model:
    """Safe mode imports nothing, and runs no code that the architecture holds."""
    classes = {name: kind for name, kind in _custom_classes(architecture).items() if kind}
    try:
        # Keras empties the config that it is given.
        model = keras.saving.deserialize_keras_object(deepcopy(architecture), classes, safe_mode=True)
        stored = {name: tuple(tensor.shape[1:]) for name, tensor in model.input.items()}
    except Exception as error:
        raise InputError(
            f"Keras cannot rebuild the run's {setting}: {gist(error)}. Import the code that it "
            "uses first, as it was in training, or restore networks.json from a good copy."
        ) from error
    if any(shapes.get(name, shape if name in extras else None) != shape for name, shape in stored.items()):
        raise InputError(f"The run's {setting} reads {stored}, not {dict(shapes)}. Keep its spaces and frame_stack.")
    return model


def _custom_classes(architecture: Architecture) -> dict[str, type | None]:
    """The class behind each custom layer, among those that are defined already, so that none needs registering."""
    defined, classes = list(_subclasses(keras.Layer)), {}
    for entry in filter(_is_custom, _entries(architecture)):
        if entry["class_name"] != "function":
            name = entry.get("registered_name") or entry["class_name"]
            alike = [kind for kind in defined if kind.__name__ == name and not kind.__module__.startswith(_NOT_USERS)]
            # A notebook's latest definition wins, and a file that has moved has another module's name.
            nearest = max(reversed(alike), key=lambda kind: kind.__module__ == entry.get("module"), default=None)
            classes[name] = keras.saving.get_registered_object(name) or nearest
    return classes


def _is_custom(entry: dict[str, Any]) -> bool:
    is_kerass = str(entry.get("module", "keras")).partition(".")[0] == "keras"
    return not is_kerass and (entry["class_name"] != "function" or ">" in str(entry.get("config")))


def _subclasses(kind: Any) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _entries(value: Any) -> Iterator[dict[str, Any]]:
    """Every serialised object in a config."""
    if isinstance(value, dict) and "class_name" in value:
        yield value
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _entries(part)
