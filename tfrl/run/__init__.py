"""Runs: starting, resuming, loading and exporting them."""
