"""Verification, and what a version holds."""

import copy
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrl
from tests.export import faults
from tests.export.faults import RANDOM_WEIGHTS
from tests.support import ALL_FORMATS, SMALL
from tfrl.export.checks.comparison import compare
from tfrl.export.formats import savedmodel_format
from tfrl.export.formats.table import open_format
from tfrl.specs import spaces
from tfrl.specs.contract import Contract
from tfrl.specs.env import EnvSpec


@pytest.fixture(scope="module")
def stacked(tmp_path_factory):
    return tfrl.fit(
        "ppo", "tests.python_envs:Recall", frame_stack=2, steps=1, out=tmp_path_factory.mktemp("run"), **SMALL
    )


@pytest.fixture(scope="module")
def rate_limited(tmp_path_factory):
    return tfrl.fit(
        "ppo", "Pendulum-v1", max_action_change=2, steps=2048, eval_episodes=1, out=tmp_path_factory.mktemp("limited")
    )


@pytest.mark.parametrize(
    ("fixture", "fault", "name"),
    [
        *(
            ("pendulum", fault, name)
            for fault in (faults.weight_changed, faults.normaliser_dropped, faults.rescaling_dropped)
            for name in ALL_FORMATS
        ),
        ("cartpole", faults.weight_changed, "onnx"),
        ("cartpole", faults.rows_mixed, "onnx"),
        ("pendulum", faults.clipping_dropped, "onnx"),
        ("pendulum", faults.bounds_swapped, "onnx"),
        ("masked", faults.mask_ignored, "onnx"),
        ("stacked", faults.state_not_fed_back, "onnx"),
        *(
            ("rate_limited", fault, "onnx")
            for fault in (faults.bounds_unchecked, faults.held_without_end, faults.other_safe_action)
        ),
    ],
)
def test_a_wrong_file_is_refused_and_nothing_is_published(fixture, fault, name, request, cli):
    run = request.getfixturevalue(fixture)
    with faults.writing_wrongly(name, fault, run):
        finished = cli("export", run.path, "--out", "model", "--format", name)
    assert finished.status == 1
    assert f"The {name} file failed verification" in finished.err
    assert not list(Path("model").iterdir())


def test_a_savedmodel_that_only_python_can_load_is_refused(cartpole, monkeypatch):
    def save_keras_layers(function, folder, description, extend):
        module = tf.Module()
        module.actor, module.statistics = cartpole.agent.actor, cartpole.model.encoder
        tf.saved_model.save(module, str(folder), signatures=function.get_concrete_function())

    monkeypatch.setattr(savedmodel_format, "save", save_keras_layers)
    with pytest.raises(tfrl.VerificationError, match=r"savedmodel file failed.*cannot run in a Session"):
        cartpole.export("model", formats=["savedmodel"])


@pytest.mark.parametrize(("gap", "accepted"), [(1e-6, True), (1e-2, False)])
def test_another_action_passes_only_on_a_near_tie(gap, accepted):
    contract = Contract(EnvSpec(spaces.box(0, 1, (1,)), spaces.discrete(2)))
    expected = {"action": np.array([0]), "valid": np.float32([1]), "scores": np.float32([[1, 1 - gap]])}
    if accepted:
        assert compare(contract, expected, expected | {"action": np.array([1])}).near_ties == 1
    else:
        with pytest.raises(tfrl.VerificationError, match="another action"):
            compare(contract, expected, expected | {"action": np.array([1])})


def test_a_version_holds_its_files_and_records_its_verification(cartpole_version):
    manifest = json.loads((cartpole_version / "manifest.json").read_text())
    files = {"model.onnx", "model.tflite", "saved_model.pb", "test_vectors.npz", "variables/variables.index"}
    assert files | {"assets.extra/tf_serving_warmup_requests"} <= set(manifest["hashes"])
    assert (manifest["format_version"], manifest["algo"], manifest["env"]) == (3, "ppo", "CartPole-v1")
    for name in ALL_FORMATS:
        finding = manifest["verification"][name]
        assert finding["max_error"] < 1e-5
        assert finding["mean_return"] >= 475
        assert {1, 2, 4, 33} <= set(finding["batch_sizes"])
    for path in cartpole_version.rglob("*.*"):
        assert path.is_dir() or str(cartpole_version.parent.parent).encode() not in path.read_bytes()


def test_graphs_have_a_free_batch_and_only_plain_operations(cartpole_version):
    graph = onnx.load(cartpole_version / "model.onnx").graph
    assert {value.type.tensor_type.shape.dim[0].dim_param for value in (*graph.input, *graph.output)} == {"batch"}
    assert not [node.op_type for node in graph.node if "Random" in node.op_type or node.domain]
    ops = {op["op_name"] for op in Interpreter(str(cartpole_version / "model.tflite"))._get_ops_details()}
    assert "FULLY_CONNECTED" in ops
    assert not [op for op in ops if op.startswith("Flex") or op == "CUSTOM"]


@pytest.mark.parametrize("fixture", ["cartpole", "masked", "pendulum"])
def test_formats_agree_and_a_nan_row_disturbs_no_other(fixture, request):
    run, rng = request.getfixturevalue(fixture), np.random.default_rng(1)
    version = (
        run.export("model", formats=ALL_FORMATS)
        if fixture == "pendulum"
        else request.getfixturevalue(f"{fixture}_version")
    )
    inputs = {
        name: rng.uniform(-0.4, 0.4, (200, *info.shape)).astype(np.float32)
        for name, info in run.policy.contract.inputs.items()
    }
    if run.spec.masked:
        inputs["action_mask"] = rng.permuted(np.tile(np.float32([0, 1, 0, 3]), (200, 1)), axis=1)
    spoiled = copy.deepcopy(inputs)
    spoiled["observation"][3, 1] = np.nan
    others, reference = np.arange(200) != 3, open_format(version, "onnx")(inputs)
    for name in ALL_FORMATS:
        file = open_format(version, name)
        clean, outputs = file(inputs), file(spoiled)
        assert outputs["valid"].tolist() == others.tolist()
        fallback = np.flatnonzero(inputs["action_mask"][3])[0] if run.spec.masked else 0
        assert outputs["action"][3] == fallback
        for tensor, values in clean.items():
            assert (np.abs(values - reference[tensor]) <= 1e-5 * np.maximum(1, np.abs(values))).all()
            assert np.array_equal(outputs[tensor][others], values[others])
            assert np.isfinite(outputs[tensor]).all()


def test_the_only_legal_action_is_taken_however_bad_and_none_is_invalid(masked):
    run = tfrl.load_run(masked.path)
    run.agent.actor.weights[-1].assign([0, -1e10, 0, 5])
    version = run.export("model", formats=ALL_FORMATS, force=RANDOM_WEIGHTS)
    inputs = {"observation": np.zeros((2, 3), np.float32), "action_mask": np.float32([[0, 1, 0, 0], [0, 0, 0, 0]])}
    for name in ALL_FORMATS:
        outputs = open_format(version, name)(inputs)
        assert (outputs["action"].tolist(), outputs["valid"].tolist()) == ([1, 0], [1, 0])


def test_static_shapes(masked, masked_version):
    version = masked.export("model", formats=ALL_FORMATS, batch_size=3)
    graph = onnx.load(version / "model.onnx").graph
    assert {value.type.tensor_type.shape.dim[0].dim_value for value in (*graph.input, *graph.output)} == {3}
    assert {
        detail["shape_signature"][0] for detail in Interpreter(str(version / "model.tflite")).get_input_details()
    } == {3}
    observations, masks = np.random.default_rng(0).normal(size=(7, 3)), np.eye(4)[np.arange(7) % 4] + np.eye(4)[0]
    expected = tfrl.load_policy(masked_version).act(observations, masks).tolist()
    for name in ("onnx", "litert"):
        assert tfrl.load_policy(version, format=name).act(observations, masks).tolist() == expected


def test_a_manifest_never_chooses_code_to_run(cli):
    Path("mine.py").write_text("from tests.python_envs import Counter\ndef make(length): return Counter(length)")
    version = tfrl.fit("ppo", "mine.py:make", env_args={"length": 7}, steps=1, **SMALL).export(formats=["savedmodel"])
    assert json.loads((version / "manifest.json").read_text())["env"] == "mine.py:make"
    refused = cli("evaluate", version)
    assert refused.status == 2
    assert "--env mine.py:make" in refused.err
    assert cli("evaluate", version, "--env", "mine.py:make", "--json").json["mean_return"] == 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--format", "tflite"], "litert"),
        (["--quantize", "int4"], "Did you mean 'int8'"),
        (["--quantize", "int8", "--format", "savedmodel"], "never quantised"),
        (["--agent", "one"], "not a team's"),
        (["--tolerance", "nan"], "share of the return"),
        (["--against", "missing"], "does not exist"),
        (["--env", "Acrobot-v1"], "float32[6]"),
    ],
)
def test_bad_export_flags(flags, message, cartpole, cli):
    finished = cli("export", cartpole.path, *flags)
    assert finished.status == 2
    assert message in finished.err
    assert not list(Path().iterdir())


def test_an_export_loads_its_savedmodel_once(cartpole, monkeypatch):
    load, loads = tf.compat.v1.saved_model.load, []
    monkeypatch.setattr(tf.compat.v1.saved_model, "load", lambda *arguments: loads.append(1) or load(*arguments))
    cartpole.export(formats=["savedmodel"], episodes=1)
    assert loads == [1]
