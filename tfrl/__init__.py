"""Train reinforcement-learning agents in TensorFlow and ship them. Importing this loads no TensorFlow."""

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.support.errors import InputError, ServerError, TfrlError, TrainingError, VerificationError

if TYPE_CHECKING:
    from tfrl.experiments.run import Run, fit, load_run
    from tfrl.runtime.loading import load_policy

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Run",
    "ServerError",
    "TfrlError",
    "TrainingError",
    "VerificationError",
    "fit",
    "load_policy",
    "load_run",
]

_LAZY = {
    "Run": "tfrl.experiments.run",
    "fit": "tfrl.experiments.run",
    "load_run": "tfrl.experiments.run",
    "load_policy": "tfrl.runtime.loading",
}

# TensorFlow and Keras read these once, on import. The first two silence TensorFlow's start-up messages.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("KERAS_BACKEND", "tensorflow")

# In a checkout, `tfrl.export` lies beside this package and not inside it.
_root = Path(__file__).resolve().parent.parent
if (_root / "setup.cfg").is_file() and (_root / "export" / "__init__.py").is_file():
    __path__.append(str(_root))


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
