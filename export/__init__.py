"""Writes a policy in each format, verifies every file, and publishes a numbered version."""
