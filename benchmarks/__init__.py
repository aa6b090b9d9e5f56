"""Timings and long learning runs. Run them from the checkout, as `python -m benchmarks.NAME`."""
