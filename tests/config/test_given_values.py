"""A value arrives as it was given, or is refused."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.python_envs import Counter
from tests.support import SMALL
from tfrl.config import yamlfile
from tfrl.config.resolution import checked_choices, resolve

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


def test_such_a_point_is_a_decimal_in_a_float_and_is_refused_where_the_type_is_unknown(cli):
    config = resolve(checked_choices(yamlfile.parse("{steps: 1.0e+3, settings: {gamma: 1.000, epochs: 4.0}}", "")))
    assert (config.steps, config.settings.gamma, config.settings.epochs) == (1000, 1, 4)
    assert "g has two meanings" in cli("check", "Pendulum-v1", "--env-arg", "g=10.000", "--steps", 1).err
