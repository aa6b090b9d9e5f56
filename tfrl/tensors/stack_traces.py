"""Shortens the Python stack that is recorded with each traced operation, which TensorFlow never frees under XLA."""

import os
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path

from tensorflow.python.framework import ops
from tensorflow.python.util import tf_stack

_FOLDERS = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), Path(__file__).parents[1])
_LIBRARIES = tuple(f"{folder}{os.sep}" for folder in _FOLDERS)


class WithoutLibraryFrames(tf_stack.StackTraceFilter):
    """A context for tracing. The user's own frames stay, so XLA's errors still point to the user's line."""

    # Each stack keeps its filter's set of files, so a set for each trace would leak too.
    _files = tf_stack.StackTraceFilter().internal_set

    def get_filtered_filenames(self) -> frozenset[str]:
        return _library_files(len(sys.modules))

    def update(self) -> None:
        self.internal_set = self._files
        super().update()


@lru_cache(maxsize=1)
def _library_files(module_count: int) -> frozenset[str]:
    """`module_count` only renews the cache after an import."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.copy().values()]
    of_libraries = frozenset(file for file in files if isinstance(file, str) and file.startswith(_LIBRARIES))
    return of_libraries - {tf_stack.__file__, ops.__file__}  # after filtering, TensorFlow cuts three frames of these
