"""Imports the module or file that a user names, whatever it does to the process as it loads."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from tfrl.support.errors import InputError, missing_extra, unknown
from tfrl.support.legacy_keras import prepare_for_tf_agents
from tfrl.support.user_code import calls_user_code

EXTRA_OF_PACKAGE = {
    "box2d": "box2d",
    "mujoco": "mujoco",
    "gymnasium_robotics": "mujoco",
    "envpool": "envpool",
    "ale_py": "atari",
    "pettingzoo": "multiagent",
    "mpe2": "multiagent",
    "tf_agents": "tf-agents",
}
_being_imported: list[str] = []  # the locations that users named, while their code runs


def absolute_name(name: str) -> str:
    """`file.py:name`, or any other name, as a later process finds it from any working directory."""
    location, _, attribute = name.rpartition(":")
    return f"{Path(location).resolve()}:{attribute}" if location.endswith(".py") else name


def importable_name(code: object) -> str | None:
    """`module:name` for a function or class that another process could import."""
    module, name = getattr(code, "__module__", ""), getattr(code, "__qualname__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is code
    return f"{module}:{name}" if is_importable else None


def check_not_being_imported(env: object) -> None:
    """A script that defines an environment, and also trains on it, would train again whenever a command names it."""
    module = getattr(env, "__module__", None)
    for location in _being_imported:
        if module in (location, _module_key(Path(location).resolve())):
            raise InputError(
                f"Importing {location} would start training. In that script, put tfrl.fit and all that follows it "
                'under `if __name__ == "__main__":`.'
            )


def import_attribute(name: str, role: str) -> Any:
    """What `file.py:name` or `module:name` stands for."""
    location, _, attribute = name.rpartition(":")
    module = import_location(location)
    if not hasattr(module, attribute):
        raise unknown(f"{role} in {location}:", attribute, [key for key, one in vars(module).items() if callable(one)])
    return getattr(module, attribute)


def not_installed(what: str, module: str, error: Exception, is_missing: bool) -> InputError:
    for package, extra in EXTRA_OF_PACKAGE.items():
        if package in module.replace(":", ".").split(".") and is_missing and _lacks(package):
            return missing_extra(what, extra)
    return InputError(f"Cannot load {what}: {error}")


def _lacks(package: str) -> bool:
    """An extra cures nothing if its package is there, and only a module within it is misspelt."""
    return not importlib.util.find_spec("Box2D" if package == "box2d" else package)


@calls_user_code
def import_location(location: str) -> ModuleType:
    prepare_for_tf_agents()
    with _importing(location):
        if location.endswith(".py"):
            try:
                return _import_file(Path(location).resolve())
            except ModuleNotFoundError as error:
                if error.name in EXTRA_OF_PACKAGE:
                    raise missing_extra(location, EXTRA_OF_PACKAGE[error.name]) from error
                raise
        if not all(part.isidentifier() for part in location.split(".")):
            raise InputError(
                f"{location!r} is not a module's name. A file's must end in .py, as in {location}.py:NAME."
            )
        if "" not in sys.path and str(Path.cwd()) not in sys.path:  # as `python -m tfrl.train` has it
            sys.path.append(str(Path.cwd()))
        try:
            return importlib.import_module(location)
        except ModuleNotFoundError as error:
            is_named = f"{location}.".startswith(f"{error.name}.")  # and not one that it imports
            hint = "Install it" + ", or name a file, as in my/file.py:NAME" * is_named
            package, dot, _ = (error.name or "").rpartition(".")
            advice = ModuleNotFoundError(f"{error}. {f'Check which modules {package} has' if dot else hint}.")
            raise not_installed(location, error.name or "", advice, is_missing=True) from error


@contextmanager
def _importing(location: str) -> Iterator[None]:
    """A script that parses its command line as it loads must not see ours."""
    ours, sys.argv = sys.argv, [location]
    _being_imported.append(location)
    try:
        yield
    finally:
        sys.argv = ours
        _being_imported.pop()


def _module_key(path: Path) -> str:
    return f"tfrl_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"


@calls_user_code
def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path before the colon.")
    key = _module_key(path)
    if key not in sys.modules:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
        module_spec = importlib.util.spec_from_file_location(key, path)
        assert module_spec and module_spec.loader
        sys.modules[key] = importlib.util.module_from_spec(module_spec)
        try:
            module_spec.loader.exec_module(sys.modules[key])
        except BaseException:
            del sys.modules[key]
            raise
    return sys.modules[key]
