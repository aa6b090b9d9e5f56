"""Shortens the wait for TensorFlow."""

import gc
import importlib
import sys


def load_tensorflow() -> None:
    """Its import makes a million objects and hardly any garbage, which the collector would search many times over."""
    if "tensorflow" in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return
    gc.disable()
    try:
        importlib.import_module("tensorflow")
    finally:
        gc.freeze()  # with `unfreeze`, this moves them to the oldest generation, unsearched
        gc.unfreeze()
        gc.enable()
