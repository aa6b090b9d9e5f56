"""Compiling functions, and calling them from a Python loop at a quarter of the usual cost."""

import itertools
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.tensors.kernels import has_gpu
from tfrl.tensors.programs import note_compiling
from tfrl.tensors.stack_traces import WithoutLibraryFrames

with suppress(ImportError):  # `_has_private_api` then says no
    from tensorflow.python.eager import context, execute
    from tensorflow.python.framework import ops

    # A cached program is found by its functions' names, which end in a number from this. TensorFlow's own counter also
    # numbers every eager tensor, so it differs between runs. This one counts only what is traced or built.
    ops.uid = itertools.count(10**12).__next__

_INLINE = "SINGLE_THREADED_EXECUTOR"
_HOST = None  # as a device, this leaves a tensor where it is; an empty name would cost a copy


def compiled(function: Callable[..., Any], with_xla: bool = True) -> Any:
    return tf.function(_Traceable(function), jit_compile=with_xla or None, autograph=False)


class _Traceable:
    """Not a closure: TensorFlow counts traces by their code, and would warn that each new run is retracing."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__name__ = function, getattr(function, "__name__", "function")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        note_compiling()
        with WithoutLibraryFrames():
            return self._function(*arguments, **keywords)


def compiled_ahead(function: Callable[..., Any]) -> Callable[..., Any]:
    """`compiled`, for a piece of a larger graph. XLA starts on it as soon as it is traced, on a spare core.

    Left alone, TensorFlow compiles each piece only when the graph reaches it, and so one after another.
    """
    program, started = compiled(function), set()

    def call(*arguments: Any) -> Any:
        traced = program.get_concrete_function(*arguments)
        if traced.name not in started and _has_private_api() and not has_gpu():
            started.add(traced.name)
            is_traced = threading.Event()
            threading.Thread(target=_precompile, args=[traced, is_traced]).start()
            is_traced.wait()  # so that functions are numbered alike in every run
        return traced(*arguments)

    return call


def _precompile(traced: Any, is_traced: threading.Event) -> None:
    """Runs the function once, on zeros and on copies of its variables, since XLA compiles only what it runs."""
    captured = traced.captured_inputs
    # After a failure, the real call compiles the function and reports any error.
    with suppress(Exception), tf.experimental.function_executor_type(_INLINE):  # TensorFlow's threads stay free
        try:
            copies = {id(variable.handle): tf.Variable(variable) for variable in traced.variables}
            arguments = traced.inputs[: len(traced.inputs) - len(captured)]
            inputs = [tf.zeros(argument.shape, argument.dtype) for argument in arguments]
            inputs += [copies[id(one)].handle if one.dtype == tf.resource else one for one in captured]
            # The real call comes from inside a graph. This one must too, or XLA would cache it under another key.
            outer = compiled(lambda: traced.inference_fn.call_flat(*inputs), with_xla=False).get_concrete_function()
        finally:
            is_traced.set()
        outer()


def fast_call(function: Any, is_small: bool = True) -> Callable[..., Any]:
    """A `_FastCall`, or where TensorFlow has changed the private functions behind it, the ordinary call."""
    if _has_private_api():
        return _FastCall(function, is_small)
    return lambda *arguments: function(*tf.nest.map_structure(tf.convert_to_tensor, arguments))


@cache
def _has_private_api() -> bool:
    try:
        with tf.init_scope():
            context.ensure_initialized()
            return bool(_FastCall(compiled(tf.negative, with_xla=False), True)(np.float32(2)) == -2)
    except Exception:  # a changed private function could raise anything
        return False


class _FastCall:
    """Calls a `tf.function` without matching its arguments to a trace each time, which is most of a small call.

    The arguments must keep the structure, the types and, without an input signature, the shapes of the first call's.
    """

    def __init__(self, function: Any, is_small: bool) -> None:
        """A small function runs in the caller's thread, since waking another would cost more than its work."""
        self._function, self._is_small = function, is_small
        self._traced: Any = None

    def __call__(self, *arguments: Any) -> Any:
        parts = tf.nest.flatten(arguments)
        tensors = [part if type(part) is ops.EagerTensor else ops.EagerTensor(part, _HOST) for part in parts]
        if self._traced is None:
            self._trace(tf.nest.pack_sequence_as(arguments, tensors))
        outputs = execute.execute(self._name, self._count, tensors + self._captured, self._options, context.context())
        if self._names:
            return dict(zip(self._names, outputs, strict=True))
        return tf.nest.pack_sequence_as(self._traced.structured_outputs, outputs)

    def _trace(self, arguments: tuple[Any, ...]) -> None:
        is_inline = self._is_small and not has_gpu()
        # Traced for that executor, a loop outside XLA, such as a user's GRU, keeps the form that it can run.
        with tf.experimental.function_executor_type(_INLINE) if is_inline else nullcontext():
            traced = self._traced = self._function.get_concrete_function(*arguments)
        self._name, self._count, self._captured = traced.name.decode(), len(traced.outputs), traced.captured_inputs
        options = context.context().function_call_options.as_attrs()
        if is_inline:
            options["executor_type"] = _INLINE
        self._options = sum(options.items(), ())
        structure = traced.structured_outputs
        is_flat = isinstance(structure, dict) and not any(map(tf.nest.is_nested, structure.values()))
        self._names = sorted(structure) if is_flat else None
