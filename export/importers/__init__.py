"""Policies that other libraries trained, as tfrl policies."""
