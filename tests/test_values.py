"""A value arrives as it was given or is refused, and a run finds its files after a move."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.python_envs import Counter
from tests.support import SMALL
from tfrl.config import yamlfile
from tfrl.config.resolution import request, resolve
from tfrl.simulators.traffic.counts import CountChoice, departures_of, read_turning_counts

ARGUMENTS = {
    "goal": (1, (2, [3])),
    "grid": np.float32([[0.1, math.inf]]),
    "walls": {(0, 1): True, 7: None},
    "file": Path("a b.csv"),
    "name": "NaN",
    "limit": math.nan,
    "empty": np.zeros((0, 2), np.uint8),
}


class Picky(Counter):
    def __init__(self, **given):
        assert repr(given) == repr(ARGUMENTS)
        given["grid"] += 1  # which no other copy may see
        super().__init__()


def test_arguments_reach_every_copy_worker_resumed_run_and_export_as_given(cli):
    name = f"{__name__}:Picky"
    run = tfrl.fit("ppo", name, env_args=ARGUMENTS, steps=1, workers=1, **SMALL).resume(256)
    version = run.export("model", formats=["onnx"], episodes=1)
    assert cli("evaluate", version, "--env", name, "--episodes", 1, "--json").json["mean_return"] == 3
    assert json.loads((version / "manifest.json").read_text())["env_args"]["goal"] == [1, [2, [3]]]


@pytest.mark.parametrize(
    "words",
    [
        ["train", "--config", "c.yaml"],
        ["train", "--steps", "100.000"],
        ["train", "--set", "num_envs=1.000"],
        ["train", "--set", "hidden=[1.000]"],
        ["train", "--set", "log_every='10.000'"],
        ["train", "--env-arg", "max_episode_steps=1.000"],
        ["check", "tfrl/Spread-v0", "--env-arg", "max_cycles=1.000"],
        ["tune", "--out", "study", "--search", "rollout_steps=1.000..2.000"],
    ],
)
def test_a_point_that_may_mark_thousands_is_refused_in_a_whole_number(words, cli):
    Path("c.yaml").write_text("steps: 100.000")
    finished = cli(*words)
    assert finished.status == 2
    assert "may mark thousands" in finished.err


def test_such_a_point_is_a_decimal_in_a_float_and_is_noted_where_the_type_is_unknown(cli):
    config = resolve(request(yamlfile.parse("{steps: 1.0e+3, settings: {gamma: 1.000, epochs: 4.0}}", "")))
    assert (config.steps, config.settings.gamma, config.settings.epochs) == (1000, 1, 4)
    assert "g is read as 10." in cli("check", "Pendulum-v1", "--env-arg", "g=10.000", "--steps", 1).err


def counted(*rows):
    lines = [f"{period},west,through,{rest}" for period, rest in rows]
    Path("c.csv").write_text("\n".join(["period,approach,movement,vehicles,notes", *lines]))
    counts = read_turning_counts(Path("c.csv"), None, CountChoice())
    return departures_of(counts, None, False)[0].sum(-1).reshape(-1, 1800).sum(-1).tolist()


@pytest.mark.parametrize(
    ("rows", "by_half_hour"),
    [
        ([("23:30-00:00", 1), ("00:00-00:30", 2)], [1, 2]),
        ([("23:30", 1), ("00:00", 2), ("00:30", 3)], [1, 2, 3]),
        ([("23:15-23:45", 1), ("23:45-00:15", 2)], [1, 2]),
        ([("08:30", 2), ("08:00", 1)], [1, 2]),
        ([("0-1800", 5), ("1800-3600", 6)], [5, 6]),
        ([("08:00", "1,300"), ("08:30", "250,7")], [1, 250]),  # the notes are plainly numbers of their own
    ],
)
def test_counts_keep_their_order_across_midnight(rows, by_half_hour):
    assert counted(*rows) == by_half_hour


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("08:00", 100), ("17:00", 100)], "Give each its end"),
        ([("1500-1800", 900)], "clock times or seconds"),
        ([("700", 1), ("1200", 1)], "clock times or seconds"),
        ([("08:00-12:00", "1,300")], "Write 1300"),
        ([("08:00", "900,rain"), ("09:00", "1,300")], "Write 1300"),
    ],
)
def test_counts_with_two_readings_are_refused(rows, message):
    with pytest.raises(tfrl.InputError, match=message):
        counted(*rows)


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
    assert played.json["mean_return"] == 5 and "is gone" in played.err
    run = tfrl.load_run("new [2]/runs/a").resume(256)
    assert run.export("new [2]/model", episodes=1).is_dir()
    assert run.config.settings.network == f"{Path('new [2]/code/mine.py').resolve()}:trunk"
