"""TensorFlow reads a checkpoint's path as a pattern, and so finds none in a folder such as `models [v2]`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def under_plain_path(saved_model: Path) -> Iterator[Path]:
    """A temporary copy of the folder, to load from."""
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(saved_model, Path(folder, "model"), copy_function=shutil.copyfile)
