"""The settings that every algorithm has, and the types that their own are written in."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

import msgspec

from tfrl.config.defaults import Case, Unless, plain_defaults
from tfrl.specs.env import EnvSpec

Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
CountOrZero = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
StepCount = Annotated[int, msgspec.Meta(ge=1, le=100)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Finite = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
UpdateRatio = Annotated[float, msgspec.Meta(gt=0, le=1000)]
LimitRate = Annotated[float, msgspec.Meta(ge=1e-4, lt=1)]
Activation = Literal["tanh", "relu", "elu", "silu"]
Schedule = Literal["constant", "linear", "cosine"]
Convolutions = Annotated[tuple[Count, ...], msgspec.Meta(max_length=16)]  # each layer's channels
CONVOLUTIONS = (16, 32, 32)
GAMMAS = [0.9, 0.95, 0.98, 0.99, 0.995]  # for search spaces


_NO_ACTUATORS = Case(
    "for a team, or an action that is no bounded Box",
    lambda situation: situation.task is not None and not situation.task.spec.has_actuators,
    outranks_presets=True,
)
# What the preset `control` varies. The offset is what teaches integral action.
MISMATCH = {"gain": [0.7, 1.3], "delay": [0, 2], "offset": 0.15}


class Group(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of one feature. An algorithm lists the groups that it has, and users give them as flat keys."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        """What a user asked for, with any shorthand written out."""
        return dict(asked)


_Group = TypeVar("_Group", bound=Group)


class _WithGroups(msgspec.StructMeta):
    """Gives a class the fields of its `GROUPS`. That list and `ARCHITECTURE` add to those of the parent class."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        parents, groups = [base for base in bases if isinstance(base, _WithGroups)], namespace.get("GROUPS", ())
        types = {field.name: field.type for group in groups for field in msgspec.structs.fields(group)}
        defaults = {name: value for group in groups for name, value in plain_defaults(group).items()}
        namespace = defaults | namespace | {"__annotations__": types | namespace.get("__annotations__", {})}
        for listing, sources in {"GROUPS": parents, "ARCHITECTURE": [*parents, *groups]}.items():
            inherited = [entry for source in sources for entry in getattr(source, listing)]
            namespace[listing] = tuple(dict.fromkeys([*inherited, *namespace.get(listing, ())]))
        return super().__new__(cls, name, bases, namespace, **options)


class Settings(msgspec.Struct, metaclass=_WithGroups, frozen=True, kw_only=True):
    """What the drivers and the run loop read. The text below each field is what `tfrl train --help` shows.

    A subclass may set `ARCHITECTURE`, the settings that give stored weights their meaning, and `SEARCH`, those that
    `tfrl tune` varies.

    Example:
        >>> class MySettings(tfrl.Settings, frozen=True, kw_only=True):
        ...     gamma: float = 0.99
    """

    GROUPS: ClassVar[tuple[type[Group], ...]] = ()  # the features of `tfrl.config.groups` that the algorithm has
    # Settings that give stored weights their meaning. A run started with `--init` inherits them.
    ARCHITECTURE: ClassVar[tuple[str, ...]] = ("frame_stack",)
    # What the user knows about the plant. Such a run inherits these too, even under another preset.
    PLANT: ClassVar[tuple[str, ...]] = ("fallback", "check_bounds", "hold_steps", "limits", "limit_rate")
    # Those that it does not inherit.
    OF_ONE_RUN: ClassVar[tuple[str, ...]] = ("keep_best", "target_return", "eval_every", "log_every", "workers")
    SEARCH: ClassVar[Mapping[str, Any]] = {}  # what `tfrl tune` varies: a range LOW..HIGH, or a list of choices

    num_envs: Count = 16
    """Copies of the environment that step together."""
    rollout_steps: Count = 128
    """Steps of each copy in an iteration, after which the agent learns."""
    frame_stack: Annotated[int, msgspec.Meta(ge=1, le=64)] = 1
    """How many of the latest observations the policy sees at once."""
    workers: Annotated[int, msgspec.Meta(ge=0, le=256)] | None = None
    """Further processes that step a slow Python environment. Unless set, tfrl times the environment and chooses."""
    log_every: CountOrZero = 0
    """Environment steps between rows of metrics.csv. 0 gives about 100 rows."""
    checkpoint_seconds: NonNegative = 60.0
    """Time between checkpoints."""
    eval_every: CountOrZero = 0
    """Environment steps between periodic evaluations. With 0, keep_best makes up to ten that together take at most a
    tenth of the steps, and target_return makes about ten."""
    eval_episodes: Count = 100
    """Episodes in each evaluation, the final one included."""
    eval_sampled: bool = False
    """Periodic evaluations explore, as training does. The final evaluation never does."""
    target_return: Finite | None = None
    """Stop when a periodic evaluation reaches this. One also runs at any log row where the last ten training episodes
    average the target."""
    keep_best: bool = True
    """The run's policy is the one that did best in periodic evaluations, and not the last. The reported score comes
    from other episodes."""
    fallback: Any = None
    """The safe action, which the policy gives when a sensor fails: one number, a list with one for each element, or a
    dict by name. Unless set, it is the environment's safe_action, or else zero. hold repeats the last action."""
    check_bounds: bool | Literal["trained"] = True
    """A reading outside its Box counts as a failed sensor. With trained, so does one outside the range that training
    saw."""
    hold_steps: Annotated[int, msgspec.Meta(ge=0, le=10**6)] | None = None
    """For how many steps a failed sensor leaves the action as it was, before the fallback applies. Unless set, 3 with
    max_action_change and otherwise 0."""
    vary: Annotated[dict[str, Any] | None, Unless(_NO_ACTUATORS, None)] = None
    """How a real plant may differ from its simulator, drawn for each episode, as in {gain: [0.7, 1.3], delay: [0, 2],
    offset: 0.15, noise: {1: 0.3}, bias: {1: 1.0}, args: {mass: [0.9, 1.1]}}. Keys that you leave out keep the
    preset's values."""
    limits: dict[str | int, tuple[Finite | None, Finite | None]] | None = None
    """The lowest and highest allowed value of a reading, or of a number in each step's info, as in {kelvin: [null,
    330]}. tfrl finds the penalty that keeps them."""
    limit_rate: LimitRate = 0.01
    """The share of episodes that may break a limit."""

    @property
    def iteration_steps(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def task_sharing(self) -> tuple[int, int] | None:
        """For meta-learning: how many environments get the same resets, and for how many steps they stay the same."""
        return None

    @property
    def has_one_policy_for_all(self) -> bool:
        """Whether a team's members act alike, so that one's file can serve for any."""
        return False

    @property
    def sums_rewards(self) -> bool:
        """Whether a team's members learn from the sum of their rewards."""
        return False

    @property
    def unused(self) -> Mapping[str, str]:
        """The settings that the others leave without effect, each with what to do instead."""
        return {}

    def group(self, kind: type[_Group]) -> _Group:
        """One feature's settings. An algorithm that lacks the feature has its defaults, under which it is off."""
        return kind(**{name: getattr(self, name) for name in kind.__struct_fields__}) if kind in self.GROUPS else kind()

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        """What a user asked for, with the settings that follow from it, such as those of a file that it names."""
        for group in cls.GROUPS:
            asked = group.completed(asked)
        return dict(asked)

    def suits_one_thread(self, spec: EnvSpec) -> bool:
        """Whether handing work between cores would cost more than it saves."""
        return False

    def warning_for(self, steps: int) -> str | None:
        """What is legal but surely not meant, in a run of this length."""
        return None


class Preset(NamedTuple):
    """A named group of settings.

    Args:
        steps: How long a run trains.
        settings: What replaces the defaults.

    Example:
        >>> quick = tfrl.Preset(50_000, {"num_envs": 8})
    """

    steps: int
    settings: Mapping[str, Any]
