"""A run finds its files after its project has moved."""

import shutil
from pathlib import Path

import tfrl
from tests.support import SMALL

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
