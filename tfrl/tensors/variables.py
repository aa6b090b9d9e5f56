"""Names for variables, by which checkpoints and optimisers know them."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

_UNNAMED = re.compile(r"^variable_\d+$")
Variable: TypeAlias = keras.Variable | tf.Variable
# Under each name: a variable, a layer, an object with a `named_variables` method, None, or dicts and lists of those.
State: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Segment:
    """A stretch of a vector, which a checkpoint holds as an array of its own."""

    vector: tf.Variable
    start: int
    shape: tuple[int, ...]

    def numpy(self) -> np.ndarray:
        return self.vector.numpy()[self._place].reshape(self.shape)

    def assign(self, values: Any) -> None:
        self.vector[self._place].assign(np.ravel(values))

    @property
    def _place(self) -> slice:
        return slice(self.start, self.start + math.prod(self.shape))


def named_variables(state: Any) -> dict[str, Variable]:
    """Every variable in `state` under its path, such as `actor/dense_0/kernel`."""
    return {"/".join(path): variable for path, variable in _walk(state, ())}


def _walk(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Variable]]:
    if isinstance(value, Variable | Segment):
        yield path, value
    elif value is not None:
        for name, part in _parts(value):
            yield from _walk(part, (*path, str(name)))


def _parts(value: Any) -> Any:
    if hasattr(value, "named_variables"):
        return value.named_variables().items()
    if isinstance(value, keras.Layer | keras.Optimizer):
        # Keras numbers layers, and weights without a name, by how many the process has made.
        return [(f"{index}_{_UNNAMED.sub('variable', one.name)}", one) for index, one in enumerate(value.variables)]
    if isinstance(value, Mapping):
        return sorted(value.items())
    return zip(value._fields, value, strict=True) if hasattr(value, "_fields") else enumerate(value)
