"""The run folder and the run loop."""

import csv
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl
from tests.python_envs import Counter
from tests.support import ROOT, SMALL, checkpoint_paths, interrupted, run_python, start_python
from tfrl.experiments import folder
from tfrl.experiments.origin import env_args_of
from tfrl.testing.contract import differing, final_arrays


def rows_of(run_path):
    with Path(run_path, "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def test_defaults_solve_cartpole_and_pendulum(cartpole, pendulum):
    assert cartpole.evaluate(episodes=32, seed=7)["mean_return"] >= 475
    assert pendulum.evaluate(episodes=100, seed=7)["mean_return"] >= -200


def test_the_folder_holds_the_config_versions_and_metrics(cartpole):
    config = yaml.safe_load((cartpole.path / "config.yaml").read_text())
    assert (config["algo"], config["env"], config["seed"], config["settings"]["gamma"]) == (
        "ppo",
        "CartPole-v1",
        11,
        0.99,
    )
    assert {"python", "tfrl", "tensorflow", "keras"} < set(
        json.loads((cartpole.path / "run.json").read_text())["versions"]
    )
    events = EventAccumulator(str(cartpole.path / "tensorboard")).Reload()
    last = rows_of(cartpole.path)[-1]
    assert int(last["step"]) == cartpole.result["env_steps"]
    for tag in ("pg_loss", "vl_loss", "100rew"):
        assert events.Scalars(tag)[-1].value == pytest.approx(float(last[tag]))
    assert events.Scalars("rew")


@pytest.mark.slow
def test_sigterm_halfway_then_a_new_process_equals_the_unbroken_run():
    flags = ["--env", "Pendulum-v1", "--steps", 200_000, "--set", "eval_episodes=2"]
    process = start_python("-m", "tfrl.train", *flags, "--out", "brök en")
    while process.poll() is None and not (Path("brök en/metrics.csv").exists() and len(rows_of("brök en")) > 40):
        time.sleep(0.01)
    process.send_signal(signal.SIGTERM)
    _, err = process.communicate()
    assert process.returncode == 143
    assert "--resume 'brök en'" in err
    assert 50_000 < int(checkpoint_paths("brök en")[0].stem) < 190_000

    out, err = run_python("-m", "tfrl.train", "--resume", "brök en", "--json")
    whole = tfrl.fit("ppo", "Pendulum-v1", steps=200_000, eval_episodes=2)
    assert differing(final_arrays("brök en"), final_arrays(whole.path)) == []
    assert json.loads(out)["mean_return"] == whole.mean_return
    for resumed, unbroken in zip(rows_of("brök en"), rows_of(whole.path), strict=True):
        assert resumed | {"steps_per_second": ""} == unbroken | {"steps_per_second": ""}
    # Plain lines, and nothing from TensorFlow.
    assert [line for line in err.splitlines() if not line.startswith("Resuming") and " steps" not in line] == []
    assert "\x1b" not in err


@pytest.mark.slow
def test_a_terminal_gets_a_bar():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "tfrl.train", "--steps", "20000", "--set", "eval_episodes=1"]
    process = subprocess.Popen(command, stderr=terminal, env=os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):  # the end of a pseudo-terminal
        while True:
            shown += os.read(screen, 4096)
    assert process.wait() == 0
    assert all(part in shown.decode() for part in ("━", "100%", "return", "/s", "left"))


def test_a_host_run_resumes_and_a_finished_one_extends():
    interrupted(lambda: tfrl.fit("ppo", Counter, steps=1280, out="run", **SMALL), at_step=640)
    assert tfrl.load_run("run").mean_return is None
    assert tfrl.load_run("run").resume(steps=2560).result["env_steps"] == 2560
    assert [int(row["step"]) for row in rows_of("run")] == list(range(128, 2561, 128))
    assert {row["rew"] for row in rows_of("run")} == {"3"}  # no half episode was carried over
    with pytest.raises(tfrl.InputError, match="has done 2,560"):
        tfrl.load_run("run").resume(steps=100)
    assert tfrl.load_run("run").config.steps == 2560


def test_a_damaged_newest_checkpoint_falls_back_on_the_one_before(capfd):
    run = tfrl.fit(steps=1280, checkpoint_seconds=1e9, **SMALL)
    whole, rows = final_arrays(run.path), len(rows_of(run.path))
    newest = checkpoint_paths(run.path)[0]
    newest.write_bytes(newest.read_bytes()[:-100])
    with pytest.raises(tfrl.InputError, match="lost its final checkpoint"):
        run.export()
    run.resume()
    assert "is damaged" in capfd.readouterr().err
    assert differing(final_arrays(run.path), whole) == []
    assert len(rows_of(run.path)) == rows


def test_an_existing_run_or_folder_is_never_overwritten(cartpole, cli):
    before = final_arrays(cartpole.path)
    Path("notes").mkdir()
    Path("notes/todo.txt").write_text("mine")
    assert "--resume" in cli("train", "--out", cartpole.path).err
    assert cli("train", "--out", "notes").status == 2
    assert differing(before, final_arrays(cartpole.path)) == []
    assert [path.name for path in Path("notes").iterdir()] == ["todo.txt"]


def test_two_trainers_cannot_share_a_run(cartpole):
    with folder.locked(cartpole.path), pytest.raises(tfrl.InputError, match="Another process"):
        cartpole.resume()


def test_init_starts_from_the_weights_and_normaliser(cartpole):
    tuned = tfrl.fit(init=cartpole, steps=2048, learning_rate=0.0, eval_episodes=4)
    before, after = final_arrays(cartpole.path), final_arrays(tuned.path)
    assert not [name for name in differing(before, after) if name.startswith(("actor/", "critic/"))]
    assert (after["normalizer/count"] == before["normalizer/count"] + 2048).all()
    assert after["actor_optimizer/steps"] == 16
    assert tuned.mean_return == 500
    with pytest.raises(tfrl.InputError, match="does not fit"):
        tfrl.fit(init=cartpole, hidden=[8])
    with pytest.raises(tfrl.InputError, match=r"float32\[4\].*float32\[3\]"):
        tfrl.fit(env="Pendulum-v1", init=cartpole)


@pytest.mark.parametrize("sampled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_training_stops_at_the_target_return(sampled):
    run = tfrl.fit(target_return=150, eval_every=20_480, eval_episodes=8, eval_sampled=sampled, gae=sampled)
    scores = [float(row["eval_return"]) for row in rows_of(run.path) if row["eval_return"]]
    assert run.result["env_steps"] < run.config.steps / 2
    assert scores[-1] >= 150 > max(scores[:-1], default=0)


@pytest.mark.parametrize("field", ["observation", pytest.param("reward", marks=pytest.mark.slow)])
def test_non_finite_data_names_the_field_and_step_and_keeps_a_checkpoint(field, cli):
    flags = [f"--set={name}={value}" for name, value in (SMALL | {"checkpoint_seconds": 0}).items()]
    env = ["--env", "tests.python_envs:Counter", "--env-arg", "broken_at=37", "--env-arg", f"broken={field}"]
    finished = cli("train", *env, *flags, "--steps", 1000, "--out", "run")
    assert finished.status == 1
    assert f"inf in {field} at step 37" in finished.err
    assert checkpoint_paths("run")[0].stem == "128"
    assert all(np.isfinite(values).all() for values in final_arrays("run").values())


def test_divergence_stops_training():
    with pytest.raises(tfrl.TrainingError, match="diverged"):
        tfrl.fit(steps=2000, learning_rate=1e30, activation="relu", out="run", **SMALL)
    assert all(np.isfinite(values).all() for values in final_arrays("run").values())


@pytest.mark.slow
def test_endless_episodes_are_capped_and_json_stays_clean(cli):
    flags = [f"--set={name}={value}" for name, value in (SMALL | {"eval_episodes": 100}).items()]
    finished = cli(
        "train", "--env", "tests.python_envs:Counter", "--env-arg", "length=-1", "--steps", 1, "--json", *flags
    )
    assert "were capped" in finished.err
    assert finished.json["mean_return"] == 10_000
    assert finished.json["capped_episodes"] == finished.json["episodes"] < 100


def test_a_lambda_has_to_be_named_again():
    run = tfrl.fit("ppo", lambda: Counter(4), steps=1, **SMALL)
    assert run.result["metrics"] == {"length": 4}
    with pytest.raises(tfrl.InputError, match=r"--env file\.py:NAME"):
        tfrl.load_run(run.path).evaluate()
    assert tfrl.load_run(run.path, env=Counter).evaluate(2)["mean_return"] == 3


def test_an_environment_that_is_named_again_keeps_its_arguments(cli):
    Path("old.py").write_text(
        "from tests.python_envs import Counter\ndef make(length=2, cap=0): return Counter(length)"
    )
    Path("c.yaml").write_text("env: old.py:make\nenv_args: {length: 7, cap: .inf}")
    assert tfrl.fit(config="c.yaml", env="old.py:make", steps=1, out="run", **SMALL).mean_return == 7
    Path("old.py").rename("new.py")
    assert cli("train", "--resume", "run", "--env", "new.py:make", "--json").json["mean_return"] == 7
    assert "use --init" in cli("train", "--resume", "run", "--env", "CartPole-v1").err
    version = tfrl.load_run("run", env_args={"length": 4}).export(formats=["onnx"], force="return")
    manifest = tfrl.load_policy(version).manifest
    assert (manifest["env"], env_args_of(manifest)) == ("new.py:make", {"length": 7, "cap": np.inf})
    assert manifest["verified_on"]["env_args"]["length"] == 4


@pytest.mark.parametrize("name", ["config.yaml", "run.json", "checkpoint"])
def test_a_newer_format_is_refused(name, cartpole, cli):
    shutil.copytree(cartpole.path, "run")
    if name == "checkpoint":
        np.savez("run/checkpoints/999999.npz", format_version=99)
    else:
        path = Path("run", name)
        path.write_text(re.sub(r'(format_version"?: )\d+', r"\g<1>99", path.read_text()))
    finished = cli("evaluate", "run")
    assert finished.status == 2
    assert "Upgrade tfrl" in finished.err
