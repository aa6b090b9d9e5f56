"""Turns Ctrl-C and SIGTERM into a request that the run loop answers between iterations."""

import os
import signal
import threading
from types import FrameType
from typing import Any, Self

PARENT_VARIABLE = "TFRL_PARENT"  # set where standard input is the pipe of a command that started this one


class StopRequest:
    """While entered, the first signal sets `received`. A second has its usual effect."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._earlier_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._earlier_handlers = {kind: signal.signal(kind, self._note) for kind in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._earlier_handlers.items():
            signal.signal(kind, signal.SIG_DFL if handler is None else handler)

    def _note(self, kind: int, _: FrameType | None) -> None:
        self.received = kind
        signal.signal(kind, signal.default_int_handler if kind == signal.SIGINT else signal.SIG_DFL)


def stop_when_closed(descriptor: int) -> None:
    """Turns the end of a parent's pipe, which it closed or which its death did, into a SIGTERM.

    On Windows, a signal from outside would be a hard kill, and a virtual environment puts a process in between.
    """

    def watch() -> None:
        os.read(descriptor, 1)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
