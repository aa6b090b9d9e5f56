"""Devices, threads, replicas and clusters."""

import json
import os
import signal
import socket
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support import run_python, start_python
from tfrl.cli import train
from tfrl.cli.parsing import Parser
from tfrl.config import registry
from tfrl.config.resolution import Choices, resolve
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.experiments import assembly
from tfrl.experiments.assembly import assemble
from tfrl.support.errors import InputError
from tfrl.testing.contract import differing, final_arrays
from tfrl.training.cluster import Cluster

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        (["--seeds", "9-1"], None, "as in 0-9"),
        (["--seeds", "0-1", "--export", "model"], None, "takes one run"),
        (["--device", "tpu"], None, "Write cpu, gpu"),
        (["--device", "gpu:7"], None, "no device gpu:7"),
        (["--algo", "dqn", "--device", "cpu:0,cpu:1"], None, "Only ppo supports"),
        (["--algo", "qmix"], {"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 1}}, "Only ppo"),
        ([], {"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 2}}, "Cannot use TF_CONFIG"),
    ],
)
def test_what_cannot_be_placed_is_refused(cli, monkeypatch, flags, config, message):
    monkeypatch.setenv("TF_CONFIG", json.dumps(config or {}))
    refused = cli("train", *flags)
    assert refused.status == 2 and message in refused.err and not Path("runs").exists()


def ops_of(traced):
    graph = traced.graph.as_graph_def()
    return {node.op for nodes in (graph.node, *(one.node_def for one in graph.library.function)) for node in nodes}


def test_with_a_gpu_the_same_rollout_is_played_without_a_branch(monkeypatch):
    def play():
        config = resolve(Choices(algo="ppo"))
        _, driver = assemble(config, under_conditions(EnvSource(config.env, config.env_args), {}), Cluster())
        traced = tf.function(driver._collect, autograph=False).get_concrete_function(tf.constant(0, tf.int64))
        return driver.collect(0)[0], ops_of(traced) & {"If", "StatelessIf"}

    branching, branches = play()
    monkeypatch.setattr("tfrl.training.compiled.has_gpu", lambda: True)
    straight, branches_left = play()
    assert branches and not branches_left and straight.last.numpy().any()
    tf.nest.map_structure(np.testing.assert_array_equal, straight, branching)


@slow
@pytest.mark.parametrize("algo", [name for name in registry.ALGORITHMS if name != "latch"])
def test_nothing_in_the_compiled_path_belongs_on_the_host(algo):
    """A GPU holds no int32 variable, and cannot call Python."""
    config = resolve(Choices(algo=algo))
    _, driver = assemble(config, under_conditions(EnvSource(config.env, config.env_args), {}), Cluster())
    traced = driver.compiled_functions[0].get_concrete_function(tf.constant([0, 1, 1], tf.int64))
    ops = ops_of(traced)
    assert not {op for op in ops if "PyFunc" in op or "Print" in op} and len(ops) > 30
    assert [variable.name for variable in traced.variables if variable.dtype == tf.int32] == []


@pytest.mark.parametrize(
    ("flags", "owned", "variable", "chosen"),
    [
        (["--algo=ddpg"], True, None, [1]),
        (["--algo=ddpg"], False, None, []),
        (["--algo=ddpg"], True, "2", []),
        (["--algo=ddpg", "--set=critic_hidden=[256,256]"], True, None, []),
        (["--algo=ddpg", "--env=tfrl/Power-v0"], True, None, []),
        (["--algo=ppo"], True, None, []),
    ],
)
def test_only_a_small_ddpg_in_its_own_process_gets_one_thread(monkeypatch, flags, owned, variable, chosen):
    def stop(*_):
        raise InputError("far enough")

    asked, parser = [], Parser()
    monkeypatch.setattr(tf.config.threading, "set_intra_op_parallelism_threads", asked.append)
    monkeypatch.setattr(assembly, "_assemble_one", stop)
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    if variable:
        monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", variable)
    train.add_arguments(parser)
    with pytest.raises(InputError, match="far enough"):
        train.run(parser.parse_args(["--env=Pendulum-v1", *flags], Namespace(owns_process=owned)))
    assert asked == chosen and os.environ["XLA_FLAGS"] == ""


@slow
def test_one_thread_trains_the_same_weights_as_all():
    told = "import os, tensorflow as tf; from tfrl.cli import main, streams; streams.end_process = lambda _: "
    told += "os._exit(10 + tf.config.threading.get_intra_op_parallelism_threads()); main.run_as_process('train')"
    flags = ["--algo=ddpg", "--env=Pendulum-v1", "--steps=2048", "--set=eval_episodes=1"]
    for out, variables, status in [("one", {}, 11), ("all", {"TF_NUM_INTRAOP_THREADS": "2"}, 10)]:
        process = start_python("-c", told, *flags, "--out", out, **variables)
        _, err = process.communicate(timeout=300)
        assert process.returncode == status, err
    assert differing(final_arrays(Path("one")), final_arrays(Path("all"))) == []


@slow
def test_mirrored_replicas_solve_cartpole_and_one_process_can_go_on():
    out, err = run_python("-m", "tfrl.train", "--device", "cpu:0,cpu:1", "--seed", 1, "--out", "run", "--json")
    assert json.loads(out)["mean_return"] >= 475 and "same weights" in err
    assert final_arrays("run")["normalizer/count"][0] == json.loads(out)["env_steps"]  # it saw both replicas' steps
    assert tfrl.load_run("run").resume(210_000).mean_return >= 475


def start_workers(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (one, other)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        workers.append(start_python("-m", "tfrl.train", *arguments, "--json", TF_CONFIG=config))
    return workers


@slow
def test_two_workers_survive_a_kill_and_end_with_identical_weights_that_solve_cartpole():
    chief, other = start_workers("--seed", 2, "--set", "checkpoint_seconds=1", "--out", "run")
    deadline = time.monotonic() + 120
    while not any(int(path.stem) > 20_000 for path in Path("run/checkpoints").glob("*.npz")):
        assert time.monotonic() < deadline and chief.poll() is None, chief.kill() or chief.stderr.read()
        time.sleep(0.1)
    other.send_signal(signal.SIGKILL)
    _, err = chief.communicate(timeout=120)
    assert chief.returncode == 1 and "Lost a worker" in err and "Traceback" not in err, err

    finished = [worker.communicate(timeout=300) for worker in start_workers("--resume", "run")]
    assert all("from the checkpoint at step" in err and "at step 0" not in err for _, err in finished), finished
    assert len({err.partition("as all others: ")[2].split()[0] for _, err in finished}) == 1
    assert json.loads(finished[0][0])["mean_return"] >= 475
    assert len(list(Path("run/tensorboard").iterdir())) == 2  # the chief's, of each start
