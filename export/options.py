"""What an export is asked to make."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrl.export.formats.table import FORMATS
from tfrl.support.errors import InputError, unknown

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
    episodes: int | None = None  # that each check plays, in place of its own number
    fallback: Any = None  # "hold", or the action's values
    check_bounds: bool = False
    offline: bool = False

    @staticmethod
    def of(
        formats: Sequence[str] = DEFAULT_FORMATS, against: str | os.PathLike[str] | None = None, **others: Any
    ) -> "ExportOptions":
        """From the values as users give them."""
        names: list[str] = []
        for name in [formats] if isinstance(formats, str) else formats:
            base = FORMATS[name].extends if name in FORMATS else None
            names += [base, name] if base else [name]
        previous = None if against is None else Path(against)
        return ExportOptions(tuple(dict.fromkeys(names)), against=previous, **others)

    def __post_init__(self) -> None:
        for name in self.formats or ("",):
            if name not in FORMATS:
                raise unknown("format", name, FORMATS)
        if self.quantize is not None and self.quantize not in QUANTIZATIONS:
            raise unknown("quantisation", self.quantize, QUANTIZATIONS)
        if self.quantize and not any(FORMATS[name].quantize for name in self.formats):
            raise InputError("A SavedModel is never quantised. Add onnx or litert to the formats, or drop --quantize.")
        if self.batch_size is not None and not (isinstance(self.batch_size, int) and 1 <= self.batch_size <= 2**16):
            raise InputError(f"The batch size must be a whole number from 1 to {2**16}, not {self.batch_size!r}.")
        if self.episodes is not None and not (isinstance(self.episodes, int) and self.episodes >= 1):
            raise InputError(f"episodes must be a whole number of at least 1, not {self.episodes!r}.")
        if self.offline and (self.against or self.episodes):
            raise InputError(f"--offline plays no episodes. Drop it, or --{'against' if self.against else 'episodes'}.")
        if not 0 <= self.tolerance < math.inf:
            raise InputError(f"The tolerance is a share of the return, such as 0.05. It cannot be {self.tolerance}.")
        for name in self.formats:
            FORMATS[name].check_installed()
