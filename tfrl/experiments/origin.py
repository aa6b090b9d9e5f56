"""What a manifest says about the environment, and whether the one at hand is the one that was trained on."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tfrl.config import yamlfile
from tfrl.config.values import plain
from tfrl.envs.adapters.wrappers import wrapper_notice
from tfrl.envs.source import public_name
from tfrl.support.text import say


def describe_env(name: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has no tuple, array or NaN, so `env_args` is for reading, and the YAML beside it is exact."""
    readable = json.loads(json.dumps(plain(args), skipkeys=True), parse_constant=str)
    return {"env": public_name(name), "env_args": readable, "env_args_yaml": yamlfile.dump(dict(args))}


def env_args_of(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return dict(yamlfile.parse(str(manifest.get("env_args_yaml", "{}")), "The manifest's env_args_yaml"))


def wrapper_mismatch(trained: Sequence[str] | None, present: Sequence[str]) -> str | None:
    """What differs, where the wrappers of training are known."""
    if trained is None or list(trained) == list(present):
        return None
    before, now = (f"the wrappers {', '.join(names)}" if names else "no wrapper" for names in (trained, present))
    return (
        f"The policy was trained with {before}, but this environment has {now}, so its observations or actions may "
        "mean something else."
    )


def note_wrappers(wrappers: Sequence[str], frames: int | None = None) -> dict[str, Any]:
    """Says that an export leaves out the environment's wrappers, and returns the manifest's entry for them."""
    if not wrappers:
        return {}
    say(f"note: {wrapper_notice(tuple(wrappers), frames)}")
    return {"wrappers": list(wrappers)}
