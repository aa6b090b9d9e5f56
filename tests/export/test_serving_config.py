"""The command that starts TF Serving."""

import csv
import shlex

import pytest

from tests.readers.samples import FOLDER, SAMPLES
from tfrl import InputError
from tfrl.export import serving_config


def test_a_folders_name_stays_text_in_the_docker_line():
    version = FOLDER / "a,\"b\" $(c) 'd'" / "1"
    version.mkdir(parents=True)
    (version / "manifest.json").write_text(SAMPLES["manifest"])
    (version / "saved_model.pb").touch()
    words = shlex.split(serving_config.docker_command([serving_config.Model("m", version.parent)], FOLDER))
    assert next(csv.reader([words[words.index("--mount") + 1]]))[1] == f"source={version.parent.resolve()}"
    with pytest.raises(InputError, match="cannot be a model's name"):
        serving_config.Model('m" }', version.parent)
