"""What clients live through on a running server: new versions, a rollback, an outage, and other clients' mistakes."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.runtime.test_serving import OBSERVATIONS, both_protocols, model_folder
from tests.support import SMALL
from tfrl.runtime.transports import Address, Grpc, Rest
from tfrl.support.errors import ServerError

ROW = np.float32(OBSERVATIONS[:1])


@pytest.fixture(scope="module")
def recurrent_versions(tmp_path_factory):
    """Two, with different weights."""
    out = tmp_path_factory.mktemp("recurrent")
    given = SMALL | {"steps": 128, "eval_episodes": 1, "recurrent": True}
    runs = [tfrl.fit("ppo", "CartPole-v1", seed=seed, out=out / f"run-{seed}", **given) for seed in (1, 2)]
    return [run.export(out / f"model-{seed}", episodes=1) for seed, run in enumerate(runs)]


def bare_client(scheme, server, name):
    """As one that is written by hand, it checks nothing."""
    transport = (Rest if scheme == "http" else Grpc)(Address.parse(server.url(scheme, name)), timeout=5)
    return lambda signature="serving_default", **inputs: transport.predict(signature, inputs, None)


@both_protocols
def test_no_call_is_lost_across_three_rollouts_and_a_rollback(
    scheme, cli, server, cartpole_version, recurrent_versions
):
    sources = {"pole": [cartpole_version] * 2, "memory": recurrent_versions}
    server.start(
        cli("serving-config", *(model_folder(name, own[0]) for name, own in sources.items()), "--json").json["docker"]
    )
    stateless, expected = tfrl.load_policy(server.url(scheme, "pole")), tfrl.load_policy(cartpole_version)
    episodes, careless = {}, [bare_client(scheme, server, name) for name in sources]

    def begin_an_episode_and_go_on_with_all(number):
        server.poll()
        episodes[number] = tfrl.load_policy(server.url(scheme, "memory")), tfrl.load_policy(f"memory/{number}")
        for observation in OBSERVATIONS[:3]:
            for its_number, (served, local) in episodes.items():
                for send, wrong in zip(careless, (ROW[:, :1], ROW[:, :0]), strict=True):
                    with pytest.raises(ServerError):
                        send(observation=wrong)
                assert (stateless.act(observation), server.answered_by[-1]) == (expected.act(observation), number)
                assert (served.act(observation), server.answered_by[-1]) == (local.act(observation), its_number)
                np.testing.assert_allclose(served.scores, local.scores, atol=1e-6)

    begin_an_episode_and_go_on_with_all(1)
    for number in (2, 3, 4):
        for name, own in sources.items():
            shutil.copytree(own[1 - number % 2], f"{name}/{number}")
        begin_an_episode_and_go_on_with_all(number)
    for name in sources:
        assert Path(cli("rollback", f"{name}/3", "--json").json["version"]).name == "5"
    begin_an_episode_and_go_on_with_all(5)
    assert Path("memory/5/model.onnx").read_bytes() == Path("memory/3/model.onnx").read_bytes()
    assert Path("memory/5/model.onnx").read_bytes() != Path("memory/4/model.onnx").read_bytes()


def test_a_rollback_needs_a_whole_version_that_the_server_can_load(cli, cartpole, cartpole_version):
    cartpole.export("pole", formats=["onnx"], episodes=1)
    for number in (2, 3):
        shutil.copytree(cartpole_version, f"pole/{number}")
    Path("pole/2/model.onnx").write_text("")
    for version, words in {
        "pole": "as in pole/1",
        "pole/1": "no SavedModel",
        "pole/2": "changed",
        "pole/9": "not exist",
    }.items():
        assert words in cli("rollback", version).err
    assert sorted(path.name for path in Path("pole").iterdir()) == ["1", "2", "3"]
    assert "pole/1 has no SavedModel" in cli("serving-config", "pole").err
    assert cli("serving-config", "pole", "--pin", "3").status == 0


@both_protocols
def test_a_wrong_shape_is_an_error_that_names_its_input(scheme, server, recurrent_versions):
    server.load("memory", 1, recurrent_versions[0])
    send, size = bare_client(scheme, server, "memory"), tfrl.load_policy(recurrent_versions[0]).contract.state_size
    right = {"observation": ROW, "state": np.zeros((1, size), np.float32)}
    assert send(**right)["valid"] == [1]
    for name, wrong, words in [
        ("observation", ROW[:, :1], "shape_of_observation"),
        ("observation", ROW[0], "shape_of_observation"),
        ("state", right["state"][:, :1], "shape_of_state"),
        ("observation", np.tile(ROW, (3, 1)), "the same number of rows"),
    ]:
        with pytest.raises(ServerError, match=words):
            send(**right | {name: wrong})
    with pytest.raises(ServerError, match="400" if scheme == "http" else "FAILED_PRECONDITION"):
        send("other", **right)


def test_batching_would_let_one_client_fail_another(cli, server, cartpole_version):
    """So the test of rollouts would notice if the printed line turned it on."""
    Path("batching.config").write_text("max_batch_size { value: 32 }")
    line = cli("serving-config", model_folder("pole", cartpole_version), "--json").json["docker"]
    server.start(f"{line} --enable_batching=true --batching_parameters_file=/config/batching.config")
    policy = tfrl.load_policy(server.url("http", "pole"))
    with pytest.raises(ServerError):
        bare_client("http", server, "pole")(observation=ROW[:, :1])
    with pytest.raises(ServerError, match="different shapes"):
        policy.act(ROW)


def test_a_running_server_takes_a_first_label_on_a_version_that_it_has_not_loaded(cli, server, cartpole_version):
    model_folder("pole", cartpole_version, cartpole_version)
    server.start(cli("serving-config", "pole", "--pin", "1", "--json").json["docker"])
    cli("serving-config", "pole", "--pin", "1", "--label", "canary=2")
    server.poll()
    tfrl.load_policy(server.url("http", "pole/labels/canary")).act(ROW)
    assert server.answered_by == [2]


def test_clients_are_back_within_two_seconds_of_an_outage(server, cartpole_version):
    server.load("pole", 1, cartpole_version)
    clients = [tfrl.load_policy(server.url(scheme, "pole"), retries=0) for scheme in ("http", "grpc")]

    def answers(client):
        try:
            return client.act(OBSERVATIONS[0]) in (0, 1)
        except ServerError:
            time.sleep(0.05)
            return False

    server.close()
    back = time.monotonic() + 14  # by when gRPC's own pause between attempts would be 7 s
    while time.monotonic() < back:
        assert not any(map(answers, clients))
    server.open()
    back = time.monotonic()
    while not all(map(answers, clients)):
        assert time.monotonic() < back + 2


def test_a_long_rest_reply_does_not_wait_for_a_delayed_ack(server, cartpole_version):
    server.load("pole", 1, cartpole_version)
    policy, rows, seconds = tfrl.load_policy(server.url("http", "pole")), np.tile(ROW, (600, 1)), []
    for _ in range(40):
        began = time.perf_counter()
        policy.act(rows)
        seconds.append(time.perf_counter() - began)
    assert min(seconds[20:]) < 0.04  # the kernel's own delay. A new connection acknowledges at once


@both_protocols
def test_inspect_takes_an_address(scheme, cli, server, cartpole_version):
    server.load("pole", 1, cartpole_version)
    shown = cli("inspect", server.url(scheme, "pole")).out
    assert "CartPole-v1" in shown and "[batch, 4]" in shown
