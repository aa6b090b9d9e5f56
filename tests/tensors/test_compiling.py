"""When programs are compiled, and how they are called."""

import mmap
import re
from pathlib import Path

import pytest

import tfrl
from tests.support import SMALL, start_python
from tfrl.tensors import calls
from tfrl.testing.contract import differing, final_arrays


def test_training_is_the_same_without_tensorflows_private_calls(monkeypatch):
    usual = tfrl.fit("ppo", steps=256, backend="host", **SMALL)
    assert calls._has_private_api()
    monkeypatch.setattr(calls, "execute", None)
    monkeypatch.setattr(calls, "_has_private_api", calls.cache(calls._has_private_api.__wrapped__))
    plain = tfrl.fit("ppo", steps=256, backend="host", **SMALL)
    assert not calls._has_private_api()
    assert differing(final_arrays(usual.path), final_arrays(plain.path)) == []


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


FIT = """
import gc, tfrl
tfrl.fit("ppo", "CartPole-v1", steps=1, eval_episodes=1, recompute_advantages=True)
assert gc.isenabled() and not gc.get_freeze_count()
"""
COUNT = """
import threading, tensorflow as tf
from tfrl.tensors.calls import compiled_ahead

count = tf.Variable(0.0)

def add_one(zero):
    return count.assign_add(zero + 1)

outer = tf.function(compiled_ahead(add_one), autograph=False).get_concrete_function(tf.constant(0.0))
for thread in set(threading.enumerate()) - {threading.current_thread()}:
    thread.join()
assert count == 0
tf.print("traced")
assert outer(tf.constant(0.0)) == count == 1
"""


def log_of(program):
    """With a line for each time that XLA compiles a function."""
    process = start_python("-c", program, TF_CPP_MIN_LOG_LEVEL="0", TF_CPP_VMODULE="device_compilation_profiler=1")
    log = process.communicate()[1]
    assert process.returncode == 0, log
    return log


def test_a_piece_is_compiled_before_its_first_call_and_its_variables_are_untouched():
    before, after = log_of(COUNT).split("traced")
    assert "Compiled __inference_add_one" in before and "Compiled __inference" not in after


def test_fit_compiles_each_of_ppos_programs_once_and_leaves_the_garbage_collector_as_it_was():
    counts = re.findall(r"Compiled \S+ (\d+) times", log_of(FIT))
    assert len(counts) >= 5 and set(counts) == {"1"}
