"""Detects exceptions and hangs inside the user's own code, such as an environment."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, TracebackType
from typing import Any, TypeVar

from tfrl.support.errors import InputError, TrainingError
from tfrl.support.text import say

TIMEOUT_VARIABLE = "TFRL_ENV_TIMEOUT"
_DEFAULT_SECONDS, _NOTICE_SECONDS, _GRACE_SECONDS = 600.0, 15.0, 5.0
_CALLERS: set[CodeType] = set()
_Function = TypeVar("_Function", bound=Callable[..., Any])


def calls_user_code(function: _Function) -> _Function:
    _CALLERS.add(function.__code__)
    return function


def user_traceback(error: BaseException) -> TracebackType | None:
    """The part of an exception's traceback that lies beyond our innermost call to an environment, if any does."""
    entry, found = error.__traceback__, None
    while entry:
        found = (entry.tb_next or entry) if entry.tb_frame.f_code in _CALLERS else found
        entry = entry.tb_next
    return found


def environment_timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(_DEFAULT_SECONDS)
    try:
        if (seconds := float(text)) >= 0:
            return seconds or math.inf
    except ValueError:
        pass
    raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds, or 0 for no limit, not {text!r}.")


def timed_out(place: str) -> TrainingError:
    return TrainingError(
        f"The environment has not answered for {environment_timeout():g} s, {place}. If it is only slow, raise "
        f"{TIMEOUT_VARIABLE}."
    )


@contextmanager
def watchdog() -> Iterator[None]:
    """Says where a call to an environment is stuck, and at the timeout raises an error inside it."""
    limit, finished, main = environment_timeout(), threading.Event(), threading.get_ident()
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_kill"):
        yield
        return

    def watch() -> None:
        watched, since, noticed = None, 0.0, False
        while not finished.wait(min(1.0, limit / 4)):
            call, place = _whereabouts(main)
            if call is not watched or call is None:
                watched, since, noticed = call, time.monotonic(), False
            elif time.monotonic() - since > limit + _GRACE_SECONDS:  # compiled code lets no handler run
                say(f"error: {timed_out(place)}")
                os._exit(TrainingError.exit_status)
            elif time.monotonic() - since > limit:
                signal.pthread_kill(main, signal.SIGUSR2)
            elif time.monotonic() - since > _NOTICE_SECONDS and not noticed:
                noticed = True
                say(f"Still waiting for the environment, {place}")

    def give_up(_: int, frame: FrameType | None) -> None:
        if frame and _environment_call(frame):
            raise timed_out(_place(frame))

    earlier, thread = signal.signal(signal.SIGUSR2, give_up), threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        signal.signal(signal.SIGUSR2, earlier)


def _whereabouts(thread: int) -> tuple[FrameType | None, str]:
    """The thread's call to an environment, and its place. Keeping its innermost frame would keep that one's objects."""
    innermost = sys._current_frames()[thread]
    return _environment_call(innermost), _place(innermost)


def _environment_call(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_code not in _CALLERS:
        frame = frame.f_back
    return frame


def _place(frame: FrameType) -> str:
    """Of several imports inside each other, the outermost is the line that the user wrote."""
    outer: FrameType | None = frame
    while outer and outer.f_back and outer.f_code not in _CALLERS:
        frame = outer if outer.f_code.co_name == "<module>" else frame
        outer = outer.f_back
    if frame.f_code.co_name == "<module>":
        return f"while importing {frame.f_code.co_filename}, line {frame.f_lineno}"
    return f"in {frame.f_code.co_name} at {frame.f_code.co_filename}, line {frame.f_lineno}"
