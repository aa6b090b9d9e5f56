"""The one way in: from the names of files, folders and datasets to episodes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfrl.logs.clock import Interval, common_seconds
from tfrl.logs.csv_logs import read_csv
from tfrl.logs.episodes import Episode, LogOptions, Recording
from tfrl.logs.minari_logs import data_folder, read_minari
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError
from tfrl.support.text import say, with_progress


def read_logs(names: Sequence[str], spec: EnvSpec, options: LogOptions) -> Recording:
    """Each name is a CSV file, a folder of them, or a Minari dataset's folder or id. What `spec` lacks is not read."""
    episodes: list[Episode] = []
    intervals: dict[Path, Interval] = {}
    for name in names:
        if is_minari(name):
            episodes += read_minari(name, spec)
            continue
        for path in with_progress(_csv_files(Path(name)), f"Reading {name}", "files"):
            found, interval = read_csv(path, spec, options)
            episodes += found
            if interval:
                intervals[path] = interval
    step_seconds = common_seconds(intervals, spec.step_seconds)
    if step_seconds:
        say(f"The logs have a step every {step_seconds:g} s")
    return Recording(episodes, step_seconds)


def is_minari(name: str) -> bool:
    if os.path.isdir(name):  # noqa: PTH112 - this one is false for a name that no file could have
        return data_folder(Path(name)) is not None
    return bool(re.search(r"-v\d+$", name))


def _csv_files(path: Path) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112
        return [path]
    # Hidden files include the ._log.csv that macOS leaves beside each log.csv.
    entries = sorted(one for one in path.iterdir() if not one.name.startswith("."))
    files = [one for one in entries if one.suffix.lower() == ".csv"]
    if not files:
        raise InputError(f"{path} holds no CSV file and no Minari dataset. To start from a run, use --init.")
    if others := [one.name for one in entries if one.suffix.lower() != ".csv"]:
        say(f"note: only the CSV files in {path} are read, and not {len(others):,} more, such as {others[0]}.")
    return files
