"""Drivers, the run loop and evaluation. Nothing here knows an algorithm."""
