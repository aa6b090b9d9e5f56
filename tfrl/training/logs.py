"""Metrics on disk, as CSV and as TensorBoard events."""

import csv
import io
import time
from collections.abc import Iterator, Mapping, Sequence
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
        self._path = path = run / METRICS
        lines = path.read_text("utf-8-sig", "replace").splitlines(keepends=True) if step and path.exists() else []
        self.columns = next(csv.reader(lines[:1]), ["step"])
        self._rewrite([line for line in lines[1:] if _is_whole_row_until(line, step)])
        # TensorBoard's own writer has a thread, which a full disk kills, and its queue then blocks for ever.
        (run / "tensorboard").mkdir(exist_ok=True)
        self._events = RecordWriter((run / "tensorboard" / f"events.out.tfevents.{time.time():.6f}").open("wb"))
        self._add_event(file_version="brain.Event:2")
        # TensorBoard discards earlier events from this step on.
        self._add_event(step=step + 1, session_log=SessionLog(status="START"))

    def write(self, step: int, row: Mapping[str, float | None]) -> None:
        if new := [name for name in row if name not in self.columns]:  # a metric may first come late in a run
            self._file.close()
            self.columns += new
            self._rewrite([line + "," * len(new) + "\n" for line in self._path.read_text("utf-8").splitlines()[1:]])
        cells = (row.get(name) for name in self.columns[1:])
        self._file.write(_line([step, *("" if value is None else f"{value:.9g}" for value in cells)]))
        self._file.flush()
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items() if value is not None]
        self._add_event(step=step, summary=Summary(value=values))

    def close(self) -> None:
        self._file.close()
        self._events.close()

    def _rewrite(self, rows: list[str]) -> None:
        write_text(self._path, "".join([_line(self.columns), *rows]))
        self._file = self._path.open("a", newline="", encoding="utf-8")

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


def _line(cells: Sequence[object]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _is_whole_row_until(line: str, step: int) -> bool:
    first = line.partition(",")[0]
    return line.endswith("\n") and first.isdecimal() and int(first) <= step
