"""Empties XLA's cache of CPU programs. TensorFlow has no public way, so `setup.cfg` bounds its version."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

# A device keeps its programs in a resource of this name and C++ type. The code is Hash64 of the mangled name of
# tensorflow::DeviceCompiler<xla::LocalExecutable, xla::LocalClient>.
_COMPILER = {"container": "localhost", "name": "xla_device_compiler", "hash_code": 0x6B406BD7CBE180FF}
# Python runs every operation and every `tf.function` through one of these.
_ENTRY_POINTS = frozenset({"TFE_Py_Execute", "TFE_Py_ExecuteCancelable", "TFE_Py_FastPathExecute"})
_DATASET_FUNCTIONS = ("__inference_Dataset_", "__inference_tf_data_")
_PATIENCE_SECONDS = 1.0


def clear_xla_cache() -> bool:
    """Frees every program, also the user's. A function that is called again compiles again.

    A program that is freed while it runs crashes the process. So other threads are kept out of TensorFlow meanwhile,
    and those that are inside get a moment to leave. If one stays, this frees nothing and returns False.
    """
    handles = [_compiler_of(device.name) for device in tf.config.list_logical_devices("CPU")]
    with _other_threads_kept_out() as waiting:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while _is_any_thread_inside(waiting):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        if _can_a_dataset_run_xla():
            return False
        for handle in handles:
            tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)
    return True


def _compiler_of(device: str) -> tf.Tensor:
    with tf.device(device):
        handle = TensorProto(dtype=tf.resource.as_datatype_enum, tensor_shape={})
        handle.resource_handle_val.add(device=tf.identity(0.0).device, **_COMPILER)
        return tf.io.parse_tensor(handle.SerializeToString(), tf.resource)


@contextmanager
def _other_threads_kept_out() -> Iterator[set[int]]:
    """Makes other threads wait at TensorFlow's entry points. Yields the set of those that are waiting."""
    owner, reopened, waiting = threading.get_ident(), threading.Event(), set[int]()

    def gated(entry_point: Callable[..., Any]) -> Callable[..., Any]:
        def wait_then_enter(*arguments: Any) -> Any:
            if threading.get_ident() != owner:
                waiting.add(threading.get_ident())
                reopened.wait()
            return entry_point(*arguments)

        return wait_then_enter

    originals = {name: getattr(pywrap_tfe, name) for name in _ENTRY_POINTS}
    try:
        vars(pywrap_tfe).update({name: gated(original) for name, original in originals.items()})
        yield waiting
    finally:
        vars(pywrap_tfe).update(originals)
        reopened.set()


def _is_any_thread_inside(waiting: set[int]) -> bool:
    """A thread that waits at the gate has not begun its innermost call, but a `py_function` may be inside another."""
    already_waiting = waiting.copy()  # before the stacks are read, so that theirs no longer change
    for thread, innermost in sys._current_frames().items():
        frames = [frame for frame, _ in traceback.walk_stack(innermost)]
        calls = sum(not _ENTRY_POINTS.isdisjoint(frame.f_code.co_names) for frame in frames)
        if calls > (1 if thread in already_waiting else 0):
            return True
    return False


def _can_a_dataset_run_xla() -> bool:
    """`tf.data` prefetches in threads of its own, which pass no entry point and have no Python stack."""
    names = context.context().list_function_names()
    return any(_calls_xla(name) for name in names if name.startswith(_DATASET_FUNCTIONS))


def _calls_xla(name: str) -> bool:
    try:
        function = context.context().get_function_def(name)
    except tf.errors.NotFoundError:  # it has just been collected as garbage
        return False
    if "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b:
        return True
    attributes = [value for node in function.node_def for value in node.attr.values()]
    called = {inner.name for value in attributes for inner in (value.func, *value.list.func) if inner.name}
    return any(_calls_xla(inner) for inner in called)
