"""ONNX's operators, in terms of elementwise expressions, rearrangements, reductions and weighted sums."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator

from tfrl.export.c.program import Program, Tensor
from tfrl.export.c.values import Kind, Value, View, kind_of, literal

_ARITHMETIC = {"Add": "{} + {}", "Sub": "{} - {}", "Mul": "{} * {}", "Neg": "-{}"}
_ON_INTEGERS = _ARITHMETIC | {"Min": "least_integer({}, {})", "Max": "most_integer({}, {})", "Abs": "magnitude({})"}
_ON_FLOATS = _ARITHMETIC | {
    **{name: f"{name.lower()}f({{}})" for name in ("Sqrt", "Exp", "Log", "Sin", "Cos", "Floor", "Ceil")},
    **{name: f"{name.lower()}({{}})" for name in ("Sigmoid", "Softplus", "Softsign", "Sign")},
    **{"Div": "{} / {}", "Reciprocal": "1.0f / {}", "Abs": "fabsf({})", "Round": "nearest({})", "Pow": "powf({}, {})"},
    **{"Min": "least({}, {})", "Max": "most({}, {})", "Relu": "most({}, 0.0f)", "Tanh": "fast_tanh({})"},
    **{"PRelu": "leaky_relu({}, {})", "Erf": "error_function({})"},
}
_TESTS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_FLAGS = {name: f"{{}} {sign} {{}}" for name, sign in (_TESTS | {"And": "&&", "Or": "||", "Xor": "!="}).items()}
_FLAGS |= {"Not": "!{}", "IsNaN": "isnan({}) != 0", "IsFinite": "is_finite({})"}
_MOVES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Expand", "Tile")
_STEPS = {"Sum": "total += {};", "Prod": "total *= {};", "Min": "total = least(total, {});"}
_STEPS |= {"Max": "total = most(total, {});"}
_STARTS = {"Sum": 0.0, "Prod": 1.0, "Min": math.inf, "Max": -math.inf}


class Untranslatable(Exception):
    """Says which form of an operator is lacking."""


class Node:
    """One operator with its inputs. An optional input that is absent is None."""

    def __init__(self, program: Program, proto: onnx.NodeProto, inputs: Sequence[Any], opset: int) -> None:
        self._program, self._proto, self._inputs, self._opset = program, proto, list(inputs), opset
        self._options = {one.name: onnx.helper.get_attribute_value(one) for one in proto.attribute}
        self._combine = program.combine

    def outputs(self) -> list[Tensor]:
        name, inputs = self._proto.op_type, self._inputs
        if name == "Shape":
            return self._evaluated([np.empty(inputs[0].shape, bool)])
        if not any(isinstance(one, Value) for one in inputs):
            return [np.isfinite(inputs[0])] if name == "IsFinite" else self._evaluated(inputs)
        if name in _MOVES or (name == "Gather" and not isinstance(inputs[1], Value)):
            return self._rearranged()
        if name in _FLAGS:
            return [self._combine(_FLAGS[name], "flag", *inputs)]
        kind = self._program.value(inputs[0]).kind if inputs[0].size else "float"
        if template := (_ON_FLOATS if kind == "float" else _ON_INTEGERS).get(name):
            apply = partial(self._combine, template, kind)
            return [reduce(apply, inputs) if template.count("{}") == 2 else apply(*inputs)]
        if name not in _OTHERS:
            raise Untranslatable(f"{name} of integers" if name in _ON_FLOATS else name)
        return [_OTHERS[name](self, *inputs)]

    def _evaluated(self, inputs: Sequence[Any]) -> list[Any]:
        feeds = {name: one for name, one in zip(self._proto.input, inputs, strict=True) if name}
        return [np.asarray(one) for one in ReferenceEvaluator(self._proto, opsets={"": self._opset}).run(None, feeds)]

    def _rearranged(self) -> list[Tensor]:
        """ONNX's own implementation is run on the elements' numbers, which shows where each goes."""
        tensor, *others = self._inputs
        if any(isinstance(one, Value) for one in others):
            raise Untranslatable(f"{self._proto.op_type} with a shape that depends on the observation")
        if self._proto.op_type == "Slice":  # the reference leaves a reversed one empty if it starts before the first
            axes = others[2] if len(others) > 2 and others[2] is not None else range(len(others[0]))
            others[0] = np.maximum(others[0], -np.take(tensor.shape, axes))
        return [
            self._program.moved(tensor, partial(np.take, indices=places)) if places.size else places.astype(np.float32)
            for places in self._evaluated([np.arange(tensor.size).reshape(tensor.shape), *others])
        ]

    def _float(self, template: str, *tensors: Tensor | float) -> Value:
        arrays = (np.array(one, np.float32) if isinstance(one, float) else one for one in tensors)
        return self._combine(template, "float", *arrays)

    def _shaped(self, tensor: Tensor, *shape: int) -> Value:
        return self._program.moved(tensor, lambda offsets: offsets.reshape(shape))

    def _reduced(self, how: str, value: Value, axes: Sequence[int], keep: bool = True) -> Value:
        if how == "Mean":
            total = self._reduced("Sum", value, axes, keep)
            return self._float("{} / {}", total, float(value.size // total.size))
        if value.kind != "float":
            raise Untranslatable(f"Reduce{how} of integers")
        axes = sorted(axis % len(value.shape) for axis in axes)
        if all(value.shape[axis] == 1 for axis in axes):
            total = value.rearranged(lambda offsets: offsets.squeeze(tuple(axes)))
        else:
            total = self._program.fold(value, axes, "float", f"float total = {literal(_STARTS[how])};", _STEPS[how])
        return total.rearranged(lambda offsets: np.expand_dims(offsets, axes)) if keep else total

    def _contracted(self, left: Tensor, right: Tensor, axes: Sequence[int]) -> Value:
        products = self._float("{} * {}", left, right)
        self._program.multiply_adds += products.size
        return self._reduced("Sum", products, axes, keep=False)

    def _padded(self, value: Value, before: Sequence[int], after: Sequence[int], fill: Tensor) -> Value:
        if not any([*before, *after]):
            return value
        if min(*before, *after) < 0:
            raise Untranslatable("Pad by a negative amount")
        shape = tuple(map(int, np.add(value.shape, before) + after))
        target, inner = self._program.new(shape, value.kind), map(slice, before, np.subtract(shape, after))
        self._program.assign(target, self._program.moved(fill, lambda offsets: np.broadcast_to(offsets, shape)))
        self._program.assign(target.rearranged(lambda offsets: offsets[tuple(inner)]), value)
        return target

    def _windows(self, value: Value, kernel: Sequence[int], fill: float) -> Value:
        """[batch, channels, *space] -> [batch, channels, *places, *kernel]."""
        options, rank = self._options, len(kernel)
        strides, dilations = (np.array(options.get(name, [1] * rank)) for name in ("strides", "dilations"))
        spans, space = (np.array(kernel) - 1) * dilations + 1, np.array(value.shape[2:])
        pads = options.get("pads", [0] * 2 * rank)
        if options.get("auto_pad") == b"SAME_UPPER":
            lacking = np.maximum((space - 1) // strides * strides + spans - space, 0)
            pads = [*lacking // 2, *lacking - lacking // 2]
        elif options.get("auto_pad") == b"SAME_LOWER" or options.get("ceil_mode"):
            raise Untranslatable(f"{self._proto.op_type} with this padding")
        padded = self._padded(value, [0, 0, *pads[:rank]], [0, 0, *pads[rank:]], np.array(fill, np.float32))
        steps = [slice(None, None, step) for step in (1, 1, *strides, *dilations)]
        axes: Any = tuple(range(2, 2 + rank))
        return self._program.moved(padded, lambda offsets: sliding_window_view(offsets, tuple(spans), axes)[*steps])

    def reduce(self, value: Value, axes: np.ndarray | None = None, *, how: str) -> Value:
        listed = list(self._options.get("axes", () if axes is None else axes))
        everything = [] if self._options.get("noop_with_empty_axes") else range(len(value.shape))
        if how == "SumSquare":
            value, how = self._float("squared({})", value), "Sum"
        return self._reduced(how, value, listed or everything, self._options.get("keepdims", 1))

    def global_pool(self, value: Value, *, how: str) -> Value:
        return self._reduced(how, value, range(2, len(value.shape)))

    def pool(self, value: Value, *, how: str) -> Value:
        kernel = self._options["kernel_shape"]
        windows = self._windows(value, kernel, _STARTS.get(how, 0.0))
        pooled = self._reduced(how, windows, range(-len(kernel), 0), keep=False)
        if how == "Max" or self._options.get("count_include_pad"):
            return pooled
        self._proto.attribute.append(onnx.helper.make_attribute("count_include_pad", 1))
        unpadded_share = self._evaluated([np.ones((1, 1, *value.shape[2:]), np.float32)])[0]
        return self._float("{} / {}", pooled, unpadded_share)

    def convolve(self, value: Value, weights: Tensor, bias: Tensor | None = None) -> Value:
        (outputs, inputs, *kernel), groups = weights.shape, self._options.get("group", 1)
        windows, rank = self._windows(value, kernel, 0.0), len(kernel)
        batch, places = value.shape[0], windows.shape[2:-rank]
        seen = windows.rearranged(
            lambda offsets: np.moveaxis(offsets.reshape(batch, groups, 1, inputs, *places, *kernel), 3, 3 + rank)
        )
        filters = self._shaped(self._program.value(weights, "weights"), groups, -1, *[1] * rank, inputs, *kernel)
        result = self._shaped(self._contracted(seen, filters, range(-1 - rank, 0)), batch, outputs, *places)
        return result if bias is None else self._float("{} + {}", result, self._shaped(bias, -1, *[1] * rank))

    def matmul(self, left: Tensor, right: Tensor) -> Value:
        if min(len(left.shape), len(right.shape)) < 2:
            raise Untranslatable("MatMul of a vector")
        if isinstance(left, Value) and not isinstance(right, Value):
            return self._program.weighed(left, right)
        rows = self._program.moved(left, lambda offsets: offsets[..., None])
        return self._contracted(rows, self._program.moved(right, lambda offsets: offsets[..., None, :, :]), [-2])

    def gemm(self, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Value:
        if (self._options.get("alpha", 1), self._options.get("beta", 1)) != (1, 1):
            raise Untranslatable("Gemm with factors")
        left, right = (
            (one.rearranged(np.transpose) if isinstance(one, Value) else one.T) if self._options.get(option) else one
            for one, option in ((left, "transA"), (right, "transB"))
        )
        product = self.matmul(left, right)
        return product if bias is None else self._float("{} + {}", product, bias)

    def einsum(self, *tensors: Tensor) -> Value:
        equation = self._options["equation"].decode().replace(" ", "")
        *terms, result = equation.replace("->", ",").split(",")
        if len(terms) != 2 or "." in equation or any(len(set(term)) < len(term) for term in terms):
            raise Untranslatable(f"Einsum {equation}")
        letters = list(dict.fromkeys(result + "".join(terms)))

        def aligned(term: str, offsets: np.ndarray) -> np.ndarray:
            in_order = offsets.transpose([term.index(letter) for letter in letters if letter in term])
            return np.expand_dims(in_order, [at for at, letter in enumerate(letters) if letter not in term])

        left, right = (
            self._program.moved(one, partial(aligned, term)) for one, term in zip(tensors, terms, strict=True)
        )
        return self._contracted(left, right, range(len(result), len(letters)))

    def argmax(self, value: Value) -> Value:
        """The first of equal ones."""
        if value.kind != "float" or self._options.get("select_last_index"):
            raise Untranslatable("this form of ArgMax")
        axis, start = self._options.get("axis", 0) % len(value.shape), "float best = -INFINITY; int seen = 0, at = 0;"
        step = "const float score = {};\nif (score > best) { best = score; at = seen; }\nseen++;"
        chosen = self._program.fold(value, [axis], "integer", start, step, "at")
        return chosen.rearranged(partial(np.expand_dims, axis=axis)) if self._options.get("keepdims", 1) else chosen

    def softmax(self, value: Value) -> Value:
        value, axes = self._program.stored(value), [self._options.get("axis", -1)]
        powers = self._program.stored(self._float("expf({} - {})", value, self._reduced("Max", value, axes)))
        return self._float("{} / {}", powers, self._reduced("Sum", powers, axes))

    def _standardized(self, value: Value, axes: Sequence[int]) -> Value:
        value = self._program.stored(value)
        centred = self._program.stored(self._float("{} - {}", value, self._reduced("Mean", value, axes)))
        variance = self._reduced("Mean", self._float("squared({})", centred), axes)
        return self._float(
            "{} / {}", centred, self._float("sqrtf({} + {})", variance, self._options.get("epsilon", 1e-5))
        )

    def layer_norm(self, value: Value, scale: Tensor, bias: Tensor | None = None) -> Value:
        axes = range(self._options.get("axis", -1) % len(value.shape), len(value.shape))
        return self._float("{} * {} + {}", self._standardized(value, axes), scale, 0.0 if bias is None else bias)

    def instance_norm(self, value: Value, *weights: Tensor) -> Value:
        scale, bias = (self._shaped(one, -1, *[1] * (len(value.shape) - 2)) for one in weights)
        return self._float("{} * {} + {}", self._standardized(value, range(2, len(value.shape))), scale, bias)

    def batch_norm(self, value: Value, *weights: Tensor) -> Value:
        scale, bias, mean, variance = (self._shaped(one, -1, *[1] * (len(value.shape) - 2)) for one in weights)
        spread = self._float("sqrtf({} + {})", variance, self._options.get("epsilon", 1e-5))
        return self._float("({} - {}) / {} * {} + {}", value, mean, spread, scale, bias)

    def with_alpha(self, value: Value, *, template: str, default: float) -> Value:
        return self._float(template, value, self._options.get("alpha", default))

    def selu(self, value: Value) -> Value:
        bent = self.with_alpha(value, template="elu({}, {})", default=1.6732632)
        return self._float("{} * {}", self._options.get("gamma", 1.050701), bent)

    def clip(self, value: Value, low: Tensor | None = None, high: Tensor | None = None) -> Value:
        templates = _ON_FLOATS if value.kind == "float" else _ON_INTEGERS
        for name, bound in (("Max", low), ("Min", high)):
            value = value if bound is None else self._combine(templates[name], value.kind, value, bound)
        return value

    def cast(self, value: Value) -> Value:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self._options["to"])
        kind: Kind = kind_of(dtype)
        if dtype.itemsize < 4 and "flag" not in (kind, value.kind):
            if kind == "float":
                raise Untranslatable(f"Cast to {dtype}")
            return self._combine(
                f"(int64_t)({dtype}_t){'to_integer({})' if value.kind == 'float' else '{}'}", kind, value
            )
        if kind == value.kind:
            return value
        if kind == "flag":
            return self._combine("{} != 0.0f" if value.kind == "float" else "{} != 0", kind, value)
        to_integer = "to_integer({})" if value.kind == "float" else "(int64_t){}"
        return self._combine("(float){}" if kind == "float" else to_integer, kind, value)

    def where(self, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Value:
        return self._combine("{} ? {} : {}", self._program.value(chosen).kind, condition, chosen, otherwise)

    def concat(self, *tensors: Tensor) -> Value:
        parts, axis = [self._program.value(one) for one in tensors if one.size], self._options["axis"]
        if len(parts) == 1:
            return parts[0]
        ends, shape = np.cumsum([part.shape[axis] for part in parts]), list(parts[0].shape)
        shape[axis] = int(ends[-1])
        target = self._program.new(tuple(shape), parts[0].kind)
        ((array, offsets),) = target.views
        for part, own in zip(parts, np.split(offsets, ends[:-1], axis), strict=True):
            self._program.assign(target._replace(views=(View(array, own),), shape=own.shape), part)
        return target

    def pad(self, value: Value, pads: np.ndarray, fill: Tensor | None = None) -> Tensor:
        if self._options.get("mode", b"constant") != b"constant":
            return self._rearranged()[0]
        zero = np.array(0, np.float32 if value.kind == "float" else np.int64)
        before, after = pads.reshape(2, -1).tolist()
        return self._padded(value, before, after, zero if fill is None else fill)

    def gather(self, tensor: Tensor, indices: Value) -> Value:
        """By indices that only the device knows."""
        data, axis = self._program.stored(tensor), self._options.get("axis", 0) % len(tensor.shape)
        before, length, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
        firsts = data.rearranged(
            lambda offsets: offsets.take(0, axis).reshape(*before, *[1] * len(indices.shape), *after)
        )
        steps = f"place({{}}, {length})" + f" * {math.prod(after)}" * (math.prod(after) > 1)
        index = self._shaped(indices, *indices.shape, *[1] * len(after))
        found = self._combine(f"(&{{}})[{steps}]", data.kind, firsts._replace(expression="$"), index)
        return found._replace(expression=data.expression.replace("$", found.expression))

    def one_hot(self, indices: Value, depth: np.ndarray, values: np.ndarray) -> Value:
        axis = self._options.get("axis", -1) % (len(indices.shape) + 1)
        codes = np.arange(depth.item()).reshape(-1, *[1] * (len(indices.shape) - axis))
        spread = self._program.stored(indices).rearranged(partial(np.expand_dims, axis=axis))
        # A negative index counts from the end.
        is_hot = self._combine("{} == {} || {} == {}", "flag", spread, codes, spread, codes - depth.item())
        return self.where(is_hot, values[1, ...], values[0, ...])


_OTHERS: dict[str, Callable[..., Tensor]] = {
    **{f"Reduce{how}": partial(Node.reduce, how=how) for how in (*_STEPS, "Mean", "SumSquare")},
    "GlobalMaxPool": partial(Node.global_pool, how="Max"),
    "GlobalAveragePool": partial(Node.global_pool, how="Mean"),
    "MaxPool": partial(Node.pool, how="Max"),
    "AveragePool": partial(Node.pool, how="Mean"),
    "Conv": Node.convolve,
    "MatMul": Node.matmul,
    "Gemm": Node.gemm,
    "Einsum": Node.einsum,
    "ArgMax": Node.argmax,
    "Softmax": Node.softmax,
    "LayerNormalization": Node.layer_norm,
    "InstanceNormalization": Node.instance_norm,
    "BatchNormalization": Node.batch_norm,
    "LeakyRelu": partial(Node.with_alpha, template="leaky_relu({}, {})", default=0.01),
    "Elu": partial(Node.with_alpha, template="elu({}, {})", default=1.0),
    "Selu": Node.selu,
    "Clip": Node.clip,
    "Cast": Node.cast,
    "Where": Node.where,
    "Concat": Node.concat,
    "Pad": Node.pad,
    "Gather": Node.gather,
    "OneHot": Node.one_hot,
}
