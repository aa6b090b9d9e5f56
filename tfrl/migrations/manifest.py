"""`manifest.json`, and its copy inside each exported file. The result keeps the number under which it was stored."""

import json
import re
from typing import Any

_NOT_FINITE = {"Infinity": ".inf", "-Infinity": "-.inf", "NaN": ".nan"}


def upgrade(content: dict[str, Any]) -> dict[str, Any]:
    if content["format_version"] <= 2:
        content = content | _safeguards(content.get("fallback"))
    if content["format_version"] > 1:
        return content
    # Format 1 had the environment's arguments only as JSON, with an infinity or a NaN as its name.
    arguments = json.dumps(content.get("env_args", {}), ensure_ascii=False)
    exact = re.sub(r'(?<!\\)"(-?Infinity|NaN)"(?!:)', lambda name: _NOT_FINITE[name[1]], arguments)
    return {"env_args_yaml": exact, **content}


def _safeguards(fallback: Any) -> dict[str, Any]:
    """Format 2 had either a fallback's values, or a hold without end."""
    return (
        {"safe_action": None, "hold_steps": None} if fallback == "hold" else {"safe_action": fallback, "hold_steps": 0}
    )
