"""Keeps a command's standard streams, and its end, out of an environment's hands."""

import ctypes
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, TextIO


@contextmanager
def result_stream(for_good: bool) -> Iterator[TextIO]:
    """The real standard output. All else that is printed, from Python or from C, goes to standard error.

    `for_good` keeps it so afterwards, for destructors, exit handlers and threads.
    """
    sys.stdout.flush()
    python_stdout, descriptor = sys.stdout, os.dup(1)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        with open(descriptor, "w", encoding=python_stdout.encoding, errors="backslashreplace", closefd=False) as stream:
            yield stream
    finally:
        if not for_good:
            python_stdout.flush()
            _flush_c_streams()
            sys.stdout = python_stdout
            os.dup2(descriptor, 1)
        os.close(descriptor)


def close_unattended_input() -> None:
    """`input()` then fails at once, where it would wait for ever on a pipe that nobody writes to."""
    with suppress(OSError):
        if not os.isatty(0):
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def end_process(status: int) -> NoReturn:
    """Exits as usual, or by force if a thread or a child that an environment left running holds that up."""
    timer = threading.Timer(5, os._exit, [status])
    timer.daemon = True
    timer.start()
    # On its way out, Python would search all of TensorFlow's objects for garbage several times. Once is enough.
    gc.collect()
    gc.freeze()
    sys.exit(status)


def _flush_c_streams() -> None:
    with suppress(OSError, TypeError, AttributeError):
        ctypes.CDLL(None).fflush(None)
