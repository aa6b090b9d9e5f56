"""`--target micro`: a .tflite file within what LiteRT for Microcontrollers has, and that interpreter to verify it."""

from pathlib import Path
from typing import Any

from tflite_micro.python.tflite_micro import runtime

from tfrl.export.formats import litert_format, litert_quantization
from tfrl.export.formats.job import Job
from tfrl.export.formats.micro_rewrites import MicroEditor
from tfrl.policy.model import Policy
from tfrl.runtime.local import converted, widened
from tfrl.runtime.manifest import FILES
from tfrl.specs.spaces import Arrays
from tfrl.support.errors import VerificationError

# Those of its operations that a policy may come to use, as of early 2024. Boards' libraries are often that old.
_AVAILABLE = frozenset(
    """ABS ADD ADD_N ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_TO CAST CEIL CONCATENATION
    CONV_2D COS CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV ELU EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV
    FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH L2_NORMALIZATION LEAKY_RELU LESS
    LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD
    MUL NEG NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE REDUCE_MAX RELU RELU6 RESHAPE ROUND RSQRT SELECT_V2 SIN
    SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE
    SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNPACK ZEROS_LIKE""".split()  # noqa: SIM905
)
_ARENA_BYTES = 2**26


def write(policy: Policy, job: Job) -> dict[str, Any]:
    litert_format.write(policy, job)
    path = job.folder / FILES["litert"]
    editor = MicroEditor(path.read_bytes())
    editor.narrow_integers()
    editor.replace_operations()
    if lacking := sorted(set(editor.operations()) - _AVAILABLE):
        raise VerificationError(
            f"LiteRT for Microcontrollers lacks {', '.join(lacking)}. Replace that layer, or use --format c"
        )
    path.write_bytes(editor.packed())
    return {"ops": editor.operations(), **editor.tensors()}


def quantize(path: Path, kind: str, calibration: list[Arrays]) -> dict[str, Any]:
    litert_quantization.quantize(path, kind, calibration, one_scale_for_dense=True)
    return {"ops": MicroEditor(path.read_bytes()).operations()}


class MicroFile:
    def __init__(self, path: Path) -> None:
        self._tensors = MicroEditor(content := path.read_bytes()).tensors()
        self._interpreter = runtime.Interpreter.from_bytes(content, arena_size=_ARENA_BYTES)

    def __call__(self, inputs: Arrays) -> Arrays:
        for index, tensor in enumerate(self._tensors["inputs"]):
            self._interpreter.set_input(converted(inputs[tensor["name"]], tensor["dtype"]), index)
        self._interpreter.invoke()
        outputs = enumerate(self._tensors["outputs"])
        return {tensor["name"]: widened(self._interpreter.get_output(index)).copy() for index, tensor in outputs}
