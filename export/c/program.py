"""The statements of one C function, its constants, and the memory that they share."""

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrl.export.c.values import ELEMENT, Array, Kind, Value, View, kind_of, literal, whole

Tensor: TypeAlias = Value | np.ndarray  # the latter is known at the time of translation
BYTES = {"float": 4, "int64_t": 8, "int32_t": 4, "uint16_t": 2, "uint8_t": 1}
_SCRATCH = {"float": "scratch", "int64_t": "integers"}
_COUNTERS = "ijklmnpqrstuvw"
_BLOCK = 16  # sums that are formed together: four vectors of a desktop processor, or half of a Cortex-M4's registers
_WIDTH = 116
IN_FLASH = """\
#ifndef __AVR__
#define IN_FLASH
#elif defined(__cplusplus) || defined(__STRICT_ANSI__)
#error "On AVR, only GNU C can leave constants in flash. Compile this file as C, with -std=gnu99 or later."
#else
#define IN_FLASH __flash /* or every constant would be copied into RAM */
#endif"""


class _Statement(NamedTuple):
    lines: list[str]
    arrays: set[Array]


class Program:
    def __init__(self) -> None:
        self.multiply_adds = 0
        self._statements: list[_Statement] = []
        self._constants: dict[tuple[str, bytes], tuple[Array, np.ndarray]] = {}
        self._temporaries: list[Array] = []
        self._names = Counter[str]()

    def value(self, tensor: Tensor, name: str = "constant") -> Value:
        if isinstance(tensor, Value):
            return tensor
        kind = kind_of(tensor.dtype)
        if (tensor == tensor.flat[0]).all():
            return Value(literal(tensor.flat[0]), (), tensor.shape, kind)
        return whole(self._constant(name, "int64_t" if kind == "integer" else "float", tensor), tensor.shape, kind)

    def combine(self, template: str, kind: Kind, *tensors: Tensor) -> Value:
        """An elementwise operation. `template` has a {} for each tensor, in their order."""
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
        values = [self.moved(tensor, lambda offsets: np.broadcast_to(offsets, shape)) for tensor in tensors]
        first, *rest = template.split("{}")
        expression = first
        for value, after in zip(values, rest, strict=True):
            is_argument = expression.endswith(("(", ", ")) and after.startswith((")", ", "))
            expression += (value.expression if is_argument else value.operand) + after
        return Value(expression, sum((value.views for value in values), ()), shape, kind)

    def moved(self, tensor: Tensor, move: Callable[[np.ndarray], np.ndarray]) -> Value:
        """Stores the tensor first where its elements would be computed twice, or need a table to be found."""
        result = (value := self.value(tensor)).rearranged(move)
        repeats = result.size > value.size and not value.only_reads
        if repeats or any(view.strides() is None for view in result.views):
            return self.stored(value).rearranged(move)
        return result

    def new(self, shape: tuple[int, ...], kind: Kind) -> Value:
        self._temporaries.append(
            array := Array(self._name("t"), "int64_t" if kind == "integer" else "float", math.prod(shape))
        )
        return whole(array, shape, kind)

    def stored(self, tensor: Tensor) -> Value:
        """The same elements, side by side in an array of their own type."""
        value = self.value(tensor)
        if len(value.views) == 1 and value.expression == whole(value.views[0].array, (-1,), value.kind).expression:
            offsets = value.views[0].offsets.ravel()
            if (np.diff(offsets) == 1).all():
                return value
        self.assign(target := self.new(value.shape, value.kind), value)
        return target

    def assign(self, target: Value, value: Value) -> None:
        c_type = target.views[0].array.c_type
        is_converted = value.kind == "flag" or c_type not in _SCRATCH
        expression = f"({c_type}){value.operand}" if is_converted else value.expression
        self._for_each(target.shape, f"$ = {expression};", target.views + value.views)

    def fold(self, value: Value, axes: Sequence[int], kind: Kind, start: str, step: str, end: str = "total") -> Value:
        """A reduction, without those axes. `start` declares `total`, and `step` updates it with the {} element."""
        kept = [axis for axis in range(len(value.shape)) if axis not in axes]
        value = value.rearranged(lambda offsets: offsets.transpose(*kept, *axes))
        target = self.new(value.shape[: len(kept)], kind)
        spread = target.rearranged(lambda offsets: np.broadcast_to(offsets[..., *[None] * len(axes)], value.shape))
        views = spread.views + value.views
        (outer, inner), (result, *elements), arrays = self._loops(value.shape, views, len(kept))
        body = [start, *_nest(inner, _filled(step.replace("{}", value.expression), elements).split("\n"))]
        body.append(f"{result} = {end};")
        self._statements.append(_Statement(_nest(outer, body) if outer else _nest([""], body), arrays))
        return target

    def weighed(self, inputs: Value, weights: np.ndarray) -> Value:
        """[..., rows, count] @ [..., count, outputs], with the weights laid out in blocks of outputs."""
        inputs, (*stack, count, outputs) = self.stored(inputs), weights.shape
        rows = (*np.broadcast_shapes(inputs.shape[:-2], tuple(stack)), inputs.shape[-2])
        result, whole_blocks = self.new((*rows, outputs), "float"), outputs - outputs % _BLOCK
        for start, stop in ((0, whole_blocks), (whole_blocks, outputs)):
            if width := min(_BLOCK, stop - start):
                blocks = np.moveaxis(weights[..., start:stop].reshape(*stack, count, -1, width), -2, -3)
                laid_out = whole(self._constant("weights", "float", blocks), blocks.shape, "float").views[0]
                beginnings = (
                    View(result.views[0].array, result.views[0].offsets[..., start:stop:width]),
                    View(inputs.views[0].array, inputs.views[0].offsets[..., :1]),
                    View(laid_out.array, laid_out.offsets[..., None, :, 0, 0]),
                )
                shape = beginnings[0].offsets.shape
                views = [View(array, np.broadcast_to(offsets, shape)) for array, offsets in beginnings]
                self._for_each(shape, f"weigh_{width}(&$, &$, &$, {count});", views)
        self.multiply_adds += result.size * count
        return result

    @property
    def constant_bytes(self) -> int:
        return sum(array.size * BYTES[array.c_type] for array, _ in self._used_constants())

    @property
    def largest_constant_bytes(self) -> int:
        return max((array.size * BYTES[array.c_type] for array, _ in self._used_constants()), default=0)

    @property
    def scratch_bytes(self) -> int:
        return sum(size * BYTES[c_type] for c_type, size in self._allocate()[1].items())

    def constants(self) -> list[str]:
        return [constant_array(array, values) for array, values in self._used_constants()]

    def body(self) -> list[str]:
        starts, sizes = self._allocate()
        lines = [f"{c_type} {_SCRATCH[c_type]}[{size}];" for c_type, size in sizes.items()]
        for lines_of_one, arrays in self._statements:
            for array in [array for array in starts if array in arrays]:
                lines.append(f"{array.c_type} *const {array.name} = {_SCRATCH[array.c_type]} + {starts.pop(array)};")
            lines += lines_of_one
        return lines

    def _name(self, stem: str) -> str:
        self._names[stem] += 1
        return f"{stem}{self._names[stem]}"

    def _constant(self, stem: str, c_type: str, values: np.ndarray) -> Array:
        values = values.astype(np.float32 if c_type == "float" else np.int64).ravel()
        if (key := (c_type, values.tobytes())) not in self._constants:
            self._constants[key] = Array(self._name(stem), c_type, values.size), values
        return self._constants[key][0]

    def _used_constants(self) -> Iterator[tuple[Array, np.ndarray]]:
        used = {array for statement in self._statements for array in statement.arrays}
        return (constant for constant in self._constants.values() if constant[0] in used)

    def _for_each(self, shape: tuple[int, ...], statement: str, views: Sequence[View]) -> None:
        (loops, _), elements, arrays = self._loops(shape, views, len(shape))
        self._statements.append(_Statement(_nest(loops, [_filled(statement, elements)]), arrays))

    def _loops(
        self, shape: tuple[int, ...], views: Sequence[View], split: int
    ) -> tuple[list[list[str]], list[str], set[Array]]:
        """The loops over the axes before `split` and over the others, each view's element, and the arrays read."""
        arrays, direct, forms = {view.array for view in views}, [], []
        for array, offsets in views:
            forms.append(f"{array.name}[{{}}]")
            if View(array, offsets).strides() is None:
                arrays.add(table := self._constant("places", "uint16_t" if array.size <= 2**16 else "int32_t", offsets))
                forms[-1], offsets = f"{array.name}[{table.name}[{{}}]]", np.arange(table.size).reshape(shape)
            direct.append(View(array, offsets))
        strides = np.array([view.strides() for view in direct], int).reshape(len(views), len(shape))
        counters, loops = iter(_COUNTERS), []
        terms = [[str(start)] if (start := view.offsets.flat[0]) else [] for view in direct]
        for axes in (range(split), range(split, len(shape))):
            loops.append(list[str]())
            for size, steps in _merged([(shape[axis], strides[:, axis]) for axis in axes]):
                counter = next(counters)
                loops[-1].append(f"for (int {counter} = 0; {counter} < {size}; {counter}++) ")
                for own, step in zip(terms, steps, strict=True):
                    own += [counter if step == 1 else f"{step} * {counter}"] * bool(step)
        indices = (" + ".join(own) or "0" for own in terms)
        return loops, [form.format(index) for form, index in zip(forms, indices, strict=True)], arrays

    def _allocate(self) -> tuple[dict[Array, int], dict[str, int]]:
        """Each temporary takes the first gap among those in use at the same time. Returns starts, and total sizes."""
        uses: dict[Array, list[int]] = {array: [] for array in self._temporaries}
        for number, statement in enumerate(self._statements):
            for array in statement.arrays & uses.keys():
                uses[array].append(number)
        starts: dict[Array, int] = {}
        for array in sorted(self._temporaries, key=lambda array: -array.size):
            start, (first, *_), last = 0, uses[array], uses[array][-1]
            for other in sorted(starts, key=starts.__getitem__):
                is_in_use = other.c_type == array.c_type and uses[other][0] <= last and first <= uses[other][-1]
                if is_in_use and starts[other] < start + array.size:
                    start = max(start, starts[other] + other.size)
            starts[array] = start
        sizes: dict[str, int] = {}
        for array, start in starts.items():
            sizes[array.c_type] = max(sizes.get(array.c_type, 0), start + array.size)
        return starts, sizes


def constant_array(array: Array, values: np.ndarray) -> str:
    numbers = textwrap.wrap(", ".join(map(literal, values.ravel())), _WIDTH, break_on_hyphens=False)
    return "\n".join(
        [f"static const IN_FLASH {array.c_type} {array.name}[{array.size}] = {{", *indented(numbers), "};"]
    )


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def _merged(axes: list[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
    """Axes that follow each other in every array become one loop."""
    merged: list[tuple[int, np.ndarray]] = []
    for size, steps in (axis for axis in axes if axis[0] > 1):
        if merged and (merged[-1][1] == size * steps).all():
            size *= merged.pop()[0]
        merged.append((size, steps))
    return merged


def _filled(expression: str, elements: Sequence[str]) -> str:
    first, *rest = expression.split(ELEMENT)
    return first + "".join(element + after for element, after in zip(elements, rest, strict=True))


def _nest(loops: Sequence[str], body: list[str]) -> list[str]:
    for loop in reversed(loops):
        body = [f"{loop}{{", *indented(body), "}"]
    return body
