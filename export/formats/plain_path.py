"""TensorFlow reads a checkpoint's path as a pattern, and so finds none in a folder such as `models [v2]`."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def under_plain_path(saved_model: Path) -> Iterator[Path]:
    """A temporary copy of the SavedModel in a folder, to load from."""
    others = shutil.ignore_patterns("*.onnx", "*.tflite", "*.npz")
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(saved_model, Path(folder, "model"), ignore=others, copy_function=shutil.copyfile)
