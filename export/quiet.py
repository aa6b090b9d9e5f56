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
    descriptor, disabled = os.dup(2), logging.root.manager.disable
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        os.dup2(nowhere.fileno(), 2)
        logging.disable(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        finally:
            logging.disable(disabled)
            os.dup2(descriptor, 2)
            os.close(descriptor)
