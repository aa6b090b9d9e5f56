"""Timings and long learning runs. Run them from the checkout, as `python -m benchmarks.NAME`."""

import sys

TRAIN = [sys.executable, "-m", "tfrl.train"]
