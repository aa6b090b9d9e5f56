"""Shortens the wait for TensorFlow."""

import gc
import importlib
import sys

# TensorFlow and Keras import these where they are installed, for features that no command of ours uses.
_OPTIONAL = ("jax", "matplotlib", "pandas", "scipy.signal", "sklearn")
_skipped: list[str] = []


def skip_optional_imports() -> None:
    """For a process that is all ours. Later imports of those packages work as usual."""
    _skipped[:] = _OPTIONAL


def load_tensorflow() -> None:
    """Its import makes a million objects and hardly any garbage, which the collector would search many times over."""
    if "tensorflow" in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return
    hidden = [name for name in _skipped if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    gc.disable()
    try:
        importlib.import_module("tensorflow")
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()  # with `unfreeze`, this moves them to the oldest generation, unsearched
        gc.unfreeze()
        gc.enable()
