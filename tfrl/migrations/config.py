"""`config.yaml`. A setting that an older file lacks gets the value that its release used, and not today's default."""

import math
from typing import Any

_WITH_NETWORKS = ("ppo", "sac", "dqn", "ddpg", "td3", "qmix", "vdn")

# The last format of each kind, the algorithms concerned, and what their runs did.
_OLD_VALUES: list[tuple[int, tuple[str, ...], dict[str, Any]]] = [
    (1, (*_WITH_NETWORKS, "options"), {"convolutions": []}),
    (2, _WITH_NETWORKS, {"image_range": "declared"}),
    (2, ("ppo",), {"recompute_advantages": False, "center_values": False}),
    (3, ("ppo",), {"novelty_weight": 0.0}),
    (3, ("metalight",), {"value_term": False}),
    (2, ("options",), {"mode": "hierarchy", "n_step": 1, "option_updates_per_step": None}),
]


def upgrade(content: dict[str, Any], version: int) -> dict[str, Any]:
    """`content` has checked keys in lower case, and its `settings` are a dict."""
    is_whole = content.get("algo") and content.get("backend")  # as is every file that tfrl wrote
    implied: dict[str, Any] = {}
    for last_version, algorithms, values in _OLD_VALUES:
        # A user's own file of format 2 left the rest to the presets, and still does. Format 1 had no convolutions.
        if version <= last_version and (content.get("algo") or "ppo") in algorithms and (is_whole or last_version == 1):
            implied |= values
    settings, env_args = implied | content["settings"], content["env_args"]
    if is_whole and version <= 3:
        settings = {"keep_best": False, "vary": None} | settings
        if settings["keep_best"] is True and not settings.get("eval_every"):  # it always made ten whole evaluations
            settings["eval_every"] = math.ceil((content["steps"] or 0) / 10)
        if content.get("env") == "tfrl/SMAX-v0":
            env_args = {"scale_positions": False} | env_args
    return content | {"settings": settings, "env_args": env_args}
