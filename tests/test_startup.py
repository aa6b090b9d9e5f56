"""What shortens the wait for a run's first step, and that it changes nothing else."""

import re

from tests.support import start_python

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
