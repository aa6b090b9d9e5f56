"""A run finds its files after its project has moved."""

import shutil
from pathlib import Path

import pytest

import tfrl
from tests.support import SMALL
from tfrl.config.resolution import Choices, Config, resolve

PROJECT = """
import keras
from pathlib import Path
from tests.python_envs import Counter
def make(table): return Counter(int(Path(table).read_text()))
def trunk(inputs): return keras.layers.Dense(4)(inputs["observation"])
"""


def test_a_run_evaluates_exports_and_resumes_after_its_project_has_moved(cli):
    Path("old/code").mkdir(parents=True)
    Path("old/code/mine.py").write_text(PROJECT)
    (table := Path("old/length.txt").resolve()).write_text("5")
    settings = SMALL | {"network": "old/code/mine.py:trunk", "network_formats": ["onnx"]}
    tfrl.fit("ppo", "old/code/mine.py:make", env_args={"table": str(table)}, steps=1, out="old/runs/a", **settings)
    shutil.move("old", "new [2]")
    played = cli("evaluate", "new [2]/runs/a", "--episodes", 1, "--json")
    assert played.json["mean_return"] == 5 and "is used in place of" in played.err
    run = tfrl.load_run("new [2]/runs/a").resume(256)
    assert run.export("new [2]/model", episodes=1).is_dir()
    assert run.config.settings.network == f"{Path('new [2]/code/mine.py').resolve()}:trunk"


@pytest.fixture
def copied():
    """The plant's file in a project, and in a copy of that."""
    Path("old/run").mkdir(parents=True)
    (plant := Path("old/plant.py").resolve()).write_text("gain = 1")
    resolve(Choices(env=f"{plant}:Plant")).save(Path("old/run/config.yaml"))
    shutil.copytree("old", "new")
    return plant, Path("new/plant.py").resolve()


def test_a_copy_uses_its_own_file_whatever_becomes_of_the_original(copied):
    original, own = copied
    original.write_text("gain = 2")
    assert Config.load(Path("new/run/config.yaml")).env == f"{own}:Plant"


@pytest.mark.parametrize("wanted", [0, 1])
def test_another_file_at_the_same_relative_path_is_refused_and_either_cure_works(copied, wanted):
    (original, other), config = copied, Path("new/run/config.yaml")
    other.write_text("gain = 2")
    with pytest.raises(tfrl.InputError, match="which differs"):
        Config.load(config)
    text = config.read_text()
    config.write_text(
        text.replace(str(original), str(other)) if wanted else text.replace(f"{original}: ../plant.py", "")
    )
    assert Config.load(config).env == f"{copied[wanted]}:Plant"


def test_a_run_that_moves_alone_does_not_take_another_folder_for_its_own():
    Path("project/runs/a").mkdir(parents=True)
    arguments = {"data": str(Path("project").resolve()), "separator": "/"}
    resolve(Choices(env_args=arguments)).save(Path("project/runs/a/config.yaml"))
    shutil.copytree("project", "copy")
    assert Config.load(Path("copy/runs/a/config.yaml")).env_args == arguments | {"data": str(Path("copy").resolve())}
    shutil.copytree("project/runs/a", "archive/2025/a")
    with pytest.raises(tfrl.InputError, match="which differs"):
        Config.load(Path("archive/2025/a/config.yaml"))


def test_another_file_is_refused_also_when_the_original_is_gone(copied):
    (original, other), config = copied, Path("new/run/config.yaml")
    original.unlink()
    other.write_text("gain = 2")
    with pytest.raises(tfrl.InputError, match="which differs"):
        Config.load(config)
    config.write_text(config.read_text().replace(str(original), str(other)))
    assert Config.load(config).env == f"{other}:Plant"
