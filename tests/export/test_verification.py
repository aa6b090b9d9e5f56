"""Verification refuses no right file, misses no wrong step, and says what it doubts."""

import itertools
import json
import logging
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import onnx
import pytest
import tensorflow as tf

import tfrl
from tests.export import awkward
from tests.export.faults import RANDOM_WEIGHTS, randomize
from tests.python_envs import Counter
from tests.support import ALL_FORMATS, ROOT, SMALL
from tfrl.export.checks.returns import ReturnJudge
from tfrl.export.checks.verification import Verifier
from tfrl.export.formats import onnx_format, savedmodel_format
from tfrl.learning.extremes import InputExtremes
from tfrl.specs import spaces
from tfrl.specs.contract import Contract
from tfrl.specs.env import EnvSpec
from tfrl.support.text import Reminder
from tfrl.training.evaluation import evaluate

PENDULUMS = """
import gymnasium as gym
def bare(): return gym.make("Pendulum-v1")
def wrapped(): return gym.wrappers.TransformObservation(bare(), lambda seen: -seen, None)
"""


@pytest.mark.parametrize("env", [awkward.FixedStart, awkward.NearTies, awkward.UnseededNoise])
def test_right_files_of_awkward_tasks_pass_with_and_without_quantisation(env):
    run = tfrl.fit("ppo", env, steps=1, **SMALL)
    for seed in range(3):
        randomize(run, seed)
        assert run.export(f"model{seed}", formats=["onnx"], quantize="int8", force=RANDOM_WEIGHTS).name == "1"


def test_one_wrong_step_among_thousands_is_found(cartpole):
    contract, calls = cartpole.policy.contract, itertools.count()
    verifier = Verifier(
        cartpole.policy, contract, lambda *given: evaluate(*given[:2], cartpole.env_source.make, given[2], 0)
    )

    def file(inputs):
        outputs = cartpole.policy(inputs)
        if len(inputs["observation"]) == 16 and next(calls) == 333:
            outputs["scores"] = outputs["scores"] + np.eye(16, 2, dtype=np.float32)
        return outputs

    with pytest.raises(tfrl.VerificationError, match="in its own episodes, scores differs"):
        verifier.check_exact(file)


@pytest.mark.parametrize(
    ("loss", "spread", "verdict", "episodes"),
    [(3, 0, False, 100), (10, 1, True, 100), (12, 30, True, 400), (0, 30, False, None)],
)
def test_a_loss_counts_beyond_the_tolerance_and_doubt_leads_to_more_episodes(loss, spread, verdict, episodes):
    contract, rng = Contract(EnvSpec(spaces.box(0, 1, (1,)), spaces.discrete(2))), np.random.default_rng(1)

    def play(mean, _, count):
        return SimpleNamespace(returns=rng.normal(mean, spread, count), repeats=0)

    judge = ReturnJudge(play, {"observation": np.zeros((1, 1), np.float32)}, contract, None)
    found = [judge.against((100, contract))((100 - loss, contract), 0.05) for _ in range(1 if episodes else 50)]
    assert {one.is_worse for one in found} == {verdict}
    assert {len(one.after) for one in found} >= ({episodes} if episodes else {100, 400})


def test_a_ruined_quantisation_is_refused_from_a_fixed_start_too(pendulum, monkeypatch):
    class Hanging(gym.envs.classic_control.PendulumEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=4)

    quantize = onnx_format.quantize
    monkeypatch.setattr(
        onnx_format, "quantize", lambda path, kind, _: quantize(path, kind, [{"observation": np.float32([[1, 0, 0]])}])
    )
    run = tfrl.load_run(pendulum.path, lambda: gym.wrappers.TimeLimit(Hanging(), 200))
    with pytest.raises(tfrl.VerificationError, match=r"its return falls|wrong on rare inputs"):
        run.export("model", formats=["onnx"], quantize="int8", episodes=12)


@pytest.mark.parametrize(("algo", "settings"), [("ppo", {"activation": "relu"}), ("td3", {"warmup_steps": 10**6})])
def test_int8_covers_an_input_that_only_training_met(algo, settings):
    run = tfrl.fit(algo, awkward.Gusts, steps=8192, hidden=[16], eval_episodes=1, workers=0, **settings)
    randomize(run, 0)
    first, last = run.model.head.actor.dense
    first.kernel.assign(-abs(first.kernel.numpy()))
    last.kernel.assign(np.abs(last.kernel.numpy()) / 8)
    gust, calm = (run.policy({"observation": np.float32([[0, value]])})["action"].item() for value in (-4, -1))
    assert gust > calm + 0.2
    force = [*RANDOM_WEIGHTS, "untrained", "exploration"]
    version = run.export("model", formats=["onnx", "litert"], quantize="int8", force=force)
    for name in ("onnx", "litert"):
        assert tfrl.load_policy(version, format=name).act([0, -4]).item() == pytest.approx(gust, abs=0.03)

    quantize = onnx_format.quantize
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(onnx_format, "quantize", lambda path, kind, batches: quantize(path, kind, batches[-4:]))
        with pytest.raises(tfrl.VerificationError, match="wrong on rare inputs: action differs"):
            run.export("clipped", formats=["onnx"], quantize="int8", tolerance=1, force=force)


def test_extremes_keep_whole_rows_for_both_ends_of_each_element():
    extremes = InputExtremes(EnvSpec(spaces.box(-9, 9, (2,)), spaces.discrete(2)))
    assert extremes.arrays() is None
    for rows in ([[1, 5], [3, 0]], [[2, -7], [0, 1]]):
        extremes.update({"observation": tf.constant([rows], tf.float32)})
    assert extremes.arrays()["observation"].tolist() == [[3, 0], [1, 5], [0, 1], [2, -7]]


def test_int8_from_a_run_without_extremes_is_symmetric():
    run = tfrl.load_run(shutil.copytree(ROOT / "tests/fixtures/run", "run"))
    graph = onnx.load(
        run.export("model", formats=["onnx"], quantize="int8", episodes=2, tolerance=1) / "model.onnx"
    ).graph
    stored = {item.name: onnx.numpy_helper.to_array(item) for item in graph.initializer}
    zero_points = [stored[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert not any(getattr(handler, "stream", sys.stderr).closed for handler in logging.root.handlers)
    assert zero_points and all(point.dtype == np.int8 and not point.any() for point in zero_points)  # as TensorRT needs


def test_other_wrappers_are_refused_in_export_and_named_everywhere_else(cli):
    Path("p.py").write_text(PENDULUMS)
    tfrl.fit("ppo", "p.py:wrapped", steps=1, out="run", **SMALL)
    export = ["export", "run", "--env", "p.py:bare", "--format", "onnx", "--out", "model", "--episodes", 1]
    refused = cli(*export)
    assert refused.status == 1 and "trained with the wrappers TransformObservation" in refused.err
    assert cli(*export, "--force").status == 0
    assert "wrappers       TransformObservation" in cli("inspect", "model").out
    for command in (["evaluate", "run", "--episodes", 1], ["evaluate", "model", "--episodes", 1]):
        assert "warning: The policy was trained with the wrappers" in cli(*command, "--env", "p.py:bare").err
        assert "was trained with" not in cli(*command, "--env", "p.py:wrapped").err
    refused = cli("train", "--resume", "run", "--env", "p.py:bare")
    assert refused.status == 2 and "trained with the wrappers" in refused.err


def test_a_return_far_from_the_runs_own_is_reported(pendulum, cli):
    export = ["export", pendulum.path, "--format", "onnx", "--out", "model"]
    assert "warning" not in cli(*export).err
    for command in (export, ["evaluate", pendulum.path, "--episodes", 16], ["evaluate", "model/1", "--episodes", 16]):
        assert "at the end of its training" in cli(*command, "--env-arg", "g=40").err


class Licensed(Counter):
    seats = taken = episodes = 0

    def __init__(self):
        if Licensed.taken == Licensed.seats:
            raise ConnectionError("no seat is free")
        super().__init__()
        Licensed.taken += 1

    def reset(self, **arguments):
        Licensed.episodes += 1
        return super().reset()

    def close(self):
        Licensed.taken -= 1


def test_nothing_opens_more_copies_than_training_did(cli, monkeypatch):
    monkeypatch.setattr(Licensed, "seats", 2)
    run = tfrl.fit("ppo", Licensed, steps=1, **SMALL | {"num_envs": 2})
    version = run.export("model", formats=["onnx"], quantize="int8")
    played = cli("evaluate", version, "--env", f"{__name__}:Licensed", "--episodes", 20, "--json").json
    assert (played["mean_return"], run.evaluate(20)["mean_return"], Licensed.taken) == (3, 3, 0)
    monkeypatch.setattr(Licensed, "seats", 1)
    assert "num_envs=1" in cli("check", f"{__name__}:Licensed", "--steps", 9).out


def test_an_export_reports_progress_and_plays_as_few_episodes_as_asked(cartpole, cli, monkeypatch):
    monkeypatch.setattr(Reminder, "seconds", 0.01)
    said = cli("export", cartpole.path, "--out", "model", "--format", "onnx", "--quantize", "float16", "--episodes", 2)
    assert "Writing and verifying the float16 onnx file" in said.err and "Evaluating: 0 of 2 episodes" in said.err
    finding = json.loads(Path("model/1/manifest.json").read_text())["verification"]["onnx"]
    assert finding["episodes"] == finding["quantized"]["episodes"] == 2


def test_export_and_verify_turn_tf32_off_and_then_back_on(cartpole, cli, monkeypatch):
    call, is_on = savedmodel_format.SessionModel.__call__, tf.config.experimental.tensor_float_32_execution_enabled

    def as_on_a_recent_gpu(model, inputs):
        rounded = {name: np.float32(np.float16(values)) for name, values in inputs.items()} if is_on() else inputs
        return call(model, rounded)

    monkeypatch.setattr(savedmodel_format.SessionModel, "__call__", as_on_a_recent_gpu)
    assert is_on()
    version = cartpole.export("model", formats=["savedmodel"], episodes=1)
    assert is_on() and cli("verify", version).status == 0 and is_on()


def test_every_format_exports_and_verifies_under_a_path_that_looks_like_a_pattern(masked, cli):
    version = masked.export("models [v2]/a\\b*?", formats=ALL_FORMATS)
    assert list(cli("verify", version, "--json").json["formats"]) == list(ALL_FORMATS)
