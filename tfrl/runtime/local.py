"""ONNX and LiteRT files as policy functions. Each runtime is imported only when its file is opened."""

import base64
import threading
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tfrl.runtime.manifest import MANIFEST, TEST_VECTORS, Manifest
from tfrl.specs.contract import PolicyFunction
from tfrl.specs.spaces import Arrays, joined, row_count, rows_of
from tfrl.support.errors import InputError, broken_installation, import_extra, unknown

ONNX_MANIFEST_KEY, ONNX_VECTORS_KEY = "tfrl_manifest", "tfrl_test_vectors"


class OnnxFile:
    def __init__(self, path: Path, providers: Sequence[Any] | None = None) -> None:
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise InputError("Running an ONNX file needs ONNX Runtime: pip install onnxruntime") from error
        except ImportError as error:
            raise broken_installation("Running an ONNX file", "onnxruntime", error) from error
        providers = [providers] if isinstance(providers, str) else providers or ["CPUExecutionProvider"]
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
        for name in names:
            if name not in onnxruntime.get_available_providers():
                problem = unknown("ONNX Runtime provider", name, onnxruntime.get_available_providers())
                raise InputError(f"{problem} A GPU's needs another build, such as onnxruntime-gpu.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # policies are small: waking a second thread costs more than it saves
        options.log_severity_level = 3
        try:
            self.session = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(f"ONNX Runtime cannot load {path}: {error} Copy or export the file again.") from error
        # Where a provider cannot start, or fails later, ONNX Runtime itself only warns, and uses the CPU.
        if failed := [name for name in names if name not in self.session.get_providers()]:
            raise InputError(
                f"ONNX Runtime could not start {failed[0]}, and would run {path} on "
                f"{', '.join(self.session.get_providers())}. Install the drivers and libraries that its message above "
                "names, or leave that provider out."
            )
        self.session.disable_fallback()
        self._path = path
        self._outputs = [output.name for output in self.session.get_outputs()]

    def __call__(self, inputs: Arrays) -> Arrays:
        return dict(zip(self._outputs, self.session.run(self._outputs, inputs), strict=True))

    def bind(self, inputs: Arrays, outputs: Arrays) -> Callable[[], None] | None:
        """A call that reads and fills these very arrays. None off the CPU, where inputs are copied when bound."""
        if self.session.get_providers() != ["CPUExecutionProvider"]:
            return None
        binding = self.session.io_binding()
        for attach, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, array in arrays.items():
                attach(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        return partial(self.session.run_with_iobinding, binding)

    def manifest(self) -> Manifest:
        stored = self.session.get_modelmeta().custom_metadata_map
        if ONNX_MANIFEST_KEY not in stored:
            raise InputError(f"{self._path} carries no tfrl manifest. Load a file that tfrl exported.")
        return Manifest(stored[ONNX_MANIFEST_KEY], self._path)

    def test_vectors(self) -> bytes:
        """The attached .npz archive. Empty in a file of manifest format 1."""
        return base64.b64decode(self.session.get_modelmeta().custom_metadata_map.get(ONNX_VECTORS_KEY, ""))


class LiteRTFile:
    def __init__(self, path: Path) -> None:
        litert = import_extra("ai_edge_litert.interpreter", "Running a .tflite file", "litert")
        self._path = path
        # The default XNNPACK delegate prints a banner and is re-planned at each change of batch size.
        resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            make = partial(litert.Interpreter, model_content=path.read_bytes(), experimental_op_resolver_type=resolver)
            # An interpreter refuses to run while anything, such as a debugger's frame, holds a runner of its own.
            self._interpreter, runner = make(), make().get_signature_runner()
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"LiteRT cannot load {path}: {error}. Copy or export the file again.") from error
        self._inputs, self._outputs = (
            {name: detail["index"] for name, detail in details.items()}
            for details in (runner.get_input_details(), runner.get_output_details())
        )
        self._types = {name: detail["dtype"] for name, detail in runner.get_input_details().items()}
        self._batch, self._lock = 0, threading.Lock()

    def __call__(self, inputs: Arrays) -> Arrays:
        batch = row_count(inputs)
        with self._lock:  # the interpreter has one set of buffers
            if batch != self._batch:
                for name, index in self._inputs.items():
                    self._interpreter.resize_tensor_input(index, inputs[name].shape, strict=True)
                self._interpreter.allocate_tensors()
                self._batch = batch
            for name, index in self._inputs.items():
                self._interpreter.set_tensor(index, converted(inputs[name], self._types[name]))
            self._interpreter.invoke()
            return {name: widened(self._interpreter.get_tensor(index)) for name, index in self._outputs.items()}

    def manifest(self) -> Manifest:
        try:
            with zipfile.ZipFile(self._path) as attachments:
                return Manifest(attachments.read(MANIFEST), self._path)
        except (zipfile.BadZipFile, KeyError) as error:
            raise InputError(f"{self._path} carries no tfrl manifest. Load a file that tfrl exported.") from error

    def test_vectors(self) -> bytes:
        """The attached .npz archive. Empty in a file of manifest format 1."""
        with zipfile.ZipFile(self._path) as attachments:
            return attachments.read(TEST_VECTORS) if TEST_VECTORS in attachments.namelist() else b""


def converted(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A file for a microcontroller has narrower integers. A code that does not fit stays outside its space."""
    if values.dtype == np.int64 and np.dtype(dtype) == np.int32:
        values = np.clip(values, -(2**31), 2**31 - 1)
    return values.astype(dtype, copy=False)


def widened(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int64) if values.dtype == np.int32 else values


def in_batches_of(size: int | None, function: PolicyFunction) -> PolicyFunction:
    """Lets a function take any number of rows by calling it on exactly `size` at a time."""
    if size is None:
        return function

    def call(inputs: Arrays) -> Arrays:
        rows = row_count(inputs)
        chunks = np.minimum(np.arange(rows + -rows % size), rows - 1).reshape(-1, size)  # the last row pads
        return rows_of(joined([function(rows_of(inputs, chunk)) for chunk in chunks]), slice(rows))

    return call
