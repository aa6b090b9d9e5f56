"""Turns what a user calls an environment into Python instances and, where one exists, a compiled form."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import gymnasium as gym

from tfrl.config.values import as_given, maybe_thousands_in, thousands_hint
from tfrl.envs import catalog
from tfrl.envs.adapters import native_vectors, vector
from tfrl.envs.adapters.from_gymnasium import GymnasiumEnv
from tfrl.envs.adapters.from_pettingzoo import PettingZooEnv
from tfrl.envs.adapters.wrappers import changing_wrappers, keeping_statistics
from tfrl.envs.declarations import read_about
from tfrl.envs.gymnasium_spaces import agent_spec
from tfrl.envs.host import MOST_COMPILED_COPIES, MOST_COPIES, HostEnv, InFolder, SpacesOnly
from tfrl.envs.random_play import is_reward_silent
from tfrl.specs.env import EnvSpec, byte_size
from tfrl.support.errors import InputError, import_extra, unknown
from tfrl.support.importing import EXTRA_OF_PACKAGE, absolute_name, import_location, importable_name, not_installed
from tfrl.support.text import shell_line
from tfrl.support.user_code import calls_user_code

if TYPE_CHECKING:
    from tfrl.envs.compiled import CompiledEnv
    from tfrl.envs.gradients import GradientJudge

Factory: TypeAlias = Callable[..., Any]

# What a run records for a factory that a later process could not import, such as a lambda.
UNNAMED_FACTORY = "<python factory>"
NO_ENV = "<logs>"  # and for a dataset's spaces

_SMALL_INPUTS = 256  # bytes
_MISSING = (gym.error.DependencyNotInstalled, ModuleNotFoundError)
# Ids that exist only once a package is imported.
_PACKAGE_OF_PREFIX = {"ALE/": "ale_py", "PointMaze_": "gymnasium_robotics", "AntMaze_": "gymnasium_robotics"}


def name_of(env: str | Factory) -> str:
    """The name by which a later process, in any working directory, finds this environment."""
    env = os.fspath(env) if isinstance(env, os.PathLike) else env
    if isinstance(env, str):
        return str(Path(env).resolve()) if catalog.is_plant_file(env) else absolute_name(env)
    if not callable(env):
        raise InputError("Give an environment's name, or a function that makes one: training needs several copies.")
    return importable_name(env) or UNNAMED_FACTORY


def runs_code(name: str) -> bool:
    """Whether using this name could run code that it chooses: a module, or a plant file's FMU or reward."""
    is_imported = ":" in name and not catalog.is_of_jax_library(name)
    return is_imported or catalog.is_plant_file(name) or name == UNNAMED_FACTORY


def env_flag(name: str) -> str:
    """The flag that names this environment again."""
    return shell_line("--env", "file.py:factory" if name == UNNAMED_FACTORY else name)


def public_name(name: str) -> str:
    """`name` without the folders of this machine."""
    if catalog.is_plant_file(name):
        return Path(name).name
    location, _, attribute = name.rpartition(":")
    return f"{Path(location).name}:{attribute}" if location.endswith(".py") else name


class EnvSource:
    """Makes copies of one environment. Building it makes a first copy, so that mistakes show at once."""

    conditions: Mapping[str, Any] = {}  # the settings by which a subclass varies and watches its copies

    def __init__(
        self, env: str | Factory, args: Mapping[str, Any], with_global_state: bool = True, spaces_only: bool = False
    ) -> None:
        """Without `with_global_state`, a team's `state()` is never called. With `spaces_only`, no method is."""
        self.with_global_state, self.spaces_only = with_global_state, spaces_only
        env = os.fspath(env) if isinstance(env, os.PathLike) else env
        self.name = name_of(env)
        self.is_named = isinstance(env, str)  # a function may lean on state that only this process has
        self.args = catalog.with_absolute_paths(self.name, as_given(args))
        if self.name not in catalog.OWN:  # whose arguments have types, by which they are refused
            _check_thousands(self.args)
        self._folder: Path | None = None  # the working directory that the environment chose, if it chose one
        with self._in_own_folder():
            self._factory = _find_factory(env, self.args) if isinstance(env, str) else env
        # A factory that takes `num_envs` may return a vector environment.
        takes_count = "num_envs" in inspect.signature(self._factory).parameters and "num_envs" not in self.args
        self._count = {"num_envs": 1} if takes_count else {}
        if inspect.isabstract(self._factory):
            lacking = ", ".join(sorted(self._factory.__abstractmethods__))  # type: ignore[attr-defined]
            raise InputError(f"{self.name} does not define {lacking}. Write those methods.")
        _check_arguments(self._factory, self.args | self._count, self.name)
        self.make_vector: Callable[[int], Any] | None = None
        if self.name == "CartPole-v1" and not self.args:
            self.make_vector = native_vectors.CartPoles
        self._compiled: CompiledEnv | None = None
        self._latest: object = None
        with self._in_own_folder():
            made = self.build()
            self.normalizers = keeping_statistics(made)
            trial = self._adapt(made)
            self._read_facts(made, trial)
            trial.close()

    def _read_facts(self, made: Any, trial: HostEnv) -> None:
        self.spec: EnvSpec = trial.spec.described(read_about(made, trial.spec))
        self.scales_rewards = gym.wrappers.vector.NormalizeReward in self.normalizers  # in training alone
        self.step_limit, self.wrappers, self.stacked_frames = trial.step_limit, trial.wrappers, trial.stacked_frames
        scoring = self._compiled or trial
        self.baselines = scoring.baselines
        self.cost_metric, self.examiner, self.for_manifest = scoring.cost_metric, scoring.examiner, scoring.for_manifest
        self.objection_to = scoring.objection_to
        self.write_report, self.advice, self.caveat = scoring.write_report, scoring.advice, scoring.caveat

    @property
    def title(self) -> str:
        """Its name for readers. A class in the user's script has no other."""
        own = getattr(self._factory, "__name__", "")
        return own if self.name == UNNAMED_FACTORY and own.isidentifier() else public_name(self.name)

    def arguments(self) -> dict[str, Any]:
        """Those that were given, and the defaults of the others."""
        return {name: one.default for name, one in inspect.signature(self._factory).parameters.items()} | self.args

    def check_arguments(self, names: Mapping[str, Any]) -> None:
        creator = self.name in gym.registry and _creator(self.name)
        _check_arguments(creator or self._factory, names, self.name, complete=False)

    def make(self, changes: Mapping[str, Any] = {}) -> HostEnv:
        """`changes` replace arguments of an environment that is not compiled."""
        with self._in_own_folder():
            env = self._adapt(self._compiled or self.build(changes))
        return InFolder(env, self._folder) if self._folder else env

    @contextmanager
    def _in_own_folder(self) -> Iterator[None]:
        home = Path.cwd()
        with chdir(self._folder or home):
            yield
            self._folder = None if Path.cwd() == home else Path.cwd()

    @calls_user_code
    def build(self, changes: Mapping[str, Any] = {}) -> Any:
        """The user's own object."""
        made = self._factory(**as_given(self.args) | self._count | dict(changes))  # a copy, which it may change
        earlier, self._latest = self._latest, getattr(made, "unwrapped", made)
        if earlier is self._latest is not None:
            raise InputError(f"{self.name} returns the same environment each time. Make it build a new one.")
        return made

    def _adapt(self, made: Any) -> HostEnv:
        if isinstance(made, HostEnv):
            return made
        if isinstance(made, type):
            raise InputError(f"{self.name} returned the class {made.__name__}. Return an instance: {made.__name__}().")
        if self.spaces_only and isinstance(getattr(made, "observation_space", None), gym.Space):
            bare = SpacesOnly(agent_spec(made.observation_space, getattr(made, "action_space", None), False))
            bare.wrappers = changing_wrappers(made) if isinstance(made, gym.Wrapper) else ()
            return bare
        if hasattr(made, "time_step_spec"):
            from tfrl.envs.adapters.from_tf_agents import TFAgentsEnv

            return TFAgentsEnv(made)
        if hasattr(made, "num_envs") and hasattr(made, "step") and not isinstance(made, gym.Env):
            if made.num_envs != 1 or not self._count:
                raise InputError(
                    f"{self.name} returned a vector environment of its own size. Let it take its size as num_envs, "
                    "and leave that argument to tfrl, which has a setting of the same name."
                )
            self.make_vector = lambda count: self.build({"num_envs": count})
            return vector.VectorOfOne(made)
        if callable(getattr(made, "observation_space", None)) and not hasattr(made, "possible_agents"):
            raise InputError(f"{self.name} looks like a PettingZoo team, but has no possible_agents. List them there.")
        if hasattr(made, "possible_agents"):
            return PettingZooEnv(made, self.with_global_state)
        if isinstance(made, gym.Env) or (hasattr(made, "step") and not hasattr(made, "baseline_episode")):
            return GymnasiumEnv(made)
        from tfrl.envs.compiled import CompiledEnv  # loads TensorFlow, which the others do without
        from tfrl.envs.compiled_host import CompiledHostEnv

        if not isinstance(made, CompiledEnv):
            raise InputError(
                f"{self.name} returned a {type(made).__name__}. It must return a Gymnasium environment, or a "
                "PettingZoo or TF-Agents one, or a tfrl.CompiledEnv."
            )
        if self._compiled is None and self.is_users:
            from tfrl.envs.compiled_checks import check_tensors

            check_tensors(made)
        self._compiled = made  # it has no state, so one serves all copies
        return CompiledHostEnv(made)

    def copies_for_evaluation(self, trained_with: int) -> int:
        """A simulator may have few licences or ports, so no more are opened than training had. Ours cost nothing."""
        if self.is_compiled and byte_size(self.spec.training_inputs) <= _SMALL_INPUTS:
            return MOST_COMPILED_COPIES
        return MOST_COPIES if self.is_compiled or self.name in catalog.TWINS else min(trained_with, MOST_COPIES)

    @property
    def is_users(self) -> bool:
        """Whether it may be a simulator with faults or few licences, as tfrl's own and Gymnasium's are not."""
        registered = gym.registry.get(self.name)
        packages = ("gymnasium.", "gymnasium_robotics.", "ale_py.")
        is_known = self.name in catalog.OWN or catalog.is_of_jax_library(self.name)
        return not (is_known or (registered and str(registered.entry_point).startswith(packages)))

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    @cached_property
    def has_silent_reward(self) -> bool:
        return not self.spaces_only and is_reward_silent(self.make, self.spec)

    def pays_only_for_survival(self, window: int) -> bool:
        return bool(self.compiled) and self.spec.has_actuators and self.gradients.verdict(window).is_reward_flat

    @cached_property
    def gradients(self) -> "GradientJudge":
        """Of a compiled environment that has actuators."""
        from tfrl.envs.gradients import GradientJudge

        assert self.compiled
        return GradientJudge(self.compiled)

    @cached_property
    def compiled(self) -> "CompiledEnv | None":
        """The environment itself if it is compiled, or its twin if it is exactly a classic-control task."""
        if self.name in catalog.TWINS and not (self.args or self.spaces_only):
            return pkgutil.resolve_name(catalog.TWINS[self.name])(self.spec, self.step_limit)
        return self._compiled


def _find_factory(name: str, args: Mapping[str, Any]) -> Factory:
    if name == UNNAMED_FACTORY:
        raise InputError(
            "This run's environment was given from Python, and cannot be imported by name. Name its class or function "
            "again, with --env file.py:NAME or tfrl.load_run(path, env=NAME)."
        )
    if name == NO_ENV:
        raise InputError(
            "This policy was cloned from logs, and has no environment. Name one with --env, or export it --offline."
        )
    if name in catalog.OWN:
        return partial(catalog.make_simulator, name)
    if catalog.is_plant_file(name):
        return pkgutil.resolve_name("tfrl.plants.opening:factory_for")(name)
    location, _, attribute = name.rpartition(":")
    if not location and name.endswith(".py"):
        raise InputError(f"Name the function that makes the environment too, as in {name}:make_env.")
    if location in catalog.JAX_LIBRARIES:
        return partial(pkgutil.resolve_name(catalog.JAX_LIBRARIES[location]), attribute)
    module = import_location(location) if location else None
    if location == "envpool":
        return native_vectors.envpool_factory(module, attribute)
    for prefix, package in _PACKAGE_OF_PREFIX.items():
        if name.startswith(prefix):
            import_extra(package, name, EXTRA_OF_PACKAGE[package])
    if attribute in gym.registry:
        return _registered_factory(attribute, args)
    if module is None or not attribute.isidentifier():
        problem = unknown("environment", attribute, {*gym.registry, *catalog.OWN})
        hint = f" If importing a package registers it, put that package first, as in my_package:{attribute}."
        raise InputError(f"{problem}{hint if module is None else ''}")
    if not callable(found := getattr(module, attribute, None)) and hasattr(found, "step"):
        raise InputError(f"{name} is one environment, and training needs several. Name its class, or a function.")
    if not callable(found):
        raise unknown(
            f"factory in {location}:", attribute, [key for key, item in vars(module).items() if callable(item)]
        )
    return found


def _creator(env_id: str) -> Factory | None:
    entry_point = gym.registry[env_id].entry_point
    try:
        return gym.envs.registration.load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise not_installed(env_id, str(entry_point), error, isinstance(error, _MISSING)) from error


def _registered_factory(env_id: str, args: Mapping[str, Any]) -> Factory:
    entry_point = gym.registry[env_id].entry_point
    if (creator := _creator(env_id)) is not None:
        _check_arguments(
            creator, {key: args[key] for key in args if key != "max_episode_steps"}, env_id, complete=False
        )

    def make(**arguments: Any) -> gym.Env[Any, Any]:
        if isinstance(limit := arguments.get("max_episode_steps"), float) and limit.is_integer():
            arguments["max_episode_steps"] = int(limit)
        try:
            return gym.make(env_id, disable_env_checker=True, **arguments)
        except (gym.error.Error, ImportError) as error:
            raise not_installed(env_id, str(entry_point), error, isinstance(error, _MISSING)) from error

    if args and str(entry_point).startswith("gymnasium."):  # any fault in Gymnasium's own code lies in the arguments
        try:
            with make(**args) as trial:
                trial.reset(seed=0)
                trial.step(trial.action_space.sample())
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{env_id} fails with the arguments {dict(args)}: {error!r}. Check their values."
            ) from error
    return make


def _check_thousands(args: Mapping[str, Any]) -> None:
    for name, value in args.items():
        for number in () if isinstance(value, str) else maybe_thousands_in(value):
            raise InputError(f"The argument {name} has two meanings. {thousands_hint(number)}")


def _check_arguments(factory: Factory, args: Mapping[str, Any], name: str, complete: bool = True) -> None:
    signature = inspect.signature(factory)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        for key in args:
            if key not in signature.parameters:
                raise unknown(f"argument of {name}:", key, signature.parameters)
    if complete:
        try:
            signature.bind(**args)
        except TypeError as error:
            raise InputError(f"{name} is {error}. Give it with --env-arg KEY=VALUE.") from error
