"""Memory, and what other systems and other releases of TensorFlow do differently."""

import gc
import mmap
import signal
import sys
import time
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.support import SMALL, checkpoint_paths
from tfrl.experiments.children import Child
from tfrl.learning import replay
from tfrl.tensors import calls
from tfrl.testing.contract import differing, final_arrays
from tfrl.training.checkpoints import Checkpoints


def test_a_checkpoint_is_saved_and_restored_one_array_at_a_time():
    state, checkpoints = {"replay": [tf.Variable(tf.ones([2**22])) for _ in range(16)]}, Checkpoints(Path(), "dqn")
    for work in (lambda: checkpoints.save(1, state, b""), lambda: checkpoints.restore(state)):
        tracemalloc.start()
        work()
        kept, peak = tracemalloc.get_traced_memory()  # a variable may keep an array as its own memory
        tracemalloc.stop()
        assert peak > 2**24 and peak - kept < 5 * 2**24  # one of the 16, and NumPy's buffers


def test_replay_is_freed_once_fit_returns(monkeypatch):
    allocate, handles = replay._allocate, []

    def allocate_and_watch(*arguments):
        storage = allocate(*arguments)
        handles.extend(weakref.ref(variable.handle) for variable in tf.nest.flatten(storage))
        return storage

    monkeypatch.setattr(replay, "_allocate", allocate_and_watch)
    tfrl.fit("dqn", steps=64, eval_episodes=1)
    gc.collect()
    assert handles and not any(handle() is not None for handle in handles)


def test_replay_that_is_too_large_for_a_gpu_is_refused(monkeypatch):
    zeros = tf.zeros

    def on_a_small_gpu(shape, *rest, **keywords):
        if np.prod(shape) > 100_000:
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        return zeros(shape, *rest, **keywords)

    monkeypatch.setattr(tf, "zeros", on_a_small_gpu)
    with pytest.raises(tfrl.InputError, match=r"Lower buffer_size.*--device cpu"):
        tfrl.fit("dqn", steps=64)


def test_training_is_the_same_without_tensorflows_private_calls(monkeypatch):
    usual = tfrl.fit("ppo", steps=256, backend="host", **SMALL)
    assert calls._has_private_api()
    monkeypatch.setattr(calls, "execute", None)
    monkeypatch.setattr(calls, "_has_private_api", calls.cache(calls._has_private_api.__wrapped__))
    plain = tfrl.fit("ppo", steps=256, backend="host", **SMALL)
    assert not calls._has_private_api()
    assert differing(final_arrays(usual.path), final_arrays(plain.path)) == []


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


def test_a_process_that_has_no_room_left_to_compile_refuses_to_train():
    allowed, used = int(Path("/proc/sys/vm/max_map_count").read_text()), Path("/proc/self/maps").read_text().count("\n")
    if allowed > 2**17:
        pytest.skip("this system allows too many mappings to use them up")
    held = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(allowed - used - 3000)]
    try:
        with pytest.raises(tfrl.TrainingError, match="new process"):
            tfrl.fit("ppo", steps=256, out="run", **SMALL)
    finally:
        held.clear()
    assert tfrl.fit("ppo", steps=256, out="run", **SMALL).result["env_steps"] == 256
