"""One CSV file's episodes, for imitation."""

from collections.abc import Mapping
from pathlib import Path

from tfrl.logs.episodes import Episode, LogOptions
from tfrl.logs.reading import read_logs
from tfrl.specs.env import EnvSpec


def read_csv(path: Path, spec: EnvSpec, headings: Mapping[str, str], splits: bool) -> list[Episode]:
    return read_logs([str(path)], spec, LogOptions(headings, "split" if splits else "refuse")).episodes
