"""The limits of this machine: its cores and its memory."""

import math
import os
from contextlib import suppress
from pathlib import Path

from tfrl.support.errors import InputError, TrainingError

_MAPPINGS_FOR_A_RUN = 5000  # a small run takes about 500, and one of the options agent a few thousand


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_memory(size: int, what: str, hint: str) -> None:
    """Refuses, before it is allocated, what would not fit twice: saving a checkpoint takes a copy."""
    if 2 * size > (memory := _memory()):
        raise InputError(
            f"{what} would take {size / 2**30:,.1f} GiB, over half of this machine's {memory / 2**30:,.1f} GiB. {hint}"
        )


def check_room_to_compile() -> None:
    """TensorFlow crashes once Linux allows the process no more mappings, and each compiled program takes some.

    Programs are freed after each run, unless another thread stays inside TensorFlow. So only such a process gets here.
    """
    with suppress(OSError):  # not Linux
        used = Path("/proc/self/maps").read_bytes().count(b"\n")
        allowed = int(Path("/proc/sys/vm/max_map_count").read_text())
        if used + _MAPPINGS_FOR_A_RUN > allowed:
            raise TrainingError(
                f"This process holds {used:,} of the {allowed:,} memory mappings that Linux allows it. Compiled "
                "programs cannot be freed while another thread stays inside TensorFlow, or while a tf.data pipeline "
                "with an XLA function exists. Train on in a new process."
            )


def _memory() -> float:
    """The machine's, or its container's where that is less."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes)
