"""Atomic versions, rollout guards and quantisation."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnxruntime.quantization import quantize_dynamic

import tfrl
from tests.support import ALL_FORMATS, SMALL, start_python
from tfrl.export.checks.audit import audit_version
from tfrl.export.formats import onnx_format
from tfrl.export.formats.table import open_format
from tfrl.export.publishing import publish, staging
from tfrl.runtime.manifest import versions

# Before each file operation, what is on disk is what a kill at that moment would leave. The second export is killed.
WATCHED_EXPORT = """
import json, os, signal, sys, tfrl
run, looks, busy = tfrl.load_run(sys.argv[1]), [], []

def look(event, arguments):
    if event.startswith(("open", "os.", "shutil.")) and not busy and os.path.isdir("model"):
        busy.append(True)
        for name in filter(str.isdigit, os.listdir("model")):
            listed = json.load(open(f"model/{name}/manifest.json"))["hashes"]
            assert all(os.path.exists(f"model/{name}/{file}") for file in listed)
        looks.append(event)
        busy.clear()
        if event == "os.rename" and str(arguments[1]).endswith("model/2"):
            print(len(looks), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(look)
run.export("model")
run.export("model")
"""


def test_a_kill_at_any_point_leaves_no_incomplete_version(cartpole):
    process = start_python("-c", WATCHED_EXPORT, cartpole.path)
    out, err = process.communicate()
    assert process.returncode == -signal.SIGKILL, err
    assert int(out) > 50
    assert list(versions(Path("model"))) == [1]
    assert audit_version(Path("model/1"))["savedmodel"]["status"] == "ok"
    (leftover,) = Path("model").glob(".staging-*")
    os.utime(leftover, (0, 0))
    assert cartpole.export("model").name == "2"
    assert not leftover.exists()


@pytest.mark.slow
def test_two_exporters_at_once_get_two_whole_versions(cartpole):
    processes = [start_python("-m", "tfrl.export", cartpole.path, "--out", "model", "--json") for _ in range(2)]
    outputs = [process.communicate() for process in processes]
    published = {json.loads(out)["version"] for out, _ in outputs}
    assert published == {"model/1", "model/2"}
    assert all(audit_version(Path(version)) for version in published)
    first_words = [line.split()[0] for line in outputs[0][1].splitlines()]
    assert first_words == ["Playing", "Writing", "Writing", "verified", "onnx", "savedmodel"]  # no noise


def test_racing_publishers_each_follow_the_version_that_they_checked():
    Path("model/007").mkdir(parents=True)

    def publish_one(_):
        checked = []
        with staging(Path("model")) as folder:
            (folder / "content").write_text("x")
            return int(publish(folder, checked.append).name), int(checked[-1].name)

    with ThreadPoolExecutor(16) as pool:
        assert sorted(pool.map(publish_one, range(64))) == [(number + 1, number) for number in range(7, 71)]


def test_a_changed_signature_or_a_dropped_savedmodel_needs_force(cartpole, pendulum, cli):
    cartpole.export("model")
    for arguments, message in [
        ([pendulum.path], "observation from float32[batch, 4] to float32[batch, 3]"),
        ([cartpole.path, "--batch-size", 1], "to int64[1]"),
        ([cartpole.path, "--format", "onnx"], "has a SavedModel"),
    ]:
        finished = cli("export", *arguments, "--out", "model")
        assert finished.status == 1
        assert message in finished.err
    assert [path.name for path in Path("model").iterdir()] == ["1"]
    assert (
        cli("export", pendulum.path, "--out", "model", "--format", "onnx", "--force", "--json").json["version"]
        == "model/2"
    )
    assert "is a version" in cli("export", pendulum.path, "--out", "model/2").err


def test_another_agent_or_other_action_bounds_need_force(team, pendulum, cli):
    team.export("member", formats=["onnx"], agent="agent_2")
    assert (
        "the agents from agent_2 to agent_10" in cli("export", team.path, "--out", "member", "--agent", "agent_10").err
    )
    Path("unit.py").write_text(
        "import gymnasium as gym\ndef make(): return gym.wrappers.RescaleAction(gym.make('Pendulum-v1'), 0, 1)"
    )
    version = pendulum.export("model", formats=["onnx"])
    assert "the environment takes 0.0 to 1.0" in cli("evaluate", version, "--env", "unit.py:make").err
    with pytest.raises(tfrl.VerificationError, match=r"bounds of action from -2\.0 to 2\.0 to 0"):
        tfrl.fit("ppo", "unit.py:make", steps=1, eval_episodes=1).export("model", fallback=0.5)


def test_against_refuses_only_a_clearly_worse_policy(cartpole, cartpole_version, cli):
    weak = tfrl.fit(steps=1, **SMALL)
    flags = ["--out", "model", "--format", "onnx", "--against"]
    refused = cli("export", weak.path, *flags, cartpole_version)
    assert refused.status == 1
    assert "on the same 100 episodes" in refused.err
    assert not versions(Path("model"))
    assert cli("export", weak.path, *flags, cartpole_version, "--tolerance", 1).status == 0
    assert "Against version 1" in cli("export", cartpole.path, *flags, "model").err


@pytest.mark.parametrize("kind", ["float16", "int8"])
@pytest.mark.parametrize("fixture", ["pendulum", "masked", "team"])
def test_quantised_files_keep_their_interface_and_their_return(fixture, kind, request):
    run = request.getfixturevalue(fixture)
    version = run.export("model", formats=ALL_FORMATS, quantize=kind)
    manifest = json.loads((version / "manifest.json").read_text())
    with np.load(version / "test_vectors.npz") as vectors:
        inputs = {name: vectors[name] for name in run.policy.contract.inputs}
    expected = run.policy(inputs)
    for name in ("onnx", "litert"):
        before = manifest["verification"][name]
        after = before["quantized"]
        assert after["mean_return"] >= after["policy_mean_return"] - 0.05 * abs(after["policy_mean_return"])
        assert fixture != "pendulum" or after["bytes"] < 0.7 * before["bytes"]
        file = open_format(version, name)
        together, alone = file(inputs), file({tensor: values[:1] for tensor, values in inputs.items()})
        for tensor, values in together.items():
            assert values.dtype == expected[tensor].dtype
            np.testing.assert_allclose(alone[tensor], values[:1], atol=1e-5)

    # The kernels are narrow, and the normaliser is stored to the last bit.
    assert kind in {
        onnx.numpy_helper.to_array(item).dtype.name for item in onnx.load(version / "model.onnx").graph.initializer
    }
    assert kind in {
        np.dtype(item["dtype"]).name for item in Interpreter(str(version / "model.tflite")).get_tensor_details()
    }
    for file_name in ("model.onnx", "model.tflite"):
        assert run.model.encoder.moments.inverse_std.numpy().tobytes() in (version / file_name).read_bytes()


def test_a_quantisation_that_loses_return_is_refused_unless_tolerated(pendulum, monkeypatch, cli):
    quantize = onnx_format.quantize

    def calibrate_badly(path, kind, calibration):
        quantize(path, kind, [{"observation": calibration[0]["observation"][:1]}])

    monkeypatch.setattr(onnx_format, "quantize", calibrate_badly)
    flags = [pendulum.path, "--out", "model", "--format", "onnx", "--quantize", "int8"]
    refused = cli("export", *flags)
    assert refused.status == 1
    assert "its return falls" in refused.err
    assert not versions(Path("model"))
    assert cli("export", *flags, "--tolerance", 20, "--force", "rare").status == 0


def test_dynamic_quantisation_would_be_refused(pendulum, monkeypatch):
    monkeypatch.setattr(onnx_format, "quantize", lambda path, *_: quantize_dynamic(path, path))
    with pytest.raises(tfrl.VerificationError, match="depend on the rest of their batch"):
        pendulum.export("model", formats=["onnx"], quantize="int8")
