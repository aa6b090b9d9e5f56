"""Workers, vector environments, groups of seeds, devices and clusters."""

import json
import os
import signal
import socket
import time
from argparse import Namespace
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from filelock import FileLock

import tfrl
from tests.python_envs import Counter, Masked
from tests.support import SMALL, run_python, start_python
from tfrl.cli import train
from tfrl.cli.parsing import Parser
from tfrl.config import registry
from tfrl.config.resolution import Request, resolve
from tfrl.envs.adapters.vector import VectorBatch
from tfrl.envs.batch import NO_SEED
from tfrl.envs.checking import try_out
from tfrl.envs.random_play import choose_at_random
from tfrl.envs.source import EnvSource
from tfrl.envs.stepping.choosing import make_batch
from tfrl.envs.stepping.local import LocalBatch
from tfrl.envs.stepping.workers import WorkerBatch
from tfrl.experiments import assembly
from tfrl.experiments.assembly import assemble
from tfrl.experiments.intervals import interquartile_mean, interval
from tfrl.support.errors import InputError
from tfrl.support.text import say_once
from tfrl.testing.contract import differing, final_arrays
from tfrl.training.cluster import Cluster

slow = pytest.mark.slow


def story(batch, spec, steps=12):
    """What the batch shows after each step."""
    with closing(batch):
        buffers, rng, told = batch.buffers, np.random.default_rng(0), []
        buffers.seed[:] = np.arange(len(buffers.seed))
        batch.reset()
        buffers.seed[:] = NO_SEED
        for _ in range(steps):
            choose_at_random(spec, buffers, rng)
            batch.step(cut=False)
            told.append(tf.nest.map_structure(np.copy, buffers))
        return told


def test_workers_tell_the_same_story_as_one_process():
    source = EnvSource("tests.python_envs:Relay", {})
    np.testing.assert_equal(*(story(make_batch(source, 5, 1, workers), source.spec) for workers in (0, 2)))


def test_workers_are_chosen_for_a_slow_simulator_in_a_long_run():
    def kind(pause, steps):
        with closing(make_batch(EnvSource("tests.python_envs:Moody", {"pause": pause}), 2, steps, None)) as batch:
            return type(batch)

    assert [kind(0.002, 10**6), kind(0.002, 100), kind(0, 10**6)] == [WorkerBatch, LocalBatch, LocalBatch]


@pytest.mark.parametrize(
    ("in_worker", "message"),
    [("dies", "died, with status -9"), ("raises", "as shown above"), ("hangs", "not answered")],
)
def test_a_failing_worker_is_an_error_and_not_a_hang(in_worker, message, capfd, monkeypatch):
    source = EnvSource("tests.python_envs:Moody", {"in_worker": in_worker, "trainer": os.getpid()})
    batch = make_batch(source, 2, 1, 1)
    monkeypatch.setenv("TFRL_ENV_TIMEOUT", "0.5")
    with pytest.raises(tfrl.TrainingError, match=message):
        story(batch, source.spec)
    assert ("ZeroDivisionError" in capfd.readouterr().err) == (in_worker == "raises")


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
@pytest.mark.parametrize("wrapped", [False, True])
def test_no_vector_transition_runs_from_a_last_observation_to_a_first(mode, wrapped):
    def make(num_envs):
        makers = [lambda: Counter(3), lambda: Counter(5, terminates=False)]
        if not wrapped:
            return gym.vector.SyncVectorEnv(makers[:num_envs], autoreset_mode=mode)
        copying = [lambda make=make: gym.wrappers.TransformObservation(make(), np.copy, None) for make in makers]
        return gym.vector.VectorWrapper(gym.vector.SyncVectorEnv(copying[:num_envs], autoreset_mode=mode))

    source = EnvSource(make, {})
    batch = make_batch(source, 2, 1, None)
    assert isinstance(batch, VectorBatch)
    plain = LocalBatch([EnvSource(Counter, arguments).make() for arguments in ({}, {"length": 5, "terminates": False})])
    np.testing.assert_equal(story(batch, source.spec), story(plain, source.spec))


def test_a_vector_environment_keeps_its_copies_mask_method_and_wrappers():
    def one():
        return gym.wrappers.TransformObservation(Masked("method"), np.negative, None)

    source = EnvSource(lambda num_envs: gym.vector.SyncVectorEnv([one] * num_envs), {})
    assert source.wrappers == ("TransformObservation",)
    told = story(make_batch(source, 3, 1, None), source.spec)  # an illegal action would raise
    assert all((step.inputs["action_mask"].sum(-1) == 2).all() for step in told)


def test_a_vector_environment_that_resets_everything_is_refused():
    source = EnvSource(lambda num_envs: gym.make_vec("CartPole-v1", num_envs), {})
    with pytest.raises(tfrl.InputError, match="reset every copy"):
        story(make_batch(source, 4, 1, None), source.spec, 100)
    assert "reset every copy" in try_out(source, 200).errors[0]


@pytest.mark.parametrize("name", ["CartPole-v1", pytest.param("envpool:CartPole-v1", marks=slow)])
def test_native_cartpoles_move_as_gymnasiums_single_one(name):
    if name.startswith("envpool"):
        pytest.importorskip("envpool")
    source, single = EnvSource(name, {}), gym.make("CartPole-v1").unwrapped
    batch = make_batch(source, 3, 1, None)
    assert isinstance(batch, VectorBatch)
    told = story(batch, source.spec, 80)
    assert sum(one.last.sum() for one in told) > 4
    for before, after in pairwise(told):
        assert (np.abs(after.inputs["observation"][after.last]) <= 0.05).all()
        for row in range(3):
            single.state, single.steps_beyond_terminated = before.inputs["observation"][row], None
            observation, reward, terminated, *_ = single.step(after.action["action"][row])
            np.testing.assert_allclose(after.next_inputs["observation"][row], observation, atol=1e-5)
            assert (after.reward[row], after.terminated[row]) == (reward, terminated)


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


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        (["--seeds", "9-1"], None, "as in 0-9"),
        (["--seeds", "0-1", "--export", "model"], None, "takes one run"),
        (["--device", "tpu"], None, "Write cpu, gpu"),
        (["--device", "gpu:7"], None, "no device gpu:7"),
        (["--algo", "dqn", "--device", "cpu:0,cpu:1"], None, "only ppo does"),
        (["--algo", "qmix"], {"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 1}}, "only ppo"),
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
        config = resolve(Request(algo="ppo"))
        _, driver = assemble(config, EnvSource(config.env, config.env_args), Cluster())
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
    config = resolve(Request(algo=algo))
    _, driver = assemble(config, EnvSource(config.env, config.env_args), Cluster())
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
