"""What an export is asked to make."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrl.export.formats.job import DEFAULT_PREFIX
from tfrl.export.formats.table import FORMATS, TARGETS, format_for, with_bases
from tfrl.specs.safeguards import TRAINED
from tfrl.support.errors import InputError, unknown

DEFAULT_FORMATS = ("onnx", "savedmodel")
DEFAULT_TOLERANCE = 0.05
QUANTIZATIONS = ("int8", "float16")
_FOR_READY_CLIENTS = ("signature", "safeguards", "meaning", "environment")  # what `force` allows without a name
_TAKEN_PREFIXES = (
    "selftest",
    "math",
    "string",
    "stdint",
    "stddef",
    "stdlib",
    "fmu_wrapper",
    "fmu_variables",
)  # they would name the same files


@dataclass(frozen=True)
class ExportOptions:
    formats: tuple[str, ...] = DEFAULT_FORMATS
    quantize: str | None = None
    batch_size: int | None = None
    against: Path | None = None
    tolerance: float = DEFAULT_TOLERANCE  # the share of the return that may be lost
    force: frozenset[str] = frozenset()  # the checks of the gate that may fail
    episodes: int | None = None  # that each check plays, in place of its own number
    fallback: Any = None  # this and the next two override the run's settings
    check_bounds: bool | str | None = None
    hold_steps: int | None = None
    offline: bool = False
    prefix: str = DEFAULT_PREFIX
    target: str | None = None

    @staticmethod
    def of(
        formats: Sequence[str] | None = None,
        against: str | os.PathLike[str] | None = None,
        usual: Sequence[str] = (),
        force: bool | str | Sequence[bool | str] = False,
        **others: Any,
    ) -> "ExportOptions":
        """From the values as users give them. Without `formats` or a target, the `usual` ones are written."""
        needed = list(TARGETS.get(others.get("target") or "", ()))
        if needed and others.get("batch_size") is None:
            others["batch_size"] = 1
        asked = (needed or usual or DEFAULT_FORMATS) if formats is None else formats
        names = [one for name in [*([asked] if isinstance(asked, str) else asked), *needed] for one in with_bases(name)]
        previous = None if against is None else Path(against)
        checks = [force] if isinstance(force, bool | str) else force
        forced = {name for check in checks if check for name in (_FOR_READY_CLIENTS if check is True else [str(check)])}
        if isinstance(others.get("check_bounds"), str):
            word = others["check_bounds"].strip().lower()
            others["check_bounds"] = {"true": True, "false": False}.get(word, word)
        return ExportOptions(tuple(dict.fromkeys(names)), against=previous, force=frozenset(forced), **others)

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
        if self.check_bounds not in (None, True, False, TRAINED):
            raise unknown("check_bounds choice", str(self.check_bounds), ("true", "false", TRAINED))
        if self.hold_steps is not None and not (isinstance(self.hold_steps, int) and 0 <= self.hold_steps <= 10**6):
            raise InputError(f"hold_steps must be a whole number from 0 to 1,000,000, not {self.hold_steps!r}.")
        self._check_for_microcontrollers()
        for name in self.formats:
            format_for(name, self.target).check_installed()

    def _check_for_microcontrollers(self) -> None:
        if self.target is not None and self.target not in TARGETS:
            raise unknown("target", self.target, TARGETS)
        if self.target and self.quantize == "float16":
            raise InputError("LiteRT for Microcontrollers has no float16. Use --quantize int8, or drop it.")
        if "c" in self.formats and self.batch_size not in (None, 1):
            raise InputError("The C function takes one row at a time. Drop --batch-size.")
        if self.prefix != DEFAULT_PREFIX and "c" not in self.formats:
            raise InputError("--prefix names the C files and their functions. Add --format c, or drop it.")
        if not re.fullmatch(r"[A-Za-z]\w{0,39}", str(self.prefix), re.ASCII) or self.prefix.lower() in _TAKEN_PREFIXES:
            raise InputError(
                f"The prefix {self.prefix!r} cannot name C's files and functions. Give a letter and up to 39 more "
                f"letters, digits or underscores, such as heater, but none of {', '.join(_TAKEN_PREFIXES)}."
            )
