"""XLA's programs are freed when a run ends, and never under a thread that may be running one."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import tensorflow as tf

import tfrl
from tests.support import interrupted, run_python
from tfrl.tensors import programs, xla_cache
from tfrl.tensors.calls import compiled
from tfrl.tensors.programs import releasing_programs
from tfrl.tensors.xla_cache import clear_xla_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="programs are counted in /proc")
TINY = {"num_envs": 2, "rollout_steps": 8, "hidden": [4], "epochs": 1, "minibatches": 1, "eval_episodes": 1}


def mapped_programs():
    """The mappings that hold machine code and come from no file."""
    lines = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    return sum("x" in fields[1] and fields[4] == "0" for fields in lines)


@pytest.fixture
def without_programs():
    """The count in a process whose cache is empty."""
    assert clear_xla_cache()
    return mapped_programs()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(xla_cache, "_PATIENCE_SECONDS", 0.05)


@contextmanager
def another_thread(work):
    """Runs `work(stop)` beside the block, and raises what it raised."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(work, stop)
        try:
            yield
        finally:
            stop.set()
        job.result()


def compile_something():
    assert compiled(tf.tanh)(tf.zeros([3])).numpy().tolist() == [0, 0, 0]


def test_a_run_leaves_no_program_beside_an_idle_thread_however_it_ends(without_programs, caplog):
    most = without_programs + 15  # outside XLA, oneDNN keeps a few kernels that it has generated

    class Failing(tfrl.Callback):
        def on_log(self, *_):
            assert mapped_programs() > most + 10
            raise ZeroDivisionError

    with another_thread(lambda stop: stop.wait()):
        interrupted(lambda: tfrl.fit("ppo", steps=64, log_every=16, out="run", **TINY), 16)
        assert mapped_programs() < most
        with pytest.raises(ZeroDivisionError):
            tfrl.load_run("run").resume(callbacks=[Failing()])
        assert mapped_programs() < most
        assert tfrl.load_run("run").resume().result["env_steps"] == 64
        assert mapped_programs() < most
    assert "retracing" not in caplog.text


def test_a_users_function_goes_on_working_in_a_thread_that_calls_it_all_the_time():
    @tf.function(jit_compile=True, autograph=False)
    def slow_identity(matrix):
        return tf.while_loop(lambda count, _: count < 200, lambda count, one: (count + 1, one @ one), (0, matrix))[1]

    slow_identity(tf.eye(128))  # `make check` can skip a test only from this thread
    has_called = threading.Semaphore(0)

    def keep_calling(stop):
        while not stop.is_set():
            assert tf.linalg.trace(slow_identity(tf.eye(128))) == 128
            has_called.release()

    cleared = []
    with another_thread(keep_calling):
        for _ in range(10):
            assert has_called.acquire(timeout=60) and has_called.acquire(timeout=60)
            cleared.append(clear_xla_cache())
    assert any(cleared)


def test_nothing_is_freed_while_a_thread_stays_inside_tensorflow(without_programs, impatient):
    has_entered = threading.Event()

    def stay_inside(stop):
        def keep_computing():  # so it waits at the gate, while its outer call is still running
            has_entered.set()
            while not stop.wait(0.001):
                tf.add(1, 1)
            return 0

        tf.function(lambda: tf.py_function(keep_computing, [], tf.int32), autograph=False)()

    with another_thread(stay_inside), releasing_programs():
        assert has_entered.wait(20)
        compile_something()
    assert mapped_programs() > without_programs
    with releasing_programs():
        pass
    assert mapped_programs() == without_programs


def test_no_thread_enters_tensorflow_during_a_release():
    add_one = tf.function(lambda value: value + 1, autograph=False).get_concrete_function(one := tf.constant(1))
    with ThreadPoolExecutor(2) as pool:
        with xla_cache._other_threads_kept_out() as waiting:
            jobs = [pool.submit(add_one, one), pool.submit(tf.add, one, one)]
            for job in jobs:
                with pytest.raises(TimeoutError):
                    job.result(0.3)
            assert len(waiting) == 2 and not xla_cache._is_any_thread_inside(waiting)
        assert [int(job.result()) for job in jobs] == [2, 2]


def test_nothing_is_freed_while_a_dataset_may_prefetch_through_xla():
    plain = tf.data.Dataset.range(9).map(lambda value: 2 * value).prefetch(2)
    assert clear_xla_cache() and int(next(iter(plain.skip(1)))) == 2
    double = tf.function(lambda value: 2 * value, jit_compile=True, autograph=False)
    batches = iter(tf.data.Dataset.range(9).map(double).prefetch(2))
    gc.collect()
    assert not clear_xla_cache() and [int(value) for value in batches] == list(range(0, 18, 2))
    del batches
    gc.collect()
    assert clear_xla_cache()


def test_a_run_in_progress_keeps_its_programs_unless_many_others_end_meanwhile(without_programs):
    with releasing_programs():
        pass  # which resets the count of runs that have ended
    with ExitStack() as long_run:
        long_run.enter_context(releasing_programs())
        compile_something()
        for _ in range(programs._MOST_RUNS_KEPT):
            assert mapped_programs() > without_programs
            with releasing_programs():
                pass
        assert mapped_programs() == without_programs


def test_a_run_that_compiled_nothing_does_not_load_tensorflow():
    program = "import sys\nfrom tfrl.tensors.programs import releasing_programs\nwith releasing_programs(): pass\n"
    run_python("-c", program + "assert 'tensorflow' not in sys.modules")


def test_an_operation_remembers_only_the_users_frames():
    traced = compiled(lambda value: tf.tanh(value)).get_concrete_function(tf.constant(0.0))
    (operation,) = [one for one in traced.graph.get_operations() if one.type == "Tanh"]
    files = {Path(frame.filename) for frame in operation.traceback}
    assert Path(__file__) in files
    assert not any(file.is_relative_to(Path(package.__file__).parent) for file in files for package in (tfrl, pytest))
