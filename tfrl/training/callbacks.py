"""Lets the user's code watch a run, and stop it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfrl.support.errors import InputError
from tfrl.support.user_code import calls_user_code

_EVENTS = ("on_log", "on_evaluation", "on_checkpoint")


class Callback:
    """Watches a run. Override the methods that you need.

    One that returns True stops the run, which is saved and evaluated as a finished one is. Before an exception from one
    is passed on, a checkpoint is saved. On several machines, only the first calls them.

    Example:
        >>> class StopWhenGood(tfrl.Callback):
        ...     def on_log(self, row):
        ...         return (row["100rew"] or 0) > 50
        >>> tfrl.fit("ppo", "CartPole-v1", callbacks=[StopWhenGood()]).result["env_steps"] < 100_000
        True
    """

    def on_log(self, row: dict[str, Any]) -> bool | None:
        """`row` is the newest line of `metrics.csv`, with None for an empty cell."""

    def on_evaluation(self, result: dict[str, Any]) -> bool | None:
        """After each periodic evaluation. `result` is as `Run.evaluate` gives it, with the `step`."""

    def on_checkpoint(self, path: Path) -> bool | None:
        """`path` is complete, and is deleted once two newer checkpoints exist."""


def checked(callbacks: Callback | Sequence[Callback] | None) -> list[Any]:
    """Any object with one of the three methods will do."""
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [] if callbacks is None else [callbacks]
    for callback in listed:
        if isinstance(callback, type):
            raise InputError(f"callbacks holds the class {callback.__name__}. Give an instance: {callback.__name__}().")
        if not any(hasattr(callback, event) for event in _EVENTS):
            raise InputError(
                f"callbacks holds a {type(callback).__name__}. Give instances of tfrl.Callback, whose methods are "
                f"{', '.join(_EVENTS)}. Keras's callbacks do not apply, since a run has no epochs."
            )
    return listed


@calls_user_code
def notify(callbacks: Sequence[Any], event: str, argument: Any) -> bool:
    """Whether any asks to stop. All are told either way."""
    stops = False
    for callback in callbacks:
        stops |= bool(hasattr(callback, event) and getattr(callback, event)(argument))
    return stops
