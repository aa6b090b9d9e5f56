"""Callbacks, and the environment's metrics as curves."""

import csv
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl
from tests.python_envs import Counter
from tests.support import SMALL, checkpoint_paths
from tfrl.testing.contract import differing, final_arrays
from tfrl.training.logs import MetricLog, read_metric

TEN_ITERATIONS = SMALL | {"steps": 1280, "eval_episodes": 4}


def rows_of(run):
    return list(csv.DictReader((Path(run) / "metrics.csv").read_text().splitlines()))


class Watcher(tfrl.Callback):
    def __init__(self, stop_on=None):
        self.stop_on, self.heard = stop_on, {"log": [], "evaluation": [], "checkpoint": []}

    def hear(self, event, news):
        self.heard[event].append(news)
        return event == self.stop_on and len(self.heard[event]) == 2

    def on_log(self, row):
        return self.hear("log", row)

    def on_evaluation(self, result):
        return self.hear("evaluation", result)

    def on_checkpoint(self, path):
        assert path.is_file()
        return self.hear("checkpoint", int(path.stem))


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    watcher, out = Watcher(), tmp_path_factory.mktemp("watched")
    return tfrl.fit(callbacks=[tfrl.Callback(), watcher], eval_every=384, out=out, **TEN_ITERATIONS), watcher.heard


def test_a_callback_hears_what_the_run_writes(watched):
    run, heard = watched
    for row, written in zip(heard["log"], rows_of(run.path), strict=True):
        assert row == pytest.approx({name: float(cell) if cell else None for name, cell in written.items()})
    steps, returns = read_metric(run.path, "eval_return")
    assert [(one["step"], one["mean_return"]) for one in heard["evaluation"]] == list(zip(steps, returns, strict=True))
    assert list(steps) == [384, 768, 1152, 1280] and heard["checkpoint"][-1] == 1280


@pytest.mark.parametrize(("event", "step"), [("log", 256), ("evaluation", 768), ("checkpoint", 256)])
def test_a_callback_stops_the_run_with_a_checkpoint_that_resumes_exactly(event, step, watched):
    watcher = Watcher(event)
    run = tfrl.fit(callbacks=[watcher], eval_every=384, checkpoint_seconds=0, **TEN_ITERATIONS)
    assert watcher.heard["checkpoint"] == list(range(128, step + 1, 128))
    assert run.result["env_steps"] == int(checkpoint_paths(run.path)[0].stem) == step
    if event == "log":
        later = Watcher()
        assert differing(final_arrays(run.resume(callbacks=[later]).path), final_arrays(watched[0].path)) == []
        assert later.heard["log"][0]["step"] == 384


def test_a_callbacks_own_error_reaches_its_author_and_loses_no_training():
    class Faulty(tfrl.Callback):
        def on_log(self, row):
            if row["step"] == 256:
                raise FileNotFoundError("mine")

    with pytest.raises(FileNotFoundError, match="mine"):
        tfrl.fit(callbacks=[Faulty()], out="run", **TEN_ITERATIONS)
    assert checkpoint_paths("run")[0].stem == "256"


@pytest.mark.parametrize(
    ("callback", "message"),
    [(keras.callbacks.EarlyStopping(), "no epochs"), (Watcher, "an instance"), (print, "on_log")],
)
def test_what_is_no_callback_is_refused(callback, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.fit(callbacks=[callback])


class Reporting(Counter):
    """Its first episode ends only after the first log row."""

    def step(self, action):
        *outcome, info = super().step(action)
        odd = {"entropy": 7, '=cmd|"a",b\n$x$': 8, "broken": np.nan}
        return *outcome, {"metrics": info["metrics"] | odd} if info else {}


def reporting_vector(num_envs, length, mode):
    return gym.vector.AsyncVectorEnv([lambda: Reporting(length)] * num_envs, context="fork", autoreset_mode=mode)


@pytest.mark.parametrize(
    ("env", "env_args", "workers"),
    [("Reporting", {}, 0), ("Reporting", {}, 1)]
    + [("reporting_vector", {"mode": mode}, 0) for mode in ("SameStep", "NextStep")],
)
def test_a_python_environments_metrics_become_curves(env, env_args, workers, cli):
    given = TEN_ITERATIONS | {"steps": 512, "workers": workers, "eval_every": 512}
    run = tfrl.fit("ppo", f"{__name__}:{env}", env_args=env_args | {"length": 40}, out="run", **given)
    rows = rows_of("run")
    assert [row["length"] for row in rows] == ["", "40", "40", "40"] and rows[-1]["eval_length"] == "40"
    assert rows[-1]["env_entropy"] == "7" != rows[-1]["entropy"] and "broken" not in rows[-1]
    assert rows[-1]['env_=cmd|"a",b $x$'] == "8" and run.result["metrics"]["length"] == 40
    assert [one.value for one in EventAccumulator("run/tensorboard").Reload().Scalars("length")] == [40] * 3
    assert cli("plot", "run", "--metric", "length", "--json").json["curves"][0]["runs"] == 1


def test_a_column_that_came_late_survives_a_resume():
    log = MetricLog(Path(), 0)
    log.write(1, {"rew": 1})
    log.write(2, {"rew": 2, "late": 5})
    log.write(3, {"rew": 3})
    log.close()
    log = MetricLog(Path(), 2)
    log.write(3, {"later": 6, "rew": 4})
    log.close()
    assert Path("metrics.csv").read_text() == "step,rew,late,later\n1,1,,\n2,2,5,\n3,4,,6\n"
