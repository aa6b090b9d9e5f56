"""Environments: adapters for Python ones, and pure ones that compile."""
