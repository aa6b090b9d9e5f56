"""Copying a controller, a baseline or logs into a new policy."""
