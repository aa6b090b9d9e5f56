"""Tries a user's network in XLA and in each export format before training, and names the layer that fails."""

import itertools
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.export.formats.job import Job
from tfrl.export.formats.table import FORMATS, open_format
from tfrl.export.options import ExportOptions
from tfrl.export.quiet import quietly
from tfrl.networks.definitions import sources_of
from tfrl.networks.features import RAW
from tfrl.networks.user import run_model
from tfrl.runtime.manifest import RUNTIMES
from tfrl.specs import spaces
from tfrl.specs.contract import Contract
from tfrl.specs.env import EnvSpec
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import InputError, gist
from tfrl.support.text import say
from tfrl.tensors.calls import compiled
from tfrl.tensors.rollout import Tensors

_ROWS = 3


class _Part:
    """What computes some tensor of a model, with the two things that a format needs of a policy."""

    def __init__(self, output: Any) -> None:
        self.model = keras.Model(sources_of(output), output)
        shapes = [tuple(tensor.shape[1:]) for tensor in self.model.inputs]
        seen = tuple(spaces.box(-np.inf, np.inf, shape) for shape in shapes)
        self.contract = Contract(EnvSpec(seen, spaces.discrete(1)))

    def __call__(self, inputs: Tensors, training: bool = False) -> Tensors:
        outputs = keras.tree.flatten(run_model(self.model, [inputs[name] for name in self.contract.inputs], training))
        return {f"output_{index}": tf.cast(output, tf.float32) for index, output in enumerate(outputs)}

    def sample(self, rows: int) -> Arrays:
        rng = np.random.default_rng(0)
        return {
            # Below 1, a raw value is the code 0 to an Embedding.
            name: (rng.random if tensor.name.startswith(RAW) else rng.standard_normal)((rows, *info.shape), np.float32)
            for (name, info), tensor in zip(self.contract.inputs.items(), self.model.inputs, strict=True)
        }


def check_networks(models: Mapping[str, keras.Model], formats: Sequence[str]) -> None:
    """Refuses what cannot be trained, or exported to `formats`. For other installed formats it only warns."""
    required = ExportOptions.of(formats).formats if formats else ()
    for setting, model in models.items():
        if failure := _first_failure(model, _compile_gradients):
            if not _failure(_compile_outputs, model.output):
                raise InputError(
                    f"In {setting}, TensorFlow cannot take the gradient of {failure[0]} under XLA: {failure[1]}. Put "
                    "it before every layer that trains, or replace it."
                )
            raise InputError(f"In {setting}, {failure[0]} cannot be trained under XLA: {failure[1]}. Replace it.")
    installed = [name for name in RUNTIMES if name in required or find_spec(RUNTIMES[name])]
    for setting, name in itertools.product(sorted(models.keys() - {"critic_network"}), installed):
        if failure := _first_failure(models[setting], partial(_export, name)):
            problem = f"In {setting}, {failure[0]} cannot be exported to {name}: {failure[1]}."
            if name in required:
                others = ",".join(other for other in required if other != name)
                raise InputError(f"{problem} Replace it, or do without that format: set network_formats=[{others}].")
            say(f"warning: {problem}")


def _first_failure(model: keras.Model, trial: Callable[[_Part], None]) -> tuple[str, str] | None:
    """The earliest layer whose output fails the trial, and why, if the whole model's does."""
    if not (reason := _failure(trial, model.output)):
        return None
    for operation in _operations(model):
        if own_reason := _failure(trial, operation.output):
            if isinstance(operation, keras.layers.RNN) and not operation.unroll:
                own_reason = "it loops, unless you give it unroll=True"
            return f"the layer {operation.name!r} ({type(operation).__name__})", own_reason
    return "the model", reason


def _failure(trial: Callable[[_Part], None], output: Any) -> str | None:
    try:
        with quietly():
            trial(_Part(output))
    except OSError:
        raise
    except Exception as error:  # converters and runtimes share no base class
        if lacking := re.search(r"No registered '(\w+)' OpKernel for XLA", str(error)):
            return f"XLA lacks the operation {lacking[1]}"
        if rigid := re.search(r"with op (\w+) must be a compile-time constant", str(error)):
            return f"XLA has the operation {rigid[1]} only for constants"
        return gist(error)
    return None


def _operations(model: keras.Model) -> Iterator[Any]:
    """In the order in which they run, with those of a nested model before that model as a whole."""
    for operation in getattr(model, "operations", None) or model.layers:
        if isinstance(operation, keras.Sequential) or hasattr(operation, "operations"):
            yield from _operations(operation)
        if not isinstance(operation, keras.layers.InputLayer):
            yield operation


def _compile(function: Callable[[Tensors], Any], part: _Part) -> None:
    """Without running it, which would move the model's statistics and seeds."""

    def on_unknown_values(inputs: Tensors) -> Any:
        # XLA may take an argument for a constant, which in training no observation is.
        return function({name: values * tf.random.uniform([]) for name, values in inputs.items()})

    inputs = tf.nest.map_structure(tf.constant, part.sample(_ROWS))
    compiled(on_unknown_values).experimental_get_compiler_ir(inputs)("hlo")


def _compile_outputs(part: _Part) -> None:
    _compile(lambda inputs: part(inputs, training=True), part)


def _compile_gradients(part: _Part) -> None:
    def gradients(inputs: Tensors) -> Any:
        with tf.GradientTape() as tape:
            outputs = part(inputs, training=True)
        return outputs, tape.gradient(outputs, part.model.trainable_variables, unconnected_gradients="zero")

    _compile(gradients, part)


def _export(name: str, part: _Part) -> None:
    inputs = part.sample(_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        FORMATS[name].write(part, Job(Path(folder), None, (name,), "", part.sample))
        outputs = open_format(Path(folder), name)(inputs)
    for row in range(_ROWS):
        for key, alone in part({tensor: values[row : row + 1] for tensor, values in inputs.items()}).items():
            if not np.allclose(outputs[key][row], alone[0], rtol=1e-3, atol=1e-3, equal_nan=True):
                raise ValueError("the file gives other values than the layer does for each row alone")
    is_raw = [tensor.name.startswith(RAW) for tensor in part.model.inputs]
    for values in itertools.compress(inputs.values(), np.logical_not(is_raw)):
        values[0] = np.nan
    with suppress(tf.errors.InvalidArgumentError):  # from a lookup, which in a policy never gets a NaN
        for key, beside in part(inputs).items():
            if not np.allclose(outputs[key][1:], beside[1:], rtol=1e-3, atol=1e-3, equal_nan=True):
                raise ValueError("it mixes the rows of a batch, so one client's readings would change another's action")
