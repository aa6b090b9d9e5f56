"""What every format's `write` is given beside the policy."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tfrl.specs.spaces import Arrays

DEFAULT_PREFIX = "policy"


class Job(NamedTuple):
    folder: Path  # the version's
    batch_size: int | None
    formats: tuple[str, ...]  # all that the version will hold
    description: str  # the manifest so far, as JSON
    sample: Callable[[int], Arrays]  # gives about that many rows of real inputs
    prefix: str = DEFAULT_PREFIX  # of the names in C
