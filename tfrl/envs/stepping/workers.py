"""Steps environments in other processes. Each builds its own from their name, so nothing is pickled.

Arrays lie in shared memory. The pipes carry one letter for a command, and one line for its answer.
"""

import json
import math
import mmap
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import closing, suppress
from itertools import pairwise

import numpy as np

from tfrl.config import yamlfile
from tfrl.envs.batch import Buffers, EnvBatch, EpisodeMetrics
from tfrl.envs.conditions.source import under_conditions
from tfrl.envs.source import EnvSource
from tfrl.envs.stepping.local import LocalBatch
from tfrl.specs.env import EnvSpec
from tfrl.support.errors import InputError, TrainingError
from tfrl.support.user_code import environment_timeout, timed_out, user_traceback

_RESET, _STEP, _STEP_AND_CUT = b"r", b"s", b"c"
_SPIN_SECONDS = 0.002  # waking a sleeping process costs as much as a light simulator's step
_START = "import json, sys; job = json.loads(sys.argv.pop()); sys.path[:] = job['path']; import {0}; {0}.serve(job)"


class WorkerBatch(EnvBatch):
    """This process takes an equal share of the environments, beside each of `workers` others."""

    def __init__(self, source: EnvSource, count: int, workers: int) -> None:
        own, *shares = (slice(*edges) for edges in pairwise(np.linspace(0, count, workers + 2).astype(int).tolist()))
        self._workers: list[_Worker] = []
        self._local: LocalBatch | None = None
        with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as memory:
            self.buffers = _shared_buffers(source.spec, count, memory.fileno())
            arguments = yamlfile.dump(source.args)  # JSON would turn keys into text
            job = {"env": source.name, "args": arguments, "spaces": source.spec.to_json(), "count": count}
            job |= {"with_global_state": source.with_global_state, "conditions": yamlfile.dump(dict(source.conditions))}
            try:
                for share in shares:
                    self._workers.append(_Worker(job | {"rows": [share.start, share.stop], "memory": memory.fileno()}))
                self._local = LocalBatch([source.make() for _ in range(own.stop)], self.buffers.rows(own))
                self._collect()
            except BaseException:
                self.close()
                raise

    def reset(self) -> None:
        self._send(_RESET).reset()
        self._collect()

    def step(self, cut: bool) -> EpisodeMetrics:
        return self._send(_STEP_AND_CUT if cut else _STEP).step(cut) + self._collect()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        if self._local:
            self._local.close()

    def _send(self, command: bytes) -> LocalBatch:
        for worker in self._workers:
            worker.send(command)
        assert self._local
        return self._local

    def _collect(self) -> EpisodeMetrics:
        return [metrics for worker in self._workers for metrics in worker.wait()]


class _Worker:
    def __init__(self, job: dict) -> None:
        (commands, self._commands), (self._answers, answers) = os.pipe(), os.pipe()
        job = job | {"path": list(map(str, sys.path)), "commands": commands, "answers": answers}
        self._copies = "copies {} to {}".format(job["rows"][0], job["rows"][1] - 1)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START.format(__name__), json.dumps(job)],
            stdin=subprocess.DEVNULL,
            pass_fds=(commands, answers, job["memory"]),
            process_group=0,  # so that Ctrl-C reaches only the trainer, which first saves a checkpoint
        )
        os.close(commands)
        os.close(answers)

    def send(self, command: bytes) -> None:
        with suppress(BrokenPipeError):  # `wait` reports a dead worker
            os.write(self._commands, command)

    def wait(self) -> EpisodeMetrics:
        line = self._read()
        while not line.endswith(b"\n"):
            line += self._read()
        if line == b"\n":
            return []
        if "error" in (answer := json.loads(line)):
            raise (InputError if answer["is_bad_input"] else TrainingError)(answer["error"])
        return answer["metrics"]

    def _read(self) -> bytes:
        waited = 0
        # A child of the environment may hold the pipe open after the worker has died.
        while not (ready := _readable(self._answers, 1)) and self._process.poll() is None:
            if (waited := waited + 1) > environment_timeout():
                raise timed_out(f"in the worker for {self._copies}")
        answer = os.read(self._answers, 2**16) if ready else b""
        if not answer:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            raise TrainingError(
                f"The worker for {self._copies} of the environment died, with status {self._process.returncode}. "
                "Look for a crash or a lack of memory. A new run with --set workers=0 keeps every copy in one process."
            )
        return answer

    def close(self) -> None:
        os.close(self._commands)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._process.kill()
        self._process.wait()
        os.close(self._answers)


def serve(job: dict) -> None:
    """A worker's life, which ends when the trainer's end of the pipe closes."""
    answers, rows = job["answers"], slice(*job["rows"])
    signal.signal(signal.SIGTERM, lambda *_: None)  # a scheduler signals every process, and the trainer must save first
    try:
        source = EnvSource(job["env"], yamlfile.parse(job["args"], "The arguments"), job["with_global_state"])
        source = under_conditions(source, yamlfile.parse(job["conditions"], "The conditions"))
        if source.spec.to_json() != job["spaces"]:
            raise InputError(f"{job['env']} has other spaces in a new process. Use --set workers=0.")
        buffers = _shared_buffers(source.spec, job["count"], job["memory"]).rows(rows)
        with closing(LocalBatch([source.make() for _ in buffers.last], buffers)) as batch:
            ended = None
            while _answer(answers, {"metrics": ended} if ended else None) and _readable(job["commands"], None):
                if not (command := os.read(job["commands"], 1)):
                    break
                if command == _RESET:
                    batch.reset()
                ended = None if command == _RESET else batch.step(command == _STEP_AND_CUT)
    except BrokenPipeError as error:
        if user_traceback(error):
            raise
    except (Exception, SystemExit) as error:
        answer = {"is_bad_input": True, "error": str(error)[:1000]}
        if not isinstance(error, InputError):
            traceback.print_exception(type(error), error, user_traceback(error) or error.__traceback__)
            answer = {"is_bad_input": False, "error": "The environment's own code stopped in a worker, as shown above."}
        _answer(answers, answer)


def _answer(descriptor: int, content: dict | None) -> int:
    """An empty line is the usual answer."""
    return os.write(descriptor, f"{json.dumps(content) if content else ''}\n".encode())


def _readable(descriptor: int, seconds: float | None) -> bool:
    poller, until = select.poll(), time.perf_counter() + _SPIN_SECONDS
    poller.register(descriptor)
    while time.perf_counter() < until:
        if poller.poll(0):
            return True
        os.sched_yield()
    return bool(poller.poll(seconds and 1000 * seconds))


def _shared_buffers(spec: EnvSpec, count: int, descriptor: int) -> Buffers:
    """Every process lays the same arrays over the file, each on pages of its own."""
    used = 0

    def zeros(shape: tuple[int, ...], dtype: str) -> np.ndarray:
        nonlocal used
        size, page = math.prod(shape) * np.dtype(dtype).itemsize, mmap.ALLOCATIONGRANULARITY
        start, used = used, used + math.ceil(size / page) * page
        while (filled := os.fstat(descriptor).st_size) < used:
            os.pwrite(descriptor, bytes(used - filled), filled)  # a full disk is then an error, and not a SIGBUS later
        return np.ndarray(shape, dtype, mmap.mmap(descriptor, size, offset=start))

    return Buffers.allocate(spec, count, zeros)
