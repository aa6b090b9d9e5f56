"""Groups of seeds, and the child processes that train them."""

import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import tfrl
from tests.support import SMALL, checkpoint_paths, start_python
from tfrl.experiments.children import Child
from tfrl.experiments.intervals import interquartile_mean, interval
from tfrl.support.text import say_once
from tfrl.testing.contract import differing, final_arrays


def test_a_child_behind_a_redirector_trains_and_then_saves_when_asked_to_stop(monkeypatch):
    """As in a virtual environment on Windows, whose python.exe starts the real one and passes on no signal."""
    (redirector := Path("python").resolve()).write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    redirector.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(redirector))
    child, log = Child(["--steps", 10**9, "--set", "log_every=1", "--out", "run"]), Path("run/metrics.csv")
    while child.process.poll() is None and not (log.exists() and log.read_text().count("\n") > 2):
        time.sleep(0.2)
    child.stop()
    assert child.process.wait(60) == 128 + signal.SIGTERM
    child.close()
    assert int(checkpoint_paths("run")[0].stem) > 0


slow = pytest.mark.slow


def test_the_interquartile_mean_drops_the_outer_quarters_and_its_interval_holds_it():
    scores = np.array([-1000, 1, 2, 3, 4, 5, 6, 1000.0])
    low, high = interval(scores)
    assert low < interquartile_mean(scores) == 3.5 < high


def test_seeds_are_ordinary_runs_and_their_group_resumes(cli):
    flags = [f"--set={name}={value}" for name, value in SMALL.items()]
    summary = cli("train", "--seeds", "1,4-5", "--steps", 256, *flags, "--out", "group", "--json").json
    assert [one["seed"] for one in summary["runs"]] == [1, 4, 5]
    assert summary["interval"][0] <= summary["interquartile_mean"] <= summary["interval"][1]
    assert differing(final_arrays("group/seed-1"), final_arrays("group/seed-4"))
    assert tfrl.load_run("group/seed-4").export(formats=["onnx"]).is_dir()
    Path("group/seed-5/result.json").unlink()
    assert "Training 1 seeds" in (resumed := cli("train", "--resume", "group", "--json")).err
    assert resumed.json == summary
    assert "only be raised" in cli("train", "--resume", "group", "--steps", 5).err


@slow
@pytest.mark.parametrize("command", [["train", "--seeds", "0-1"], ["tune", "--trials", 1, "--confirm", 0]])
def test_a_refused_group_or_study_leaves_its_folder_free(cli, command):
    flags = [*command, "--steps", 64, "--set", "eval_episodes=1", "--env", "Pendulum-v1", "--out", "out"]
    assert cli(*flags, "--algo", "dqn").status == 2
    finished = cli(*flags, "--algo", "ddpg")
    assert finished.status == 0 and "warmup_steps" in finished.err, finished.err
    say_once.cache_clear()


@slow
def test_seeds_save_and_stop_when_their_command_is_killed():
    command = start_python("-m", "tfrl.train", "--seeds", 0, "--steps", 10**9, "--out", "group")
    while not Path("group/seed-0/metrics.csv").exists():
        assert command.poll() is None, command.stderr.read()
        time.sleep(0.1)
    command.kill()
    with FileLock("group/seed-0/.lock", timeout=60):
        assert tfrl.load_run("group/seed-0").config.steps == 10**9
