"""Stepping many copies of a Python environment: in turn or in worker processes, and which of them pays."""
