"""Decides when to free XLA's programs, which TensorFlow would keep until the process ends. It loads no TensorFlow."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_MOST_RUNS_KEPT = 8  # where runs always overlap, as in a pool of threads


@dataclass
class _Runs:
    in_progress: int = 0
    ended_since_release: int = 0
    have_compiled: bool = False


_runs, _lock = _Runs(), threading.RLock()


def note_compiling() -> None:
    """Until this is called there is nothing to free, and a release would only start TensorFlow."""
    _runs.have_compiled = True


@contextmanager
def releasing_programs() -> Iterator[None]:
    """Frees XLA's programs when a run ends, however it ends. It also works as a decorator.

    Another run that is in progress would have to compile again, so the release is normally left to the last to end.
    """
    with _lock:
        _runs.in_progress += 1
    try:
        yield
    finally:
        with _lock:
            _runs.in_progress -= 1
            _runs.ended_since_release += 1
            is_due = not _runs.in_progress or _runs.ended_since_release >= _MOST_RUNS_KEPT
            if is_due and _runs.have_compiled:
                from tfrl.tensors.xla_cache import clear_xla_cache

                if clear_xla_cache():
                    _runs.ended_since_release = 0
                    _return_freed_memory()


def _return_freed_memory() -> None:
    """glibc keeps what the compiler's threads have freed, unless it is asked to hand that back to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
