"""Turns Ctrl-C and SIGTERM into a request that the run loop answers between iterations."""

import os
import signal
import threading
import time
from types import FrameType
from typing import Any, Self

PARENT_VARIABLE = "TFRL_PARENT"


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


def stop_with_parent() -> None:
    """In a command that another one started, turns that one's death into a SIGTERM."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    if parent := os.environ.pop(PARENT_VARIABLE, None):
        threading.Thread(target=watch, args=[int(parent)], daemon=True).start()
