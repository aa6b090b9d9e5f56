"""The memory that checkpoints and replay take, and what is refused because it cannot fit."""

import gc
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.learning import replay
from tfrl.training.checkpoints import Checkpoints


@pytest.mark.parametrize(
    ("asked", "what"),
    [
        ({"num_envs": 10**9}, "A rollout"),
        ({"hidden": [10**6, 10**6]}, "A network"),
        ({"convolutions": [10**9]}, "A convolution"),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_allocated(asked, what):
    with pytest.raises(tfrl.InputError, match=f"{what}.* GiB"):
        tfrl.fit("ppo", "tests.python_envs:Catch", **asked)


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
