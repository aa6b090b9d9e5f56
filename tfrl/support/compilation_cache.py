"""Keeps XLA's compiled programs on disk, so that a later process need not compile them again.

TensorFlow writes and reads the entries. It runs whatever it reads, fails on a damaged file, and never deletes one. So
it gets a folder of this process's own, which holds links to those entries of the store that pass their checksum.
"""

import atexit
import hashlib
import importlib.util
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import filelock
import platformdirs

from tfrl.support.limits import usable_cores
from tfrl.support.text import say

FOLDER_VARIABLE = "TFRL_CACHE"  # a folder, or "off"
MOST_BYTES = 256 * 2**20
_LEAST_FREE_BYTES = 2**30  # TensorFlow would end a run if it could not write an entry
_FLAGS, _FOLDER_FLAG = "TF_XLA_FLAGS", "--tf_xla_persistent_cache_directory"
_SECONDS_TO_LOCK = 60  # that a new process may take to lock its folder


@contextmanager
def caching_programs() -> Iterator[None]:
    """TensorFlow reads its flags at its first operation, so a process that is past that goes without the cache."""
    flags, cached = os.environ.get(_FLAGS), _of_this_process()
    if cached:
        folder = json.dumps(str(cached.own), ensure_ascii=False)
        os.environ[_FLAGS] = f"{flags or ''} {_FOLDER_FLAG}={folder} --tf_xla_persistent_cache_device_types=CPU"
    try:
        yield
    finally:
        if cached:
            os.environ.pop(_FLAGS, None)
            os.environ.update({} if flags is None else {_FLAGS: flags})
            cached.keep_new_entries()


@cache
def _of_this_process() -> "ProgramCache | None":
    given = os.environ.get(FOLDER_VARIABLE)
    if (given or "").lower() in ("off", "0") or _FOLDER_FLAG in os.environ.get(_FLAGS, ""):
        return None
    try:
        cached = ProgramCache(Path(given or platformdirs.user_cache_dir("tfrl")).absolute() / "programs", _machine())
    except OSError as error:
        if given:
            say(f"note: Compiled programs are not kept in {given}: {error}")
        return None
    atexit.register(cached.close)
    return cached


def _machine() -> str:
    """A digest of all that machine code depends on, beside the program."""
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    processor = [line for line in first_core if line.startswith(("model", "flags", "Features", "CPU part"))]
    asked = [os.environ.get(name) for name in ("XLA_FLAGS", _FLAGS, "TF_NUM_INTRAOP_THREADS")]
    # Its libraries tell one build from another, under whichever name it was installed, and without importing it.
    package = importlib.util.find_spec("tensorflow")
    libraries = sorted(Path(str(package and package.origin)).parent.glob("libtensorflow*"))
    facts = processor, usable_cores(), asked, [(one.name, one.stat().st_size, one.stat().st_mtime) for one in libraries]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


class ProgramCache:
    """An entry of the `store` is called MACHINE.CHECKSUM.NAME, where TensorFlow chose the name."""

    def __init__(self, store: Path, machine: str) -> None:
        store.mkdir(0o700, parents=True, exist_ok=True)
        if (status := store.stat()).st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError(f"other users can write to {store}. Delete it.")
        store.chmod(0o700)  # TensorFlow makes it again, readable, if it is deleted during a run
        if shutil.disk_usage(store).free < _LEAST_FREE_BYTES:
            raise OSError("the disk is nearly full.")
        self._store, self._machine, self.own = store, machine, Path(tempfile.mkdtemp(prefix="process-", dir=store))
        self._lock = filelock.FileLock(self.own / "lock", thread_local=False)
        self._lock.acquire()
        for entry in store.glob(f"{machine}.*.*.pb"):
            _, checksum, name = entry.name.split(".", 2)
            with suppress(OSError):  # another process has just deleted it
                if _checksum(entry) == checksum:
                    (self.own / name).hardlink_to(entry)
                else:
                    entry.unlink()

    def keep_new_entries(self) -> None:
        with suppress(OSError):
            for entry in self.own.glob("*.pb"):
                if entry.stat().st_nlink == 1:
                    with suppress(FileExistsError):
                        (self._store / f"{self._machine}.{_checksum(entry)}.{entry.name}").hardlink_to(entry)
            self._drop_oldest()

    def close(self) -> None:
        self.keep_new_entries()
        self._lock.release()
        shutil.rmtree(self.own, ignore_errors=True)
        for folder in self._store.glob("process-*"):
            with suppress(OSError):  # the timeout of a lock is one
                if time.time() - folder.stat().st_mtime > _SECONDS_TO_LOCK:
                    with filelock.FileLock(folder / "lock", timeout=0):  # its process was killed
                        shutil.rmtree(folder)

    def _drop_oldest(self) -> None:
        entries = {entry: entry.stat() for entry in self._store.glob("*.*.*.pb")}
        size = 0
        for entry in sorted(entries, key=lambda entry: entries[entry].st_mtime, reverse=True):
            size += entries[entry].st_size
            if size > MOST_BYTES:
                entry.unlink(missing_ok=True)
                (self.own / entry.name.split(".", 2)[2]).unlink(missing_ok=True)


def _checksum(entry: Path) -> str:
    return f"{zlib.crc32(entry.read_bytes()):08x}"
