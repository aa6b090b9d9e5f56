"""Training commands that run in processes of their own, for groups of seeds and for studies."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tfrl.config.groups import Imitation, network_names
from tfrl.config.resolution import Config
from tfrl.experiments import teachers
from tfrl.support.errors import InputError, TfrlError, TrainingError
from tfrl.support.text import say_once
from tfrl.training.signals import PARENT_VARIABLE

_MOST_SHOWN = 3000  # characters of a failure's output


def check_has_steps(config: Config) -> None:
    if not config.steps:
        raise InputError("--steps 0 makes a single run. Raise it, or train without --seeds and without tuning.")


def config_flags(path: Path, config: Config) -> list[object]:
    """For a new run of the config saved at `path`, whose code the user has named already."""
    imitated = config.settings.group(Imitation).imitate
    names = (network_names(config.settings) | ({teachers.SETTING: imitated} if imitated else {})).items()
    return ["--config", path, *(f"--set={setting}={json.dumps(name, ensure_ascii=False)}" for setting, name in names)]


class Child:
    """It hears no Ctrl-C, which is its parent's to pass on, and it stops with a checkpoint if its parent dies."""

    def __init__(self, flags: Sequence[object]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tfrl.train", *map(str, flags)],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
            env=os.environ | {PARENT_VARIABLE: "1"},
        )

    def stop(self) -> None:
        """Asks it to save a checkpoint and end."""
        assert self.process.stdin
        self.process.stdin.close()

    def finish(self) -> TfrlError | None:
        """Waits for its end and repeats its warnings. Returns its error, if it failed."""
        status = self.process.wait()
        self._log.seek(0)
        said = self._log.read().decode(errors="replace").strip()
        for line in said.splitlines():
            if line.startswith(("warning: ", "note: ")):
                say_once(line)
        if status == InputError.exit_status:
            return InputError(said.rpartition("error: ")[2])
        return TrainingError(said[-_MOST_SHOWN:]) if status else None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.stop()
        self._log.close()
