"""The settings that algorithms share, the types that their own are written in, and the checking of values."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import msgspec

from tfrl.config.values import maybe_thousands_in, plain, thousands_hint
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError, unknown

_Struct = TypeVar("_Struct", bound=msgspec.Struct)
# In 1,000 the comma may separate thousands, so that form is left out.
_DECIMAL_COMMA = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+([eE][-+]?\d+)?")

Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]
CountOrZero = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
StepCount = Annotated[int, msgspec.Meta(ge=1, le=100)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0, le=1e30)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Finite = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
UpdateRatio = Annotated[float, msgspec.Meta(gt=0, le=1000)]
Activation = Literal["tanh", "relu", "elu", "silu"]
Schedule = Literal["constant", "linear", "cosine"]
Convolutions = Annotated[tuple[Count, ...], msgspec.Meta(max_length=16)]  # each layer's channels
CONVOLUTIONS = (16, 32, 32)
NETWORK_SETTINGS = ("network", "critic_network", "preprocess")  # these name code
GAMMAS = [0.9, 0.95, 0.98, 0.99, 0.995]  # for search spaces


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What the drivers and the run loop read. The text below each field is what `tfrl train --help` shows."""

    # Settings that give stored weights their meaning. A run started with `--init` inherits them.
    ARCHITECTURE: ClassVar[tuple[str, ...]] = ("frame_stack",)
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
    """Environment steps between periodic evaluations. 0 means none, or about ten with target_return or keep_best."""
    eval_episodes: Count = 100
    """Episodes in each evaluation, the final one included."""
    eval_sampled: bool = False
    """Periodic evaluations explore, as training does. The final evaluation never does."""
    target_return: Finite | None = None
    """Stop when a periodic evaluation reaches this. One also runs at any log row where the last ten training episodes
    average the target."""
    keep_best: bool = False
    """The run's policy is the one that did best in periodic evaluations, and not the last. The reported score comes
    from other episodes."""

    @property
    def iteration_steps(self) -> int:
        return self.num_envs * self.rollout_steps

    @property
    def task_sharing(self) -> tuple[int, int] | None:
        """For meta-learning: how many environments get the same resets, and for how many steps they stay the same."""
        return None

    @property
    def default_formats(self) -> tuple[str, ...]:
        """What an export writes unless it is told, where that is not the usual."""
        return ()

    @property
    def imitated(self) -> tuple[str, ...]:
        """What the policy copies before it learns."""
        return ()

    @property
    def has_one_policy_for_all(self) -> bool:
        """Whether a team's members act alike, so that one's file can serve for any."""
        return False

    @property
    def unused(self) -> frozenset[str]:
        """The settings that the others leave without effect, which a study need not search."""
        return frozenset()

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        """What a user asked for, with the settings that follow from it, such as those of a file that it names."""
        return dict(asked)

    def shared_among(self, replicas: int) -> Self:
        """One replica's settings."""
        shares = {name: getattr(self, name) for name in ("num_envs", "batch_size") if getattr(self, name, None)}
        for name in (name for name, value in shares.items() if value % replicas):
            raise InputError(f"{name} is {shares[name]}, which {replicas} replicas cannot share equally. Change it.")
        values = msgspec.structs.asdict(self) | {name: value // replicas for name, value in shares.items()}
        return convert(values, type(self), "replica's setting")

    def suits_one_thread(self, spec: EnvSpec) -> bool:
        """Whether handing work between cores would cost more than it saves."""
        return False

    def warning_for(self, steps: int) -> str | None:
        """What is legal but surely not meant, in a run of this length."""
        return None


class NetworkSettings(Settings, frozen=True, kw_only=True):
    """For agents whose networks a user may replace."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *Settings.ARCHITECTURE,
        *("network", "convolutions", "image_range", "normalize_observations"),
    )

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

    @property
    def default_formats(self) -> tuple[str, ...]:
        return self.network_formats if self.network else ()


class ControlSettings(NetworkSettings, frozen=True, kw_only=True):
    """For agents that can replace a plant's controller, and start from it."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *NetworkSettings.ARCHITECTURE,
        "track",
        "preprocess",
        "max_action_change",
        "critic_only",
    )

    # What `imitate` changes, unless the user has set it.
    WHEN_IMITATING: ClassVar[Mapping[str, Any]] = {"keep_best": True}

    track: tuple[Annotated[tuple[int | str, ...], msgspec.Meta(min_length=1, max_length=2)], ...] = ()
    """Pairs of a reading and its set point, as indices of the observation or entries of a Dict: [[0, 1]]. The policy
    also sees each pair's error, its integral and its slope, and its own recent actions. A single index, as in [[0]],
    names a reading that should be zero."""
    preprocess: str | None = None
    """Your own Keras layer, as file.py:name, which turns the raw observation into what the network sees. It may keep a
    state, as an RNN cell does."""
    max_action_change: tuple[Positive, ...] | dict[str, Positive | tuple[Positive, ...]] = ()
    """The most that the action may change in one step, in its own units: one number, a list with one for each element,
    or for a Dict action {valve: 5, heater: 500}."""
    critic_only: tuple[str, ...] = ()
    """Entries of a Dict observation that only the critic sees. The policy and its export do without them."""
    imitate: tuple[str, ...] = ()
    """What the policy copies before it learns: file.py:Controller, a baseline's name, CSV logs or a Minari dataset."""
    imitation_steps: Count = 40_000
    """Environment steps in which a controller or a baseline shows what it would do. They do not count as the run's."""
    imitation_updates: Count = 12_000
    """Gradient steps of copying."""
    log_columns: dict[str, str] = {}
    """The logs' own heading for each column that tfrl reads, as in {observation_0: TT101.PV, action_0: EY101.OUT}."""
    log_gaps: Literal["refuse", "split"] = "refuse"
    """A gap in the logs' time, or a cell without a usable number, is an error or ends an episode."""

    def __hash__(self) -> int:
        return hash(tuple(one for one in msgspec.structs.astuple(self) if not isinstance(one, dict)))

    @property
    def imitated(self) -> tuple[str, ...]:
        return self.imitate

    @property
    def has_controls(self) -> bool:
        return bool(self.track or self.preprocess or self.max_action_change)

    @property
    def default_formats(self) -> tuple[str, ...]:
        return self.network_formats if self.network or self.preprocess else ()

    @classmethod
    def completed(cls, asked: Mapping[str, Any]) -> dict[str, Any]:
        """One value needs no list, nor does one pair."""
        lone = {
            name: [] if asked[name] is None else [asked[name]]
            for name in ("track", "max_action_change", "imitate", "critic_only")
            if name in asked and not isinstance(asked[name], list | tuple | Mapping)
        }
        pair = asked.get("track")
        if isinstance(pair, list | tuple) and pair and not any(isinstance(one, list | tuple) for one in pair):
            lone["track"] = [pair]
        return {**(cls.WHEN_IMITATING if asked.get("imitate") else {}), **asked, **lone}


class PerRowSettings(ControlSettings, frozen=True, kw_only=True):
    """For agents whose networks can read a table row by row."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = (*ControlSettings.ARCHITECTURE, "per_row")

    per_row: bool = False
    """The observation is a table whose rows are alike, such as channels or machines, and each row has an equal share
    of the action. One small network is applied to every row."""

    def __post_init__(self) -> None:
        if self.per_row and self.frame_stack > 1:
            raise ValueError("per_row reads one observation, so frame_stack must be 1")
        if self.per_row and self.has_controls:
            raise ValueError("per_row reads a table, so leave out track, preprocess and max_action_change")


class OffPolicySettings(PerRowSettings, frozen=True, kw_only=True):
    """For agents that learn from replay."""

    ARCHITECTURE: ClassVar[tuple[str, ...]] = (
        *PerRowSettings.ARCHITECTURE,
        *("hidden", "activation", "normalize_rewards", "share_weights"),
    )
    SEARCH: ClassVar[Mapping[str, Any]] = {
        "learning_rate": "1e-4..1e-2",
        "gamma": GAMMAS,
        "n_step": [1, 3, 5],
        "batch_size": [64, 128, 256],
    }

    num_envs: Count = 4
    rollout_steps: Count = 8
    hidden: tuple[Count, ...] = (64, 64)
    """The width of each hidden layer."""
    activation: Activation = "relu"
    """Of the hidden layers."""
    share_weights: bool = False
    """A team's members all train and use the same networks, which are not told whom they act for."""

    buffer_size: Count = 100_000
    """Steps that replay holds."""
    warmup_steps: CountOrZero = 1000
    """Steps of uniformly random actions before the first update. The logged losses are 0 until then."""
    batch_size: Count = 128
    """Transitions in each update."""
    updates_per_step: UpdateRatio = 0.5
    """Gradient steps for each environment step."""
    gamma: Fraction = 0.99
    """The discount: what a reward is worth if it comes one step later."""
    n_step: StepCount = 1
    """Rewards that are summed before bootstrapping. They are not corrected for exploration, so keep this small."""
    learning_rate: NonNegative = 1e-3
    """Adam's rate."""
    learning_rate_schedule: Schedule = "linear"
    """The rate stays constant, or falls to zero over the run."""

    normalize_rewards: bool = True
    """Divide rewards by their running root mean square. Q-values are then in those units."""
    center_rewards: bool = False
    """Subtract the running mean reward first. Only for episodes of fixed length: otherwise it changes the best
    policy."""

    @property
    def has_one_policy_for_all(self) -> bool:
        return self.share_weights

    @property
    def updates_per_iteration(self) -> int:
        return round(self.updates_per_step * self.iteration_steps)

    def warning_for(self, steps: int) -> str | None:
        if not 0 < steps <= self.warmup_steps:
            return None
        return f"the run ends within its warmup_steps of {self.warmup_steps:,}, so it will learn next to nothing."

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.updates_per_iteration:
            raise ValueError("updates_per_step * num_envs * rollout_steps rounds to no update at all; raise one")
        if self.buffer_size < self.batch_size:
            raise ValueError("buffer_size is smaller than batch_size; raise it")


class Preset(NamedTuple):
    steps: int
    settings: Mapping[str, Any]


def by_lower_case(values: Mapping[Any, Any], origin: str = "") -> dict[str, Any]:
    """No two of tfrl's own keys differ only in case, so another case is no mistake."""
    lowered: dict[str, Any] = {}
    for key, value in values.items():
        if (name := str(key).strip().lower()) in lowered:
            raise InputError(f"{origin}{name!r} is given twice, in different letter case. Keep one.")
        lowered[name] = value
    return lowered


def _converted(value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        if isinstance(value, str):
            with suppress(msgspec.ValidationError):
                meant = value.replace(",", ".") if _DECIMAL_COMMA.fullmatch(value) else value.lower()
                return msgspec.convert(meant, kind, strict=False)
        raise


def convert(values: Mapping[str, Any], kind: type[_Struct], role: str, origin: str = "") -> _Struct:
    """Checks users' values against a struct's fields, naming the nearest field to a misspelt one."""
    spelling = {name.lower(): name for name in _fields_of(kind)}  # an original's name, as mpe2's N, keeps its case
    given = {spelling.get(name, name): value for name, value in by_lower_case(values, origin).items()}
    converted = {name: convert_one(name, value, kind, role, origin) for name, value in given.items()}
    try:
        return kind(**converted)
    except ValueError as error:
        raise InputError(f"The {role}s do not fit together: {error}.") from error


def convert_each(values: Mapping[str, Any], kinds: Sequence[type[msgspec.Struct]], role: str) -> list[Any]:
    """`convert`, for values that several structs share out between them."""
    given, known = by_lower_case(values), [name for kind in kinds for name in _fields_of(kind)]
    for name in (name for name in given if name not in known):
        raise unknown(role, name, known)
    return [convert({name: given[name] for name in given if name in _fields_of(kind)}, kind, role) for kind in kinds]


def convert_one(name: str, value: Any, kind: type[msgspec.Struct], role: str, origin: str = "") -> Any:
    fields = _fields_of(kind)
    if name not in fields:
        listing = " For a list, run: tfrl train --algo NAME --help" if role.endswith("setting") else ""
        raise InputError(f"{origin}{unknown(role, name, fields)}{listing}")
    doubtful, value = next(maybe_thousands_in(value), None), plain(value)
    try:
        converted = _converted(value, fields[name].type)
    except msgspec.ValidationError as error:
        choices, default = getattr(fields[name].type, "__args__", ()), fields[name].default
        hint = f" Choose from: {', '.join(choices)}." if choices and isinstance(choices[0], str) else ""
        if re.fullmatch(r"[-+]?\d[\d,. ]*(,[\d,. ]*|\.\d{3})", str(value)):
            hint = " Write a number with a point for decimals and nothing between thousands, and a list as in [64, 64]."
        if not hint and default not in (None, (), msgspec.NODEFAULT):
            hint = f" For example: {msgspec.json.encode(default).decode()}."
        raise InputError(f"{origin}The {role} {name} cannot be {value!r}. {error}.{hint}") from error
    if doubtful and any(
        type(one) is int for one in (converted if isinstance(converted, tuple | list) else [converted])
    ):
        raise InputError(f"{origin}The {role} {name} is a whole number. {thousands_hint(doubtful)}")
    return converted


@cache
def _fields_of(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}
