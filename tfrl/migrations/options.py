"""The header of `options.npz`, and the options agent's saved policy."""

from typing import Any


def upgrade(header: dict[str, Any]) -> dict[str, Any]:
    if header["format_version"] == 1:  # it flattened images
        return header | {"settings": {"convolutions": [], **header["settings"]}}
    return header


def upgrade_policy(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings in an options agent's `.keras` file. One from before the flat mode holds a hierarchy."""
    return {"mode": "hierarchy", **settings}
