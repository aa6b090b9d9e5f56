"""Metrics on disk, as CSV and as TensorBoard events."""

import csv
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tfrl.support.errors import InputError
from tfrl.support.files import write_text

METRICS = "metrics.csv"


class MetricLog:
    """Opened at `step`, it drops what an earlier process logged after that step."""

    def __init__(self, run: Path, step: int) -> None:
        path = run / METRICS
        lines = path.read_text("utf-8", "replace").splitlines(keepends=True) if step and path.exists() else []
        kept = lines[:1] + [line for line in lines[1:] if _is_whole_row_until(line, step)]
        write_text(path, "".join(kept))
        self._has_header = bool(kept)
        self._file = path.open("a", newline="", encoding="utf-8")
        self._csv = csv.writer(self._file, lineterminator="\n")
        # TensorBoard's own writer has a thread, which a full disk kills, and its queue then blocks for ever.
        (run / "tensorboard").mkdir(exist_ok=True)
        self._events = RecordWriter((run / "tensorboard" / f"events.out.tfevents.{time.time():.6f}").open("wb"))
        self._add_event(file_version="brain.Event:2")
        # TensorBoard discards earlier events from this step on.
        self._add_event(step=step + 1, session_log=SessionLog(status="START"))

    def write(self, step: int, row: Mapping[str, float | None]) -> None:
        if not self._has_header:
            self._csv.writerow(["step", *row])
            self._has_header = True
        self._csv.writerow([step, *("" if value is None else f"{value:.9g}" for value in row.values())])
        self._file.flush()
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items() if value is not None]
        self._add_event(step=step, summary=Summary(value=values))

    def close(self) -> None:
        self._file.close()
        self._events.close()

    def _add_event(self, **content: object) -> None:
        self._events.write(Event(wall_time=time.time(), **content).SerializeToString())
        self._events.flush()


def metric_names(run: Path) -> list[str]:
    return [name for name in next(iter(_rows(run)), {}) if name not in ("step", None)]


def read_metric(run: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps that have a value, and the values. A run that is still training may be read too."""
    try:
        pairs = [(float(row["step"]), float(row[name])) for row in _rows(run) if row.get(name)]
    except (KeyError, ValueError, csv.Error) as error:
        raise InputError(
            f"{run / METRICS} is not as tfrl wrote it ({error!r}). Restore it from a good copy."
        ) from error
    steps, values = np.reshape(pairs, (-1, 2)).T
    return steps, values


def _rows(run: Path) -> Iterator[dict[str, str]]:
    text = (run / METRICS).read_text("utf-8-sig", "replace") if (run / METRICS).exists() else ""
    return csv.DictReader(text.split("\n")[:-1])  # the last line is empty, or is being written


def _is_whole_row_until(line: str, step: int) -> bool:
    first = line.partition(",")[0]
    return line.endswith("\n") and first.isdecimal() and int(first) <= step
