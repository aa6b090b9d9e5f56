"""`run.json`."""

from typing import Any


def upgrade(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not record the environment's wrappers, so they are unknown."""
    return {"wrappers": None, **record}
