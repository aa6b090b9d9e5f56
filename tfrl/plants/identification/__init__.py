"""Fits a model to the logs of a plant. It needs only NumPy."""
