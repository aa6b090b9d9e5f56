"""A run's folder: its name, its lock, and the record of what made it."""

import itertools
import platform
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import tfrl
from tfrl.config.resolution import Config
from tfrl.experiments.evidence.violations import judged_in
from tfrl.migrations.run_record import upgrade
from tfrl.specs.about import About
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.support.files import parse_versioned_json, read_text, write_json
from tfrl.support.text import resume_command
from tfrl.training.evaluation import NO_ENDING

FORMAT_VERSION = 3
CONFIG, RECORD, RESULT = "config.yaml", "run.json", "result.json"
LOCK, _BEGINNING = ".lock", ".beginning"


def is_run(path: Path) -> bool:
    return (path / RECORD).is_file()


def check_unused(path: Path) -> None:
    if is_run(path):
        raise InputError(
            f"{path} already holds a run. Choose another --out (`out` in Python), "
            f"or continue it: {resume_command(path)}"
        )
    if (path / _BEGINNING).exists():  # what a process left that was killed before it had a run
        return
    if path.exists() and (not path.is_dir() or any(entry.name != LOCK for entry in path.iterdir())):
        raise InputError(f"{path} exists and is not an empty folder. Choose another --out.")


def create(path: Path | None, config: Config) -> Path:
    """Makes the given folder, or else the first free `runs/ALGO-ENV-N`."""
    try:
        if path is not None:
            path.mkdir(parents=True, exist_ok=True)
            return path
        env = re.sub(r"[^\w-]+", "_", re.split("[:/]", config.env)[-1]).strip("_")
        Path("runs").mkdir(exist_ok=True)
        for number in itertools.count(1):
            path = Path("runs", f"{config.algo}-{env}-{number}")
            with suppress(FileExistsError):
                path.mkdir()
                break
        assert path is not None
        return path
    except OSError as error:
        raise InputError(f"Cannot create {error.filename}: {error.strerror}. Choose another --out.") from error


def empty(path: Path) -> None:
    """Frees a folder that this process found unused, after a refusal."""
    for entry in path.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = FileLock(path / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another process is training {path}. Wait for it, or stop it first.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def beginning(path: Path) -> Iterator[None]:
    """Marks the folder as free to take again, until its first files are all there."""
    (path / _BEGINNING).touch()
    yield
    (path / _BEGINNING).unlink()


def write_record(path: Path, spec: EnvSpec, init: Path | None, wrappers: Sequence[str]) -> None:
    versions = {"python": platform.python_version(), "tfrl": tfrl.__version__}
    versions |= {name: metadata.version(name) for name in ("tensorflow", "keras", "numpy", "gymnasium")}
    record = {"versions": versions, "init": init and str(init), "spaces": spec.to_json(), "wrappers": list(wrappers)}
    about = (spec.about or About()).to_json()
    write_json(path / RECORD, {"format_version": FORMAT_VERSION, **record, "about": about})


def read_spec(path: Path) -> EnvSpec:
    if not is_run(path):
        if path.is_dir() and (path / _BEGINNING).exists():
            raise InputError(f"{path} was stopped before its first checkpoint. Run the command that began it again.")
        for member in sorted(path.glob(f"*/{RECORD}"))[:1]:
            raise InputError(f"{path} is not a run, but a folder of runs. Name one, such as {member.parent}.")
        reason = f"it has no {RECORD}" if path.exists() else "it does not exist"
        raise InputError(f"{path} is not a run: {reason}. Name a folder that training printed, such as one in runs/.")
    try:
        record = upgrade(_read(path / RECORD))
        return EnvSpec.from_json(record["spaces"]).described(record["about"] and About.from_json(record["about"]))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path / RECORD} is damaged: {error!r}. Restore it from a good copy.") from error


def read_init(path: Path) -> str | None:
    """The run that this one started from."""
    return _read(path / RECORD).get("init")


def read_wrappers(path: Path) -> list[str] | None:
    """Those of the environment in training, where they are known."""
    return upgrade(_read(path / RECORD))["wrappers"]


def write_result(path: Path, result: dict[str, Any]) -> None:
    write_json(path / RESULT, {"format_version": FORMAT_VERSION, **result})


def read_result(path: Path) -> dict[str, Any]:
    """The final evaluation, or nothing for a run that has not finished."""
    return _read(path / RESULT) if (path / RESULT).exists() else {}


def read_score(path: Path) -> float:
    """A finished run's mean return on the plants that it trained on, for a comparison that cannot do without it."""
    if (score := judged_in(read_result(path))["mean_return"]) is None:
        raise InputError(f"{path} has no return to compare, since its episodes do not end. {NO_ENDING}")
    return score


def _read(path: Path) -> dict[str, Any]:
    return parse_versioned_json(read_text(path), FORMAT_VERSION, path)
