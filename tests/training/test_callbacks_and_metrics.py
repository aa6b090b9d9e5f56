"""Callbacks, `keep_best`, and the environment's metrics as curves."""

import csv
import json
from pathlib import Path

import gymnasium as gym
import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl
from tests.python_envs import Counter
from tests.support import SMALL, checkpoint_paths, interrupted
from tfrl.testing.contract import differing, final_arrays
from tfrl.training import loop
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
    assert list(steps) == [384, 768, 1152] and heard["checkpoint"] == [1280]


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


def test_keep_best_is_the_runs_policy_everywhere_and_survives_an_interruption(monkeypatch):
    """Periodic evaluations are rigged to peak at step 512."""
    evaluate, peak = loop.RunLoop._evaluate, {}

    def rigged(run_loop):
        with monkeypatch.context() as patch:
            scores = np.array([-abs(run_loop.env_steps - 512.0)])
            patch.setattr(loop, "evaluate", lambda *_: loop.Evaluation(scores, {}, 0))
            if run_loop.env_steps == 512:
                peak.update(run_loop._policy(inputs))
            return evaluate(run_loop)

    inputs = {"observation": np.float32([[0.1, 0.2, -0.1, 0.3]])}
    monkeypatch.setattr(loop.RunLoop, "_evaluate", rigged)
    settings = TEN_ITERATIONS | {"keep_best": True, "learning_rate": 0.01}
    run = tfrl.fit(out="whole", **settings)
    assert (run.result["best_step"], run.result["env_steps"]) == (512, 1280)
    assert len(read_metric(run.path, "eval_return")[0]) == 10
    np.testing.assert_array_equal(run.policy(inputs)["scores"], peak["scores"])
    assert run.mean_return == run.evaluate(4)["mean_return"] > 0  # of real episodes, and not the rigged ones
    arrays = final_arrays("whole")
    assert not np.array_equal(*(arrays[f"{at}actor/network/dense_0/kernel"] for at in ("", "best/")))
    version = run.export("model", formats=["onnx"])
    assert json.loads((version / "manifest.json").read_text())["env_steps"] == 512
    interrupted(lambda: tfrl.fit(out="broken", **settings), at_step=768)
    assert differing(final_arrays(tfrl.load_run("broken").resume().path), arrays) == []


def test_periodic_evaluations_play_other_episodes_than_the_final_one():
    class Noting(Counter):
        def reset(self, *, seed=None, options=None):
            noted.append(seed)
            return super().reset()

    class AtEnd(tfrl.Callback):
        def on_checkpoint(self, path):
            chosen_on.extend(noted)
            noted.clear()

    noted, chosen_on = [], []
    tfrl.fit("ppo", Noting, keep_best=True, callbacks=[AtEnd()], **TEN_ITERATIONS)
    scored_on = set(noted) - {0, None}  # making a copy resets it with 0
    assert len(scored_on) == 4 and scored_on.isdisjoint(chosen_on)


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
