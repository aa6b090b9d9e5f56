"""Tensors at the time of translation. Nothing is computed or copied until a statement stores it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal["float", "integer", "flag"]
ELEMENT = "$"  # in an expression, the next view's element
_ONLY_READS = re.compile(r"(\(\w+\))*\$( != 0\.0f)?|[^$]*")


@dataclass(eq=False)
class Array:
    """A flat C array: a field of the inputs or outputs, a constant, or a part of the scratch memory."""

    name: str
    c_type: str
    size: int


class View(NamedTuple):
    array: Array
    offsets: np.ndarray  # of each of the tensor's elements in that array

    def strides(self) -> list[int] | None:
        """The step along each axis, if the offsets have even ones."""
        offsets, rank = self.offsets, self.offsets.ndim
        steps = [np.diff(offsets, axis=axis) for axis in range(rank)]
        if any((step != step.flat[0]).any() for step in steps if step.size):
            return None
        return [int(step.flat[0]) if step.size else 0 for step in steps]


class Value(NamedTuple):
    """A C expression that gives any one element of a tensor."""

    expression: str
    views: tuple[View, ...]  # all of the tensor's shape
    shape: tuple[int, ...]
    kind: Kind

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def only_reads(self) -> bool:
        """Whether it costs nothing to evaluate twice."""
        return bool(_ONLY_READS.fullmatch(self.expression))

    @property
    def operand(self) -> str:
        """The expression, fit to stand beside an operator."""
        outermost = self.expression
        while (shorter := re.sub(r"\([^()]*\)", "", outermost)) != outermost:
            outermost = shorter
        return f"({self.expression})" if " " in outermost or outermost.startswith("-") else self.expression

    def rearranged(self, move: Callable[[np.ndarray], np.ndarray]) -> "Value":
        """`move` picks and orders elements, as a transposition, a slice or a broadcast does."""
        views = tuple(View(view.array, np.asarray(move(view.offsets))) for view in self.views)
        shape = views[0].offsets.shape if views else np.shape(move(np.zeros(self.shape, bool)))
        return self._replace(views=views, shape=shape)


def whole(array: Array, shape: tuple[int, ...], kind: Kind) -> Value:
    """Flags are stored as floats, and narrow integers are widened, so that their sums cannot overflow."""
    expression = "$ != 0.0f" if kind == "flag" else "(int64_t)$" if array.c_type == "int32_t" else "$"
    return Value(expression, (View(array, np.arange(array.size).reshape(shape)),), shape, kind)


def kind_of(dtype: np.dtype | str) -> Kind:
    letter = np.dtype(dtype).kind
    return "float" if letter == "f" else "flag" if letter == "b" else "integer"


def literal(number: np.generic | float) -> str:
    """The shortest text that a compiler reads back as this very number."""
    if not isinstance(number, np.floating | float):
        return str(int(number))
    if np.isfinite(single := np.float32(number)):
        return f"{single!s}f"
    return "NAN" if np.isnan(single) else "INFINITY" if single > 0 else "-INFINITY"
