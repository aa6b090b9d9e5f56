"""`run.json`."""

from typing import Any


def upgrade(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not record the environment's wrappers, nor did 2 what the environment says about itself."""
    return {"wrappers": None, "about": None, **record}
