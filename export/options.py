"""What an export is asked to make."""

import math
from dataclasses import dataclass
from pathlib import Path

from tfrl.errors import InputError, import_extra, unknown
from tfrl.runtime.manifest import FILES

DEFAULT_FORMATS = ("onnx", "savedmodel")
DEFAULT_TOLERANCE = 0.05
QUANTIZATIONS = ("int8", "float16")


@dataclass(frozen=True)
class ExportOptions:
    formats: tuple[str, ...] = DEFAULT_FORMATS
    quantize: str | None = None
    batch_size: int | None = None
    against: Path | None = None
    tolerance: float = DEFAULT_TOLERANCE  # the share of the return that may be lost
    force: bool = False

    def __post_init__(self) -> None:
        for name in self.formats or ("",):
            if name not in FILES:
                raise unknown("format", name, FILES)
        if self.quantize is not None and self.quantize not in QUANTIZATIONS:
            raise unknown("quantisation", self.quantize, QUANTIZATIONS)
        if self.quantize and self.formats == ("savedmodel",):
            raise InputError("A SavedModel is never quantised. Add onnx or litert to the formats, or drop --quantize.")
        if self.batch_size is not None and not (isinstance(self.batch_size, int) and 1 <= self.batch_size <= 2**16):
            raise InputError(f"The batch size must be a whole number from 1 to {2**16}, not {self.batch_size!r}.")
        if not 0 <= self.tolerance < math.inf:
            raise InputError(f"The tolerance is a share of the return, such as 0.05. It cannot be {self.tolerance}.")
        if "litert" in self.formats:
            import_extra("ai_edge_litert", "The litert format", "litert")
