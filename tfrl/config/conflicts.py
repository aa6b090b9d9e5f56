"""The features that cannot be combined, each with its reason and a cure. Any pair that is not listed here works."""

from tfrl.config import registry
from tfrl.config.groups import Controls, Rows
from tfrl.config.settings import Settings
from tfrl.config.values import plain
from tfrl.specs import teams
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError

# A feature is a setting that is in use, an algorithm, or one of these.
_UNLIKE_TEAM = "a team whose members' spaces differ in shape"
_OTHER_ACTIONS = "an action that is not a Box of floats"
_REPLICAS, _ONE_REPLICA = "several devices or workers", "an algorithm other than ppo"
_TEAM = "a team"
_CONTROLS = ("track", "preprocess", "max_action_change")

# Any feature in the first column rules out any in the second.
CONFLICTS: list[tuple[tuple[str, ...], tuple[str, ...], str]] = [
    (
        ("per_row",),
        (*_CONTROLS, "frame_stack"),
        "per_row reads a table, and that setting would add something that is no row of it. Leave one out.",
    ),
    (("per_row",), ("recurrent",), "per_row networks have no memory. Set either per_row or recurrent."),
    (("frame_stack",), ("options",), "An option starts and ends by single observations, so frame_stack must be 1."),
    (("frame_stack",), ("frap", "metalight"), "It reads a junction's present state, so frame_stack must be 1."),
    (
        _CONTROLS,
        (_UNLIKE_TEAM,),
        "The setting describes one agent, and must fit each. Pad the members' spaces to one shape, or leave it out.",
    ),
    (("max_action_change",), (_OTHER_ACTIONS,), "It limits a Box of floats. Leave the setting out."),
    (("vary", "limits"), (_TEAM,), "The setting describes one plant. Build it into the environment instead."),
    (("novelty_weight",), (_TEAM,), "The bonus is for one agent's observations. Leave the setting out."),
    (("limits",), ("options", "frap", "metalight"), "Its replay would keep an old penalty. Use ppo, sac or dqn."),
    (("limits",), (_REPLICAS,), "One process must steer the penalty. Name one --device and unset TF_CONFIG."),
    (
        (_REPLICAS,),
        (_ONE_REPLICA,),
        "Only ppo supports them. Name one --device and unset TF_CONFIG. To use more cores, train several --seeds.",
    ),
]


def check_conflicts(algo: str, settings: Settings, spec: EnvSpec | None = None, is_replicated: bool = False) -> None:
    _refuse_among(_features(algo, settings, spec, is_replicated))


def check_replicable(algo: str) -> None:
    _refuse_among({_REPLICAS} if registry.find(algo).replicable else {_REPLICAS, _ONE_REPLICA})


def _refuse_among(used: set[str]) -> None:
    for firsts, seconds, reason in CONFLICTS:
        first, second = used.intersection(firsts), used.intersection(seconds)
        if first and second:
            raise InputError(f"Cannot combine {min(first)} with {min(second)}. {reason}")


def _features(algo: str, settings: Settings, spec: EnvSpec | None, is_replicated: bool) -> set[str]:
    is_used = {
        algo: True,
        **plain(settings.group(Controls)),
        **plain(settings.group(Rows)),
        "recurrent": plain(settings).get("recurrent"),
        "novelty_weight": plain(settings).get("novelty_weight"),
        "vary": settings.vary,
        "limits": settings.limits,
        "frame_stack": settings.frame_stack > 1,
        _REPLICAS: is_replicated,
        _ONE_REPLICA: not registry.find(algo).replicable,
    }
    if spec:
        is_used[_TEAM] = bool(spec.members)
        is_used[_UNLIKE_TEAM] = teams.has_unlike_shapes(spec)
        is_used[_OTHER_ACTIONS] = any(leaf.dtype.kind != "f" for leaf in spec.action_leaves.values())
    return {name for name, value in is_used.items() if value}
