"""Plain-text output that needs no library, so that it also works on a device."""

import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TypeVar

_Item = TypeVar("_Item")


def say(message: str) -> None:
    """Tells the user something on standard error, which leaves standard output to results."""
    print(message, file=sys.stderr, flush=True)


class Reminder:
    """Paces the lines that show that slow work is still going on."""

    seconds = 8.0

    def __init__(self) -> None:
        self._since = time.monotonic()

    def is_due(self) -> bool:
        if is_due := time.monotonic() - self._since > self.seconds:
            self._since = time.monotonic()
        return is_due


def with_progress(items: Iterable[_Item], work: str, unit: str) -> Iterator[_Item]:
    """Says how far a long loop has come, and nothing in a short one."""
    reminder = Reminder()
    for count, item in enumerate(items):
        if reminder.is_due():
            say(f"{work}: {count:,} {unit} so far")
        yield item


def rounded(number: float, digits: int) -> str:
    """To so many significant digits, and without an exponent at the sizes that plants have."""
    return f"{float(f'{number:.{digits}g}'):.9g}"


def shell_line(*words: object) -> str:
    return shlex.join(map(str, words))


def resume_command(run: object) -> str:
    return shell_line("python", "-m", "tfrl.train", "--resume", run)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


say_once = cache(say)  # for what every copy of an environment would repeat
