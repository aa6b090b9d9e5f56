"""The settings of the features that several algorithms share. Each algorithm lists those that it has in `GROUPS`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from tfrl.config.settings import CONVOLUTIONS, Convolutions, Count, Group, Positive, Settings

Track = tuple[Annotated[tuple[int | str, ...], msgspec.Meta(min_length=1, max_length=2)], ...]


class Networks(Group, frozen=True, kw_only=True):
    """Networks"""

    ARCHITECTURE = ("network", "convolutions", "image_range", "normalize_observations")

    network: str | None = None
    """Your own Keras layers in place of tfrl's hidden layers and convolutions, as file.py:name or module:name. From
    Python, also the function or a keras.Model."""
    network_formats: tuple[str, ...] = ("onnx", "savedmodel")
    """Training does not start unless network can be exported to these formats, which its exports then default to."""
    convolutions: Convolutions = CONVOLUTIONS
    """The channels of each convolution that reads an image. [] flattens images."""
    image_range: Literal["seen", "declared"] = "seen"
    """Which of an image's values become 0 and 1: the lowest and highest that training has seen, or its bounds. A grid
    of small codes often declares 0 to 255."""
    normalize_observations: bool = True
    """Standardise Box observations by their running mean and spread. This is part of the export."""


class Critic(Group, frozen=True, kw_only=True):
    """The critic"""

    ARCHITECTURE = ("critic_network", "critic_only")

    critic_network: str | None = None
    """The critic's own layers, given as network is. Where the critic values actions, their inputs include "action".
    Unless set, each critic has a separate copy of network."""
    critic_only: tuple[str, ...] = ()
    """Entries of a Dict observation that only the critic sees. The policy and its export do without them."""

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        return _with_lists(asked, "critic_only")


class Controls(Group, frozen=True, kw_only=True):
    """Control"""

    ARCHITECTURE = ("track", "preprocess", "max_action_change")

    track: Track = ()
    """Pairs of a reading and its set point, as indices or names in the observation: [[0, 1]]. The policy
    also sees each pair's error, its integral and its slope, and its own recent actions. A single index, as in [[0]],
    names a reading that should be zero."""
    preprocess: str | None = None
    """Your own Keras layer, as file.py:name, which turns the raw observation into what the network sees. It may keep a
    state, as an RNN cell does."""
    max_action_change: tuple[Positive, ...] | dict[str, Positive | tuple[Positive, ...]] = ()
    """The most that the action may change in one step, in its own units: one number, a list with one for each element,
    or for a Dict action {valve: 5, heater: 500}."""

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        """One pair needs no list around it."""
        completed = _with_lists(asked, "track", "max_action_change")
        pair = completed.get("track")
        if pair and isinstance(pair, list | tuple) and not any(isinstance(item, list | tuple) for item in pair):
            completed["track"] = [pair]
        return completed


class Imitation(Group, frozen=True, kw_only=True):
    """Imitation"""

    imitate: tuple[str, ...] = ()
    """What the policy copies before it learns: file.py:Controller, a baseline's name, CSV logs or a Minari dataset."""
    imitation_steps: Count = 40_000
    """Environment steps in which a controller or a baseline shows what it would do. They do not count as the run's."""
    imitation_updates: Count = 12_000
    """Gradient steps of copying."""
    anchor_share: Positive = 0.5
    """The share of the run over which a penalty that keeps the policy near its copy fades. Extending a run lowers it,
    so that the penalty ends at the same step."""

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        return _with_lists(asked, "imitate")


class Logs(Group, frozen=True, kw_only=True):
    """Reading logs"""

    log_columns: dict[str, str] = msgspec.field(default_factory=dict)
    """The logs' own heading for each column that tfrl reads, as in {observation_0: TT101.PV, action_0: EY101.OUT}."""
    log_gaps: Literal["refuse", "split"] = "refuse"
    """A gap in the logs' time, or a cell without a usable number, is an error or ends an episode."""


class Rows(Group, frozen=True, kw_only=True):
    """Rows that are alike"""

    ARCHITECTURE = ("per_row",)

    per_row: bool = False
    """The observation is a table whose rows are alike, such as channels or machines, and each row has an equal share
    of the action. One small network is applied to every row."""


class NetworkSettings(Settings, frozen=True, kw_only=True):
    """The base for another package's agent, whose networks a user may replace."""

    GROUPS = (Networks,)


NETWORK_SETTINGS = ("network", "critic_network", "preprocess")  # these name code


def network_names(settings: Settings) -> dict[str, str]:
    """The code that each of `NETWORK_SETTINGS` names, where it is set."""
    names = settings.group(Networks).network, settings.group(Critic).critic_network, settings.group(Controls).preprocess
    return {setting: name for setting, name in zip(NETWORK_SETTINGS, names, strict=True) if name is not None}


def default_formats(settings: Settings) -> tuple[str, ...]:
    """What an export writes unless it is told, where the user's own layers decide that."""
    networks = settings.group(Networks)
    return networks.network_formats if networks.network or settings.group(Controls).preprocess else ()


def _with_lists(asked: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """One value needs no list."""
    completed = dict(asked)
    for name in asked.keys() & names:
        if not isinstance(asked[name], list | tuple | Mapping):
            completed[name] = [] if asked[name] is None else [asked[name]]
    return completed
