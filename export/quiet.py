"""Hides the converters' chatter, much of which is written from C++."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path


@contextmanager
def quietly() -> Iterator[None]:
    sys.stdout.flush()
    sys.stderr.flush()
    descriptor, disabled, handlers = os.dup(2), logging.root.manager.disable, list(logging.root.handlers)
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        os.dup2(nowhere.fileno(), 2)
        logging.disable(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        finally:
            logging.disable(disabled)
            logging.root.handlers[:] = handlers  # one that a converter added would write to the closed stream
            os.dup2(descriptor, 2)
            os.close(descriptor)
