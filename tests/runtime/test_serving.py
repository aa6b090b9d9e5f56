"""The TF Serving bundle, its configuration, and the clients."""

import csv
import json
import os
import shlex
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.config import model_server_config_pb2

import tfrl
from tests.python_envs import Relay
from tests.support import ROOT, run_python
from tfrl.export.formats.savedmodel_format import WARMUP, SessionModel
from tfrl.export.formats.serving_ops import unsupported_ops
from tfrl.runtime.manifest import versions

both_protocols = pytest.mark.parametrize("scheme", ["http", "grpc"])
OBSERVATIONS = np.random.default_rng(0).normal(0, 0.05, (9, 4))


def model_folder(name, *sources):
    for number, source in enumerate(sources, 1):
        shutil.copytree(source, Path(name, str(number)))
    return name


@pytest.mark.parametrize("fixture", ["cartpole_version", "team_version"])
def test_warm_up_records_parse_officially_and_replay(fixture, request):
    version = request.getfixturevalue(fixture)
    model, records = SessionModel(version), list(tf.data.TFRecordDataset(str(version / WARMUP)).as_numpy_iterator())
    assert 1 <= len(records) <= 1000
    for record in records:
        sent = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in sent.inputs.items()}
        assert set(inputs) == set(model.meta_graph.signature_def[sent.model_spec.signature_name].inputs)
        assert model(inputs, sent.model_spec.signature_name)["valid"].any()
    assert all(len(values) == 1 for values in inputs.values())


def test_the_signature_takes_only_real_inputs_and_can_be_batched(masked_version):
    signatures = SessionModel(masked_version).meta_graph.signature_def
    assert set(signatures["serving_default"].inputs) == {"observation", "action_mask"}
    assert set(signatures["serving_default"].outputs) == {"action", "valid", "scores"}
    for name in ("serving_default", "description"):
        tensors = [*signatures[name].inputs.values(), *signatures[name].outputs.values()]
        assert {tensor.tensor_shape.dim[0].size for tensor in tensors} == {-1}


def test_xla_python_random_and_newer_attributes_are_noticed():
    def nodes_of(function):
        traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([1]))
        return list(traced.graph.as_graph_def().node)

    assert unsupported_ops(nodes_of(tf.function(tf.tanh, jit_compile=True).__call__)) == [
        "a function compiled with XLA"
    ]
    assert unsupported_ops(nodes_of(lambda x: tf.numpy_function(abs, [x], tf.float32))) == ["PyFunc"]
    assert unsupported_ops(nodes_of(lambda x: x + tf.random.uniform([1]))) == ["RandomUniform"]
    nodes = nodes_of(lambda x: tf.tanh(x))
    assert unsupported_ops(nodes) == []
    nodes[1].attr["novelty"].b = True
    assert unsupported_ops(nodes) == ["Tanh with novelty"]


def test_the_config_parses_officially_and_the_printed_request_works(cli, server, cartpole_version, team_version):
    pole = model_folder("my, 'models'/pole", cartpole_version, cartpole_version, cartpole_version)
    team = model_folder("équipe", team_version)
    result = cli("serving-config", pole, f"team={team}", "--pin", "pole:2", "--label", "pole:stable=1", "--json").json
    parsed = text_format.Parse(Path(result["models_config"]).read_text(), model_server_config_pb2.ModelServerConfig())
    first, second = parsed.model_config_list.config
    assert (first.name, first.base_path, first.model_platform) == ("pole", "/models/pole", "tensorflow")
    assert (list(first.model_version_policy.specific.versions), dict(first.version_labels)) == ([1, 2], {"stable": 1})
    assert (second.name, second.model_version_policy.HasField("all")) == ("team", True)

    words = shlex.split(result["docker"])
    mounts = list(csv.reader(word for word in words if word.startswith("type=bind")))
    assert mounts[0] == ["type=bind", f"source={Path(pole).resolve()}", "target=/models/pole", "readonly"]

    server.start(result["docker"])
    assert set(server.models) == {("pole", 1), ("pole", 2), ("team", 1)}
    for command in result["curl"]:
        ours = command.replace("127.0.0.1:8501", server.hosts["http"])
        reply = subprocess.run(ours, shell=True, capture_output=True, check=True)
        assert np.any(json.loads(reply.stdout)["outputs"]["valid"])


def test_a_long_request_is_sent_from_a_file(cli, server):
    lights = ROOT / "saved_models" / "metalight-traffic"
    (command,) = cli("serving-config", lights, "--out", "my 'config'", "--json").json["curl"]
    assert len(command) < 500 and "request.json" in command
    server.load(lights.name, *versions(lights).popitem())
    reply = subprocess.run(command.replace("127.0.0.1:8501", server.hosts["http"]), shell=True, capture_output=True)
    assert np.all(json.loads(reply.stdout)["outputs"]["valid"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pole", "--pin", "7"], "no version 7"),
        (["pole", "--label", "a b=1"], "LABEL=N"),
        (["pole", "--pin", "polo:1"], "Did you mean 'pole'"),
        (["pole", "other=pole", "--pin", "1"], "several models"),
        (["pole", "pole"], "Two models"),
        (['a"b=pole'], "cannot be a model's name"),
        (["pole/1"], "--pin pole:1"),
        (["nowhere"], "does not exist"),
    ],
)
def test_bad_serving_config_flags(arguments, message, cli, cartpole_version):
    model_folder("pole", cartpole_version)
    finished = cli("serving-config", *arguments)
    assert finished.status == 2
    assert message in finished.err
    assert not Path("models.config").exists()


@both_protocols
@pytest.mark.parametrize("hidden", [set(), {"description"}])
def test_a_served_policy_acts_as_the_file_does(scheme, hidden, server, masked_version):
    server.load("masked", 1, masked_version)
    server.hidden_signatures = hidden
    remote, local = tfrl.load_policy(server.url(scheme, "masked")), tfrl.load_policy(masked_version)
    observations, masks = OBSERVATIONS[:, :3], np.eye(4)[np.arange(9) % 4] + np.eye(4)[1]
    assert remote.act(observations, masks).tolist() == local.act(observations, masks).tolist()
    np.testing.assert_allclose(remote.scores, local.scores, atol=1e-5)
    with pytest.warns(RuntimeWarning, match="not finite"):
        assert remote.act([0, np.nan, 0], [False, False, True, True]) == 2
    assert not remote.valid


@both_protocols
def test_evaluate_takes_an_address_and_imports_no_tensorflow(scheme, server, cartpole_version):
    server.load("pole", 1, cartpole_version)
    arguments = ["evaluate", server.url(scheme, "pole"), "--episodes", "3", "--json"]
    code = f"import sys; from tfrl.cli.main import main; main({arguments}); assert 'tensorflow' not in sys.modules"
    assert json.loads(run_python("-c", code)[0])["mean_return"] >= 475


@both_protocols
def test_a_stateful_client_keeps_one_version_for_an_episode(scheme, server, team_version):
    server.load("team", 1, team_version)
    policy, env = tfrl.load_policy(server.url(scheme, "team")), Relay()

    def act(observations, infos):
        return policy.act(
            {agent: observations[agent] for agent in env.agents}, {a: infos[a]["action_mask"] for a in infos}
        )

    (observations, infos), total = env.reset(seed=0), 0
    while env.agents:
        observations, rewards, _, _, infos = env.step(act(observations, infos))
        server.models["team", 2] = server.models["team", 1]
        total += sum(rewards.values())
    assert (total, server.answered_by) == (4, [1, 1, 1, 1])

    del server.models["team", 1]
    with pytest.raises(tfrl.ServerError, match=r"Specific\(team, 1\).*reset\(\)"):
        act(*env.reset())
    policy.reset()
    act(*env.reset())
    assert server.answered_by[-1] == 2


@both_protocols
def test_addresses_choose_versions_and_labels_and_carry_the_servers_words(scheme, server, cartpole_version):
    server.load("pole", 1, cartpole_version)
    server.models["pole", 2] = server.models["pole", 3] = server.models["pole", 1]
    server.labels["stable"] = 2
    for suffix in ("/versions/1", "/labels/stable", ""):
        tfrl.load_policy(server.url(scheme, "pole") + suffix).act(OBSERVATIONS[0])
    assert server.answered_by == [1, 2, 3]
    before = server.requests
    with pytest.raises(tfrl.ServerError, match=r"Servable not found for request: Latest\(polo\)"):
        tfrl.load_policy(server.url(scheme, "polo"))
    assert server.requests == before + 1  # a refusal is not retried


@both_protocols
def test_retries_and_waiting_are_bounded(scheme, server, cartpole_version):
    server.load("pole", 1, cartpole_version)
    policy = tfrl.load_policy(server.url(scheme, "pole"), retries=2)
    server.outages = 2
    assert policy.act(OBSERVATIONS[0]) in (0, 1)
    server.outages = 4
    with pytest.raises(tfrl.ServerError, match=r"3 time.*queue"):
        policy.act(OBSERVATIONS[0])
    assert server.outages == 1
    server.outages, server.delay, started = 0, 3, time.monotonic()
    with pytest.raises(tfrl.ServerError, match=r"timed out|DEADLINE"):
        tfrl.load_policy(server.url(scheme, "pole"), timeout=0.1, retries=1)
    assert time.monotonic() - started < 2.5


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1", "ftp://127.0.0.1/v1/models/a", "grpc://127.0.0.1:port/a", "http:///a"]
)
def test_a_malformed_address_is_refused_before_any_request(url):
    with pytest.raises(tfrl.InputError, match="not a model's address"):
        tfrl.load_policy(url)


@pytest.mark.skipif(not os.environ.get("TFRL_TEST_DOCKER"), reason="set TFRL_TEST_DOCKER=1 to start the real server")
def test_the_real_tf_serving_image(cli, cartpole_version):
    result = cli("serving-config", model_folder("pole", cartpole_version), "--label", "stable=1", "--json").json
    docker, run, *rest = shlex.split(result["docker"])
    container = subprocess.run([docker, run, "-d", *rest], capture_output=True, text=True, check=True).stdout.strip()
    try:
        time.sleep(10)
        expected = tfrl.load_policy(cartpole_version).act(OBSERVATIONS).tolist()
        for url in ("http://127.0.0.1:8501/v1/models/pole", "grpc://127.0.0.1:8500/pole/labels/stable"):
            assert tfrl.load_policy(url, retries=10).act(OBSERVATIONS).tolist() == expected
    finally:
        subprocess.run([docker, "stop", container], check=True)


@both_protocols
def test_a_batch_beyond_the_servers_limit_is_split_and_threads_may_share_a_client(scheme, server, cartpole_version):
    server.max_batch_size = 32
    server.load("pole", 1, cartpole_version)
    policy, rows = tfrl.load_policy(server.url(scheme, "pole")), np.random.default_rng(0).normal(size=(200, 4))
    expected = tfrl.load_policy(cartpole_version).act(rows).tolist()
    assert policy.act(rows).tolist() == expected
    assert len(server.answered_by) == 7
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(policy.act, rows[:100])) == expected[:100]
